"""Weight files that whoever can read the rest of a model can read too.

safetensors 0.8 creates its files for the owner alone, whatever the umask. That breaks a shared feature
cache, and a model that is saved by one user and served by another.
"""

import os
from contextlib import suppress
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor


def save_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    save_file(tensors, path, metadata)
    follow_umask(path)


def follow_umask(path: Path) -> None:
    umask = os.umask(0o077)  # it can be read only by setting it
    os.umask(umask)
    with suppress(OSError):  # mounted buckets and network drives may have no modes
        path.chmod(0o666 & ~umask)
