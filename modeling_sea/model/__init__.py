"""All that a saved model carries as code, so it is flat and uses only `from .sibling import name`."""
