"""Parquet files and `datasets` objects, whose images may be embedded."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import ClassLabel, Dataset, DatasetDict, Features

from modeling_sea.data.readers.columns import find_columns, plain
from modeling_sea.data.readers.entries import Entry, row_entry
from modeling_sea.data.stored_images import store_embedded
from modeling_sea.model.errors import SEAError
from sea_settings.data import DataOptions

LOADED_COLUMNS = ["image", "image_id", "captions"]  # of what `load_captions` gives
_BATCH_ROWS = 64  # few, as each may hold a photo


def read_parquet(path: Path, options: DataOptions) -> list[Entry]:
    return list(stream_parquet(path, options))


def stream_parquet(path: Path, options: DataOptions) -> Iterator[Entry]:
    try:
        with pq.ParquetFile(path) as file:
            yield from _entries(file.schema_arrow, file.iter_batches(_BATCH_ROWS), options, str(path))
    except pa.ArrowException as error:
        raise SEAError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def read_dataset(data: Dataset | DatasetDict, options: DataOptions, label: str) -> list[Entry]:
    return list(stream_dataset(data, options, label))


def stream_dataset(data: Dataset | DatasetDict, options: DataOptions, label: str) -> Iterator[Entry]:
    if isinstance(data, DatasetDict):
        return (
            replace(entry, split=entry.split or str(name))
            for name, part in data.items()
            for entry in stream_dataset(part, options, f"{label}, split {name}")
        )
    # As Arrow, so that images are not decoded.
    return _entries(data.features.arrow_schema, data.with_format("arrow").iter(_BATCH_ROWS), options, label)


def _entries(schema: pa.Schema, batches: Iterable[Any], options: DataOptions, label: str) -> Iterator[Entry]:
    header = schema.names
    pictures = [field.name for field in schema if _holds_images(field.type)]
    chosen = [name for name in pictures if plain(name) == plain(options.image_column or name)]
    if len(chosen) > 1 and not (chosen := [name for name in chosen if plain(name) == "image"]):
        raise SEAError(f"{label} has images in {' and '.join(pictures)}. Choose with `image_column`.")
    columns = find_columns(header, options.but(image_column=chosen[0]) if chosen else options, label)
    columns = replace(columns, folder=[]) if chosen else columns
    if chosen and header == LOADED_COLUMNS:
        columns = replace(columns, coco_id=[header.index("image_id")])
    name_column = next((n for n, name in enumerate(header) if plain(name) in ("filename", "imagename")), None)
    classes = _class_names(schema)
    number = 0
    for batch in batches:
        for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            number += 1
            cells: list[Any] = [
                classes[n].get(value) if n in classes else value for n, value in enumerate(values)
            ]
            path = None
            if chosen:
                name = None if name_column is None else cells[name_column]
                cells[columns.image[0]], path = _name_and_path(cells[columns.image[0]], name)
            if entry := row_entry(cells, columns, f"{label}, row {number}"):
                entry.path = path
                yield entry


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _class_names(schema: pa.Schema) -> dict[int, dict[int, str]]:
    """`datasets` stores a column of labels, such as splits, as numbers."""
    try:
        features = Features.from_arrow_schema(schema)
    except ValueError:  # a column of a type that it does not know
        return {}
    return {
        position: dict(enumerate(features[name].names))
        for position, name in enumerate(schema.names)
        if isinstance(features[name], ClassLabel)
    }


def _name_and_path(image: dict[str, Any] | bytes | None, name: object) -> tuple[str | None, str | None]:
    content, written = (image["bytes"], image.get("path")) if isinstance(image, dict) else (image, None)
    if content is None:
        return written, None
    written = name if isinstance(name, str) and name else written
    path = store_embedded(content, written or "")
    return written or path.name, str(path)
