"""Finds which columns of a table hold the image, the captions and the split."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from modeling_sea.data.options import DataOptions
from modeling_sea.model.errors import SEAError

# Compared without case, spaces or punctuation. The first that a table has is taken.
_IMAGE = (
    "filename imagefilename imagepath imagefile imagename imgpath imgname imgfile photofile photoname "
    "filepath image img photo picture file path images photos jpg png imageurl imgurl photourl url "
    "imageid imgid photoid cocoid name id"
)
_SPLIT = "split splitname datasplit subset partition set"
_CAPTION = (
    "(image|photo)?captions?(text)?",
    "sentences?(raw)?|raw|references?",
    "(image|photo)?descriptions?|texts?|txt|alt|alttext",
    "comments?|prompt",
)


class ColumnError(SEAError):
    """These are not the names of a table of captions. Another row or sheet may hold them."""


@dataclass(frozen=True)
class Columns:
    """Positions in a row. A role can have several: numbered captions, or one name spelled two ways."""

    image: list[int]
    captions: list[int]
    split: list[int]
    group: list[int]
    folder: list[int]
    coco_id: list[int]


@functools.lru_cache(maxsize=1024)
def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


def find_columns(header: Sequence[str], options: DataOptions, where: str) -> Columns:
    names = [plain(name) for name in header]
    listed = ", ".join(repr(name[:40]) for name in header[:20] if name) or "none"

    def first_of(usual: str) -> list[int]:
        chosen = next((name for name in usual.split() if name in names), None)
        return [index for index, name in enumerate(names) if name == chosen]

    def named(flag: str, value: str) -> list[int]:
        found = [index for index, name in enumerate(header) if name == value]
        found = found or [index for index, name in enumerate(names) if name == plain(value)]
        if not found:
            raise ColumnError(f"{where} has no column {value!r} for --{flag}. Its columns are: {listed}.")
        return found

    image = named("image_column", options.image_column) if options.image_column else first_of(_IMAGE)
    if wanted := options.caption_column:
        parts = [wanted] if wanted in header else wanted.split(",")
        captions = [index for part in parts for index in named("caption_column", part)]
    else:
        captions = _caption_columns(header, where)
    missing = [role for role, found in (("image", image), ("caption", captions)) if not found]
    if missing:
        raise ColumnError(
            f"{where} has no {' or '.join(missing)} column with a usual name. Its columns are: {listed}.\n"
            f"Choose with {' and '.join(f'--{role}_column' for role in missing)}."
        )
    named_split = None if options.ignores_splits else options.split_column
    return Columns(
        image=image,
        captions=captions,
        split=named("split_column", named_split) if named_split else first_of(_SPLIT),
        group=named("group_column", options.group_column) if options.group_column else [],
        folder=first_of("filepath") if names[image[0]] == "filename" else [],  # Karpathy's layout
        coco_id=first_of("cocoid"),
    )


def _caption_columns(header: Sequence[str], where: str) -> list[int]:
    kinds = [plain(name).rstrip("0123456789") for name in header]
    for pattern in _CAPTION:
        found = [index for index, kind in enumerate(kinds) if re.fullmatch(pattern, kind)]
        if "sentencesraw" in kinds and len(found) > 1:  # the Hub's COCO has the same text twice
            found = [index for index in found if kinds[index] != "sentences"]
        if len({kinds[index].removesuffix("s") for index in found}) > 1:
            choices = " or ".join(repr(header[index]) for index in found)
            raise SEAError(f"{where}: the captions could be in {choices}. Choose with --caption_column.")
        if found:
            return found
    return []
