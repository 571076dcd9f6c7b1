"""The images that are still to be captioned, kept on disk so that memory does not grow with them."""

import functools
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence

from modeling_sea.inference.image_files import check_exists, find_images
from modeling_sea.model.download import is_url
from modeling_sea.model.errors import SEAError

_TABLE = "CREATE TABLE images (identity PRIMARY KEY, position, name, in_shard) WITHOUT ROWID"
# A file that is reached twice keeps its first name, whatever order the system lists folders in.
_ADD = """
    INSERT INTO images VALUES (?1, ?2, ?3, ?4) ON CONFLICT (identity)
    DO UPDATE SET name = ?3, in_shard = ?4 WHERE position = ?2 AND name > ?3
"""


class Worklist:
    """Each image once: in the order of `paths`, and by name within a folder.

    `shard` is (i, n), where i may count from 0 or from 1.
    """

    def __init__(self, paths: Sequence[str], shard: tuple[int, int] = (0, 1)) -> None:
        for path in paths:
            check_exists(path)
        self._real_folder = functools.lru_cache(os.path.realpath)
        self._database = sqlite3.connect("")  # a temporary file, which not even a kill leaves behind
        self._database.execute(_TABLE)
        index, count = shard
        rows = (
            (
                self._identity(found.name),
                position,
                os.fsencode(found.name),
                found.shard(count) == index % count,
            )
            for position, path in enumerate(paths)
            for found in find_images(path)
        )
        self._database.executemany(_ADD, rows)
        if not len(self):
            self.close()
            raise SEAError(f"There are no images (.jpg, .png, ...) in {paths[0]} or its subfolders.")
        self._database.execute("DELETE FROM images WHERE NOT in_shard")

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM images").fetchone()[0]

    def __iter__(self) -> Iterator[str]:
        for (name,) in self._database.execute("SELECT name FROM images ORDER BY position, name"):
            yield os.fsdecode(name)

    def __contains__(self, name: str) -> bool:
        found = self._database.execute("SELECT 1 FROM images WHERE identity = ?", [self._identity(name)])
        return found.fetchone() is not None

    def discard(self, name: str) -> None:
        self._database.execute("DELETE FROM images WHERE identity = ?", [self._identity(name)])

    def discard_if(self, is_done: Callable[[str], bool]) -> None:
        self._database.create_function("is_done", 1, lambda name: is_done(os.fsdecode(name)))
        self._database.execute("DELETE FROM images WHERE is_done(name)")

    def close(self) -> None:
        self._database.close()

    def _identity(self, name: str) -> bytes:
        """The same for `photos/a.jpg`, `./photos/a.jpg` and its absolute path."""
        folder, file = os.path.split(name)
        return os.fsencode(name if is_url(name) else os.path.join(self._real_folder(folder), file))
