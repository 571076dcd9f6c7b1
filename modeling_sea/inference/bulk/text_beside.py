"""Captions in a `.txt` file beside each image, as training reads them. None is ever overwritten."""

import os
from pathlib import Path

from modeling_sea.files.atomic import staged
from modeling_sea.inference.streaming import Result
from modeling_sea.model.images import IMAGE_SUFFIXES


def has_text(image: str) -> bool:
    stems = image, os.path.splitext(image)[0]
    return any(os.path.lexists(stem + suffix) for stem in stems for suffix in (".txt", ".TXT"))


def write_text(result: Result) -> None:
    """One caption on each line. The file appears whole, so that it can stand for "done"."""
    if result.error:
        return
    target = Path(_text_name(result.image))
    if not os.path.lexists(target):
        with staged(target, sole_writer=True, sync=False) as partial:
            partial.write_text("".join(f"{caption.text}\n" for caption in result.captions), encoding="utf-8")


def _text_name(image: str) -> str:
    """`a.txt`, or `a.jpg.txt` if there is an `a.png` too."""
    stem, own = os.path.splitext(image)
    others = (form for suffix in IMAGE_SUFFIXES - {own.lower()} for form in (suffix, suffix.upper()))
    return f"{image if any(os.path.lexists(stem + suffix) for suffix in others) else stem}.txt"
