"""Finds the images that the paths on a command line stand for."""

import hashlib
import logging
import os
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from modeling_sea.data.image_names import is_image_name
from modeling_sea.model.download import is_url
from modeling_sea.model.errors import SEAError

logger = logging.getLogger(__name__)

_HIDDEN = (".", "__MACOSX")


class Found(NamedTuple):
    name: str  # the path as it was typed, and what lies beneath it
    relative: str  # without what was typed, so the same wherever the folder is mounted

    def shard(self, count: int) -> int:
        portable = unicodedata.normalize("NFC", self.relative).encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(portable).digest()[:8]) % count


def sample_photo() -> str:
    """A portrait of Grace Hopper, in the public domain, that comes with matplotlib."""
    from matplotlib import get_data_path  # slow to import

    return os.path.join(get_data_path(), "sample_data", "grace_hopper.jpg")


def check_exists(path: str) -> None:
    if not is_url(path) and not os.path.exists(path):
        raise SEAError(f"{path}: no such file or folder.")


def find_images(path: str) -> Iterator[Found]:
    """A URL or a file, whatever its suffix, or the images at any depth of a folder, in no set order."""
    if is_url(path):
        yield Found(path, path)
    elif os.path.isdir(path):
        yield from _walk(path, "", (os.path.realpath(path),))
    else:
        yield Found(path, os.path.basename(path))


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[Found]:
    # Not os.walk, which lists a whole folder in memory.
    try:
        entries = os.scandir(folder)
    except OSError as error:
        logger.warning(f"The folder {folder!r} is left out: {error.strerror}.")
        return
    with entries:
        for entry in entries:
            if entry.name.startswith(_HIDDEN):
                continue
            # A link that leads nowhere is reported as a broken image. A pipe would never end.
            is_link = entry.is_symlink()
            if os.path.isdir(entry) if is_link else entry.is_dir():
                if (real := os.path.realpath(entry)) not in ancestors:
                    yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
            elif is_image_name(entry.name) and (is_link or entry.is_file()):
                yield Found(entry.path, prefix + entry.name)
