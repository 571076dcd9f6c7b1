"""Finds which columns of a table hold the image, the captions and the split."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from modeling_sea.model.errors import SEAError
from sea_settings.data import DataOptions

# Compared without case, spaces or punctuation. The first that a table has is taken.
_IMAGE = (
    "filename imagefilename imagepath imagefile imagename imgpath imgname imgfile photofile photoname "
    "filepath image img photo picture file path images photos jpg png imageurl imgurl photourl url "
    "imageid imgid photoid cocoid name id"
)
# Unseen photos: two products may have one name, and only an id can be matched with a held-out photo's.
_UNSEEN_IMAGE = " ".join(name for name in _IMAGE.split() if name not in ("name", "url"))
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
    needs_images: bool = True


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
            raise ColumnError(f"{where} has no column {value!r} for `{flag}`. Its columns are: {listed}.")
        return found

    def if_meant(value: str | None) -> str | None:
        """A flag that names a column of `data` says nothing of a table of sentences that lacks it."""
        has_it = value and any(plain(part) in names for part in (value, *value.split(",")))
        return value if options.needs_images or has_it else None

    wanted, usual_image = if_meant(options.image_column), _IMAGE if options.needs_images else _UNSEEN_IMAGE
    image = named("image_column", wanted) if wanted else first_of(usual_image)
    if wanted := if_meant(options.caption_column):
        parts = [wanted] if wanted in header else wanted.split(",")
        captions = [index for part in parts for index in named("caption_column", part)]
    else:
        captions = _caption_columns(header, where)
    missing = ["image"] * (options.needs_images and not image) + ["caption"] * (not captions)
    if missing:
        raise ColumnError(
            f"{where} has no {' or '.join(missing)} column with a usual name. Its columns are: {listed}.\n"
            f"Choose with {' and '.join(f'`{role}_column`' for role in missing)}."
        )
    named_split = None if options.ignores_splits else if_meant(options.split_column)
    return Columns(
        image=image,
        captions=captions,
        split=named("split_column", named_split) if named_split else first_of(_SPLIT),
        group=named("group_column", options.group_column) if options.group_column else [],
        folder=first_of("filepath") if image and names[image[0]] == "filename" else [],  # Karpathy's layout
        coco_id=first_of("cocoid"),
        needs_images=options.needs_images,
    )


def _caption_columns(header: Sequence[str], where: str) -> list[int]:
    kinds = [plain(name).rstrip("0123456789") for name in header]
    for pattern in _CAPTION:
        found = [index for index, kind in enumerate(kinds) if re.fullmatch(pattern, kind)]
        if "sentencesraw" in kinds and len(found) > 1:  # the Hub's COCO has the same text twice
            found = [index for index in found if kinds[index] != "sentences"]
        if len({kinds[index].removesuffix("s") for index in found}) > 1:
            choices = " or ".join(repr(header[index]) for index in found)
            raise SEAError(f"{where}: the captions could be in {choices}. Choose with `caption_column`.")
        if found:
            return found
    return []
