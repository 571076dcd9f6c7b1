"""JSON and JSON Lines: Karpathy's files, COCO captions, lists of records, and names mapped to captions."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from modeling_sea.data.image_names import is_image_name
from modeling_sea.data.readers.columns import ColumnError, find_columns, plain
from modeling_sea.data.readers.entries import Entry, caption_texts, cell_text, record_entries, row_entry
from modeling_sea.data.splits import STANDARD_SPLITS, split_name
from modeling_sea.files.text import numbered_lines, read_text
from modeling_sea.model.errors import SEAError
from sea_settings.data import DataOptions


def read_json(path: Path, options: DataOptions) -> list[Entry]:
    """The layout is told by the content, as `.json` and `.jsonl` are often swapped."""
    text = read_text(path, options.encoding)
    if not text or text.isspace():
        return []
    if is_json_lines(text):
        return record_entries(json_records(numbered_lines(text), path), options, str(path))
    document = _parse(text, path)
    if isinstance(document, list):
        return record_entries(_numbered(document, path, "entry"), options, str(path))
    if not isinstance(document, dict):
        raise SEAError(f"{path} holds a single value, not a list of images and captions.")
    return _read_object(document, path, options)


def json_records(lines: Iterable[tuple[int, str]], path: Path) -> Iterator[tuple[str, Any]]:
    return ((f"{path}, line {number}", _parse(line, path, number)) for number, line in lines)


def is_json_lines(text: str) -> bool:
    """Whether the first line is a whole object, and what follows does not continue it."""
    first, _, rest = text.lstrip().partition("\n")
    return first[:1] == "{" and first.rstrip()[-1] == "}" and rest.lstrip()[:1] not in ("", ",", "]", "}")


def _parse(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object, strict=False)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise SEAError(
            f"{path}, line {line} is not valid JSON: {error.msg} (column {error.colno})."
        ) from None
    except RecursionError:
        raise SEAError(f"{path} is not usable JSON: it is nested too deeply.") from None
    except ValueError as error:
        raise SEAError(f"{path} is not usable JSON: {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):  # the last would silently replace the others
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"one object has the key {key!r} twice. Put its captions in one list.")
    if "raw" in found:
        found.pop("tokens", None)  # unused, and most of the memory that Karpathy's COCO file takes
    return found


def _numbered(items: list[Any], path: Path, noun: str) -> Iterator[tuple[str, Any]]:
    prefix = f"{path}, {noun} "
    return ((prefix + str(number), item) for number, item in enumerate(items, 1))


def _read_object(document: dict[str, Any], path: Path, options: DataOptions) -> list[Entry]:
    tables = {
        plain(key): value
        for key, value in document.items()
        if isinstance(value, list) and any(isinstance(item, dict) for item in value)
    }
    if any(map(is_image_name, document)):
        return _read_mapping(document, path, options)
    annotation = next((item for item in tables.get("annotations", []) if isinstance(item, dict)), {})
    if "imageid" in map(plain, annotation):
        return _read_coco(tables.get("images", []), tables["annotations"], path, options)
    if tables and all(split_name(key) in STANDARD_SPLITS for key in tables):
        return [
            replace(entry, split=entry.split or key)
            for key, table in tables.items()
            for entry in record_entries(_numbered(table, path, f"{key} entry"), options, str(path))
        ]
    if "images" in tables or (len(tables) == 1 and not tables.keys() & {"sentences", "captions"}):
        table = tables.get("images") or next(iter(tables.values()))
        return record_entries(_numbered(table, path, "entry"), options, str(path))
    if not any(document.values()) or document.get("images") == []:
        return []
    try:
        columns = find_columns(list(document), options, str(path))
    except ColumnError:
        if any(isinstance(value, str) and is_image_name(value) for value in document.values()):
            raise
        return _read_mapping(document, path, options)  # of names without suffixes
    telling = (columns.image or columns.captions)[0]
    return _read_columns(document, list(document.values())[telling], path, options)


def _read_columns(document: dict[str, Any], names: Any, path: Path, options: DataOptions) -> list[Entry]:
    """JSON Lines of one line, or whole columns: lists, or objects keyed by row as pandas writes them."""
    if not isinstance(names, list | dict):
        return record_entries([(f"{path}, line 1", document)], options, str(path))
    if any(not isinstance(column, type(names)) or len(column) != len(names) for column in document.values()):
        raise SEAError(f"{path}: its columns are not all of the same length.")
    columns = {key: dict(enumerate(c)) if isinstance(c, list) else c for key, c in document.items()}
    rows = range(len(names)) if isinstance(names, list) else names
    records = [{key: column.get(row) for key, column in columns.items()} for row in rows]
    return record_entries(_numbered(records, path, "entry"), options, str(path))


def _read_mapping(document: dict[str, Any], path: Path, options: DataOptions) -> list[Entry]:
    records = [
        (f"{path}, key {name!r}", {**(value if isinstance(value, dict) else {"caption": value}), "key": name})
        for name, value in document.items()
    ]
    return record_entries(records, options.but(image_column="key"), str(path))


def _read_coco(images: list[Any], annotations: list[Any], path: Path, options: DataOptions) -> list[Entry]:
    captions: dict[str, list[str]] = {}
    id_key, caption_key = _coco_keys(annotations, path, options)
    for where, annotation in _numbered(annotations, path, "annotation"):
        if not isinstance(annotation, dict) or annotation.get(id_key) is None:
            raise SEAError(f'{where} has no "image_id".')
        image_id = cell_text(annotation[id_key], where)
        captions.setdefault(image_id, []).extend(caption_texts(annotation.get(caption_key), where))

    # References for scoring often come with ids alone.
    images = images or [{"id": image_id} for image_id in captions]
    for where, image in _numbered(images, path, "image"):
        if not isinstance(image, dict) or "id" not in map(plain, image):
            raise SEAError(f'{where} has no "id".')
    header = list(dict.fromkeys(key for image in images for key in image))
    own_id = next(key for key in header if plain(key) == "id")
    columns = find_columns([*header, "caption"], options.but(caption_column="caption"), str(path))
    entries = []
    for where, image in _numbered(images, path, "image"):
        image_id = cell_text(image.get(own_id), where)
        cells = [*map(image.get, header), captions.pop(image_id, [])]
        if entry := row_entry(cells, columns, where):
            entry.image_id = image_id
            entries.append(entry)
    if captions:
        raise SEAError(f'{path} has captions for the image {next(iter(captions))}, which "images" lacks.')
    return entries


def _coco_keys(annotations: list[Any], path: Path, options: DataOptions) -> tuple[str, str]:
    header = list(next(item for item in annotations if isinstance(item, dict) and item))
    if not options.caption_column and {"bbox", "segmentation", "keypoints"} & set(header):
        raise SEAError(f"{path} holds COCO's objects, not its captions. Give a captions_*.json file.")
    wanted = DataOptions(image_column="image_id", caption_column=options.caption_column)
    columns = find_columns(header, wanted, str(path))
    return header[columns.image[0]], header[columns.captions[0]]
