"""Where models lie, found without loading one."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from modeling_sea.model import errors

_PACKAGE = Path(errors.__file__).parents[1]
SHIPPED = {name: _PACKAGE / name for name in ("base", "base-flickr8k", "starter")}
_MODEL_FILES = ("*config.json", "model*", "tokenizer.json", "confidence.json", "trained_images.json")
MANIFEST, FORMAT_VERSION = "sea_export.json", 1


def shipped_folder(name: str | os.PathLike[str]) -> Path | None:
    # Programs named a model of their own `base` before the package had one.
    is_own = name != "starter" and (Path(name, "config.json").is_file() or is_export(name))
    return SHIPPED.get(name) if isinstance(name, str) and not is_own else None


def is_export(name: str | os.PathLike[str]) -> bool:
    return Path(name, MANIFEST).is_file() or Path(name, "encoder.onnx").is_file()


def fast_copy_name(name: str) -> str:
    """Of the int8 export that is cached for a model's folder. It changes when any of its files does."""
    folder = shipped_folder(name) or Path(name)
    if not (folder / "config.json").is_file():
        raise errors.SEAError(
            f"`fast=True` needs a model's folder, and {name} is none. Run `sea export` on it."
        )
    files = [file for pattern in _MODEL_FILES for file in folder.glob(pattern)]
    stamps = sorted((str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    return hashlib.sha256(ascii([FORMAT_VERSION, stamps]).encode()).hexdigest()[:24]


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise errors.SEAError(
            f"{folder / MANIFEST} is missing or damaged. Copy or export it again."
        ) from error
    if is_newer:
        raise errors.SEAError(
            f"{folder} has export format {manifest['format_version']}. Upgrade modeling_sea."
        )
    return manifest
