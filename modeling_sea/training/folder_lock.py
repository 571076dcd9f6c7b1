"""Keeps a second run out of a folder that is in use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from modeling_sea.data.atomic_files import remove_partial
from modeling_sea.model.errors import SEAError

LOCK_FILE = ".lock"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder, and clear what a killed run left. The system lets go of it if this process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_FILE)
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
