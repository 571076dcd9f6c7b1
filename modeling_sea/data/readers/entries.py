"""What every reader produces: entries as a table's rows give them, before images are found or merged."""

import datetime
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modeling_sea.data.readers.columns import Columns, find_columns
from modeling_sea.model.errors import SEAError
from sea_settings.data import DataOptions


@dataclass(slots=True)
class Entry:
    where: str  # the file and line, for messages
    name: str  # the image, as written
    captions: list[str]
    split: str | None = None
    group: str | None = None
    image_id: str | None = None
    path: str | None = None  # set by readers that already know the file


@dataclass
class Listing:
    entries: list[Entry]
    folder: Path  # where the images are, unless `images` says otherwise
    notes: list[str] = field(default_factory=list)  # worth reporting, but no reason to stop


_TEXT_KEYS = ("raw", "caption", "text", "sentence")


def cell_text(value: Any, where: str) -> str:
    """A single value as it was typed, without the space around it."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, int):
        return str(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():  # a spreadsheet holds 42 as 42.0
        return str(int(value))
    if isinstance(value, float | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    raise SEAError(f"{where}: expected text, but found a {type(value).__name__}.")


def caption_texts(value: Any, where: str) -> list[str]:
    """A caption or a list of them. Each is text, or an object that holds it as Karpathy's files do."""
    if isinstance(value, str):
        return [value.strip()]
    if isinstance(value, dict):
        value = _unwrap(value)
    items = value if isinstance(value, list) else [value]
    return [cell_text(_unwrap(item) if isinstance(item, dict) else item, where) for item in items]


def _unwrap(item: dict[str, Any]) -> Any:
    for key in _TEXT_KEYS:
        if key in item:
            return item[key]
    return next((value for key, value in item.items() if key.strip().lower() in _TEXT_KEYS), item)


def single_value(cells: Sequence[Any], positions: list[int], where: str) -> str:
    if len(positions) < 2:
        return cell_text(cells[positions[0]], where) if positions else ""
    values = sorted({cell_text(cells[position], where) for position in positions} - {""})
    if len(values) > 1:
        raise SEAError(f"{where}: two columns of one name hold {values[0]!r} and {values[1]!r}. Rename one.")
    return values[0] if values else ""


def row_entry(cells: Sequence[Any], columns: Columns, where: str) -> Entry | None:
    """None for a row with neither an image nor a caption."""
    name = single_value(cells, columns.image, where)
    captions = [text for position in columns.captions for text in caption_texts(cells[position], where)]
    if not name and not any(captions):
        return None
    if not name and columns.needs_images:
        raise SEAError(f"{where} has a caption but no image. Name the image on every row.")
    if len(columns.captions) > 1:  # an image may have fewer captions than there are columns
        captions = [caption for caption in captions if caption] or [""]
    if folder := single_value(cells, columns.folder, where):
        name = folder if folder.endswith(name) else f"{folder}/{name}"
    return Entry(
        where,
        name,
        captions,
        split=single_value(cells, columns.split, where) or None,
        group=single_value(cells, columns.group, where) or None,
        image_id=single_value(cells, columns.coco_id, where) or None,
    )


def record_entries(records: Iterable[tuple[str, Any]], options: DataOptions, source: str) -> list[Entry]:
    """From JSON objects, each with its place in the file."""
    records = [(where, record) for where, record in records if record not in (None, {})]
    if not options.needs_images and all(isinstance(record, str | list) for _, record in records):
        return [Entry(where, "", caption_texts(record, where)) for where, record in records]
    for where, record in records:
        if not isinstance(record, dict):
            raise SEAError(f'{where} is not an object such as {{"image": "a.jpg", "caption": "A dog."}}.')
    if not records:
        return []
    header = list(dict.fromkeys(key for _, record in records for key in record))
    columns = find_columns(header, options, source)
    entries = (row_entry([record.get(key) for key in header], columns, where) for where, record in records)
    return [entry for entry in entries if entry]
