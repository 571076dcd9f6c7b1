"""Chooses where results go, before the work that makes them, and so that nothing is lost."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from modeling_sea.model.errors import SEAError

_PACKAGE = Path(__file__).resolve().parent.parent


def free_name(folder: Path, words: Iterable[str], suffix: str = "") -> Path:
    """A name made of these words, with a number added if it is taken."""
    if folder.resolve().is_relative_to(_PACKAGE):
        raise SEAError(f"Results are not written inside the package, {_PACKAGE}. Run from another folder.")
    stem = "-".join(re.sub(r"\W+", "_", word).strip("_")[:24] for word in words)
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := folder / f"{name}{suffix}"))


def prepare(file: Path, flag: str, overwrite: bool) -> None:
    """Make the file's folder, or say why the file cannot be written."""
    if file.is_dir():
        raise SEAError(f"{file} is a folder. Choose another {flag}.")
    if os.path.lexists(file) and not overwrite:
        raise SEAError(f"{file} exists. Choose another {flag}, or pass --overwrite.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise SEAError(f"Cannot write in {file.parent}: {error.strerror}. Choose another {flag}.") from error
