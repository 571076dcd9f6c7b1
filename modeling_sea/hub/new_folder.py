"""An output folder that appears whole, and replaces nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from modeling_sea.data.atomic_files import staged
from modeling_sea.model.errors import SEAError


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SEAError(f"{folder} exists and is not an empty folder. Choose a new one.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    check_unused(folder)
    folder.resolve().parent.mkdir(parents=True, exist_ok=True)
    with staged(folder.resolve()) as partial:
        yield partial
