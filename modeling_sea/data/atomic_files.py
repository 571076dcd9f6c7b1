"""Writes that a crash or a full disk cannot leave half done."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

_PARTIAL = ".partial-"


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or a new folder to, which becomes `target` once it is whole on disk."""
    with scratch_beside(target) as partial:
        yield partial
        move_into_place(partial, target)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A free path on the same disk as `target`, removed afterwards."""
    partial = target.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:12]}")
    try:
        yield partial
    except (OSError, SafetensorError, RuntimeError) as error:  # torch reports a full disk as the last
        raise OSError(
            f"Cannot write {target}: {error}\nFree some space, and run the command again."
        ) from error
    finally:
        _remove(partial)


def move_into_place(source: Path, target: Path) -> None:
    for file in source.rglob("*") if source.is_dir() else [source]:
        if file.is_file():
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
    source.replace(target)


def discard(folder: Path) -> None:
    """Delete a folder so that no part of it is ever seen under its name."""
    with scratch_beside(folder) as doomed:
        folder.replace(doomed)


def is_partial(path: Path) -> bool:
    return path.name.startswith(_PARTIAL)


def remove_partial(folder: Path, older_than: float = 0) -> None:
    """Clear what killed writers left. Where others may be writing, give an age in seconds."""
    for path in folder.glob(f"{_PARTIAL}*"):
        with suppress(FileNotFoundError):
            if not older_than or time.time() - path.stat().st_mtime > older_than:
                _remove(path)


def write_json(path: Path, content: Any) -> None:
    with staged(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
