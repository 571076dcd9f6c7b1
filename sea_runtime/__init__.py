"""Captions in bulk and over HTTP with any model, and runs exported ones. It never imports torch."""

import importlib
import importlib.util
import sys

# It opens images by the same code as training, which is in `modeling_sea`. Importing that package would load
# torch, to register the models. So these two parts of it, which need none, are imported beneath a stand-in.
if "modeling_sea" not in sys.modules and (_spec := importlib.util.find_spec("modeling_sea")):
    sys.modules["modeling_sea"] = importlib.util.module_from_spec(_spec)
    try:
        for _part in ("model", "files"):
            importlib.import_module(f"modeling_sea.{_part}")
    finally:
        del sys.modules["modeling_sea"]
