"""Checkpoints, laid out as Trainer reads them. One appears whole or not at all."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from modeling_sea.data.atomic_files import discard, staged, write_json

_SIZES = "sizes.json"


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self.path = path

    def latest(self) -> Path | None:
        whole = self._whole()
        return whole[-1] if whole else None

    def damaged(self) -> list[Path]:
        """Those that were cut short, as by an unfinished copy."""
        return [folder for folder in self._all() if not _is_whole(folder)]

    @contextmanager
    def new(self, step: int, keep: int) -> Iterator[Path]:
        """Yields a folder to fill. Older checkpoints go only once it is safely in place."""
        self.path.mkdir(exist_ok=True)
        target = self.path / f"checkpoint-{step}"
        with staged(target) as folder:
            folder.mkdir()
            yield folder
            write_json(folder / _SIZES, {file.name: file.stat().st_size for file in folder.iterdir()})
            if target.exists():  # damaged, or the run would have resumed from it
                discard(target)
        for folder in self.damaged() + self._whole()[:-keep]:
            discard(folder)

    def _all(self) -> list[Path]:
        found = (folder for folder in self.path.glob("*") if re.fullmatch(r"checkpoint-\d+", folder.name))
        return sorted(found, key=lambda folder: int(folder.name.partition("-")[2]))

    def _whole(self) -> list[Path]:
        return [folder for folder in self._all() if _is_whole(folder)]


def _is_whole(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / _SIZES).read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, ValueError):
        return False
