"""Speed, as ratios measured side by side. Run `python -m benchmarks.cpu` or `python -m benchmarks.gpu`."""

import os

# As `sea` sets it, before torch is imported. Both sides of a row get it.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
