"""Keeps a run out of a folder that is in use, or that holds anything but that same run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from modeling_sea.data.atomic_files import is_partial, remove_partial
from modeling_sea.model.configuration_sea_caption import FORMAT_VERSION
from modeling_sea.model.errors import SEAError

_LOCK = ".lock"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder, and clear what a killed run left. The system lets go of it if this process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise SEAError(f"{folder} is in use by another run. Stop it, or choose a new --output_dir.") from None
    try:
        remove_partial(folder)
        remove_partial(folder / "checkpoints")
        yield
    finally:
        lock.release()


def require_unused(folder: Path) -> None:
    if folder.is_file():
        raise SEAError(f"--output_dir {folder} is a file. Give a folder.")
    if any(entry.name != _LOCK and not is_partial(entry) for entry in folder.glob("*")):
        raise SEAError(f"--output_dir {folder} is not empty, and holds no run. Choose a new folder.")


def read_record(path: Path, *needed: str) -> dict[str, Any]:
    """A run's JSON file, if it has these keys and a format that this release reads."""
    try:
        record = json.loads(path.read_bytes())
        version, *_ = (record[key] for key in ("format_version", *needed))
        is_newer = version > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise SEAError(f"{path} is not the record of a SEA run. Choose a new --output_dir.") from error
    if is_newer:
        raise SEAError(f"The run in {path.parent} has format version {version}. Upgrade modeling_sea.")
    return record


def require_same_run(folder: Path, recorded: dict[str, Any], wanted: dict[str, Any]) -> None:
    """`wanted` may be a part of what is recorded."""
    for name, value in json.loads(json.dumps(wanted)).items():
        if (was := json.loads(json.dumps(recorded.get(name)))) != value:
            change = (
                f"other {name}"
                if name in ("data", "starting settings")
                else f"{name} {was!r} (now {value!r})"
            )
            raise SEAError(
                f"{folder} holds another run, with {change}.\n"
                "Repeat its command to resume it, or choose a new --output_dir."
            )
