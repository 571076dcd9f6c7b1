"""Writes a model's files so that others can read them, and tells when one is damaged."""

import json
import os
import zipfile
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor


def save_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    save_file(tensors, path, metadata)
    follow_umask(path)


def follow_umask(path: Path) -> None:
    """safetensors 0.8 creates its files for the owner alone, which breaks a shared cache or model."""
    umask = os.umask(0o077)  # it can be read only by setting it
    os.umask(umask)
    with suppress(OSError):  # mounted buckets and network drives may have no modes
        path.chmod(0o666 & ~umask)


def damage_in(path: Path) -> str | None:
    """A sentence that names the file, if it is missing or is not whole as its kind of file."""
    if not path.is_file():
        return f"{path} is missing."
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            path.open("rb").close()  # safetensors would call a forbidden file a missing one
            with safe_open(path, "np"):
                pass
        elif path.suffix == ".pt":
            zipfile.ZipFile(path).close()
    except (ValueError, SafetensorError, zipfile.BadZipFile):
        return f"{path} is damaged."
    return None
