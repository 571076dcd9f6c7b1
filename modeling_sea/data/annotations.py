"""Reads annotations in any supported layout as one table, with a row for each image."""

import contextlib
import functools
import gc
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from datasets import Dataset, DatasetDict

from modeling_sea.data.faults import MAX_CAPTION_CHARACTERS, Fault, listed_faults, unreadable_images
from modeling_sea.data.options import DataOptions
from modeling_sea.data.rows import UNASSIGNED, Row, assign_splits, merge_entries
from modeling_sea.data.sources import read_source
from modeling_sea.data.splits import STANDARD_SPLITS, split_name
from modeling_sea.model.errors import SEAError

__all__ = ["Annotations", "DataOptions", "read_annotations"]

logger = logging.getLogger(__name__)

_SCHEMA = pa.schema(
    {"image": pa.string(), "image_id": pa.string(), "captions": pa.list_(pa.string()), "split": pa.string()}
)
_LOGGED_PROBLEMS = 10


@dataclass(frozen=True)
class Annotations:
    """Images with their captions and splits, and what is wrong with them."""

    source: str
    splits_given: bool
    _rows: list[Row] = field(repr=False)
    _notes: list[str] = field(repr=False)

    @functools.cached_property
    def dataset(self) -> Dataset:
        """Columns `image` (an absolute path), `image_id`, `captions` and `split`."""
        return _as_dataset(self._rows)

    @functools.cached_property
    def problems(self) -> list[str]:
        """What is known to be wrong without opening any image."""
        return [fault.message for fault in listed_faults(self._rows)] + self._notes

    def image_problems(self, decode: bool = True) -> list[str]:
        """The images that cannot be read. Without `decode`, only their headers are tried."""
        return [fault.message for fault in unreadable_images(self._rows, decode)]

    def counts(self) -> dict[str, dict[str, int]]:
        """The number of images and of captions in each split."""
        counts = {name: {"images": 0, "captions": 0} for name in STANDARD_SPLITS}
        for row in self._rows:
            count = counts.setdefault(row.split, {"images": 0, "captions": 0})
            count["images"] += 1
            count["captions"] += len(row.captions)
        return {name: count for name, count in counts.items() if count["images"]}

    def split(self, name: str) -> Dataset:
        """One split's rows, by any of its usual names, or every row for "all"."""
        wanted = self._resolve([name])
        rows = [row for row in self._rows if row.split in wanted]
        if not rows:
            there = ", ".join(f"{split} ({count['images']:,})" for split, count in self.counts().items())
            raise SEAError(f"{self.source} has no images in the split {name!r}. It has: {there or 'none'}.")
        return _as_dataset(rows)

    def held_out_names(self) -> list[str]:
        """The names and ids of the images that are not for training."""
        return [name for row in self._rows if row.split != "train" for name in (row.name, row.image_id)]

    def held_out_captions(self) -> list[str]:
        entries = (entry for row in self._rows if row.split != "train" for entry in row.entries)
        return [caption for entry in entries for caption in entry.captions]

    def usable(self, splits: Sequence[str], skip_bad: bool = False) -> "Annotations":
        """Check these splits before long work: refuse their faults, or with `skip_bad` drop and log them."""
        wanted = self._resolve(splits)
        # An image that has no split, or two, may have been meant for one of these.
        rows = [
            row
            for row in self._rows
            if row.split in wanted
            or row.split == UNASSIGNED
            or (len(given := row.given_splits) > 1 and wanted.intersection(given))
        ]
        faults = [*listed_faults(rows), *unreadable_images(rows, decode=False)]
        if faults and not skip_bad:
            raise SEAError(
                f"{faults[0].message}\nIn all: {_tally(faults)}. `sea inspect` lists them, "
                "and --skip_bad leaves them out."
            )
        _log_problems(self._notes)
        return self._without(faults) if faults else self

    def _resolve(self, names: Sequence[str]) -> set[str]:
        return {row.split for row in self._rows} if "all" in names else {split_name(name) for name in names}

    def _without(self, faults: list[Fault]) -> "Annotations":
        spoiled = {fault.image_id for fault in faults if fault.spoils_image}
        trimmed = {fault.image_id for fault in faults} - spoiled
        logger.warning(f"--skip_bad leaves out {len(spoiled):,} of the images. Found: {_tally(faults)}.")
        _log_problems([fault.message for fault in faults])
        kept = [row for row in self._rows if row.image_id not in spoiled]
        return replace(self, _rows=[_trim(row) if row.image_id in trimmed else row for row in kept])


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """COCO is millions of objects with no cycles, which Python would search for cycles again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_annotations(
    source: str | os.PathLike | Dataset | DatasetDict,
    options: DataOptions = DataOptions(),  # noqa: B008 (it is frozen)
) -> Annotations:
    """Read a file, a folder, a Hub dataset's id or a dataset. The images need not be present."""
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else "The dataset"
    listing = read_source(source, options)
    if not listing.entries:
        raise SEAError(f"{label} lists no images.")
    if options.group_column and not any(entry.group for entry in listing.entries):
        raise SEAError(f"{label} has no values for --group_column {options.group_column}.")
    if options.split_column and not (options.ignores_splits or any(entry.split for entry in listing.entries)):
        raise SEAError(f"{label} has no values for --split_column {options.split_column}.")
    rows = merge_entries(listing, options)
    splits_given = assign_splits(rows, options)
    others = Counter(row.split for row in rows if row.split not in (*STANDARD_SPLITS, UNASSIGNED))
    notes = [
        f"The split {name!r} is not train, validation or test, so training leaves it out ({count:,} images)."
        for name, count in others.items()
    ]
    return Annotations(label, splits_given, rows, listing.notes + notes)


def _as_dataset(rows: list[Row]) -> Dataset:
    try:
        return Dataset(_as_table(rows))
    except UnicodeEncodeError as error:
        row = next(row for row in rows if error.object in (row.image, row.image_id, row.split, *row.captions))
        raise SEAError(f"{row.where}: {error.object[-80:]!r} is not valid Unicode. Retype it.") from None


def _as_table(rows: list[Row]) -> pa.Table:
    return pa.table({name: [getattr(row, name) for row in rows] for name in _SCHEMA.names}, _SCHEMA)


def _trim(row: Row) -> Row:
    fit = [caption for caption in row.captions if len(caption) <= MAX_CAPTION_CHARACTERS]
    return replace(row, entries=[replace(row.entries[0], captions=fit)])


def _log_problems(problems: list[str]) -> None:
    for problem in problems[:_LOGGED_PROBLEMS]:
        # A name may hold characters that drive the terminal.
        logger.warning("".join(c if c.isprintable() else ascii(c)[1:-1] for c in problem))
    if len(problems) > _LOGGED_PROBLEMS:
        logger.warning(f"And {len(problems) - _LOGGED_PROBLEMS:,} more, which `sea inspect` lists.")


def _tally(faults: list[Fault]) -> str:
    return ", ".join(f"{kind} ({count:,})" for kind, count in Counter(f.kind for f in faults).items())
