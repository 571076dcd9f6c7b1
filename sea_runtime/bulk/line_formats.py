"""JSONL, CSV and COCO results, each with one line for an image, so that all three can be continued."""

import csv
import io
import json
import os
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from modeling_sea.model.errors import SEAError
from sea_runtime.captioner import Result

# Controls, line separators, and the surrogates that stand for a file name's undecodable bytes.
_AWKWARD = "[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
_CODE = "u(00[0189][0-9a-f]|007f|005c|202[89]|d[89a-f][0-9a-f]{2})"
_FORMULA = r"'*\s*[=+\-@]"


def escape_awkward(text: str) -> str:
    """Spell them as JSON does."""
    return re.sub(_AWKWARD, lambda found: f"\\u{ord(found[0]):04x}", text)


def to_cell(text: str) -> str:
    cell = escape_awkward(re.sub(rf"\\(?={_CODE})", r"\\u005c", text))
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def from_cell(cell: str) -> str:
    unguarded = re.sub(rf"^'(?={_FORMULA}|[\t\r])", "", cell)
    return re.sub(rf"\\{_CODE}", lambda found: chr(int(found[1], 16)), unguarded)


_COCO_NAME = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_)?([0-9]{12})\.\w+")


class LineFormat(ABC):
    header = ""
    footer = ""
    separator = ""  # starts each line but the first
    opening: str  # how every line begins

    @abstractmethod
    def write(self, result: Result) -> str | None:
        """The line without its end, or None if the format has no place for this result."""

    @abstractmethod
    def read(self, line: str) -> tuple[str, bool]:
        """The image's name and whether it has a caption, or a ValueError."""


class JsonLines(LineFormat):
    opening = '{"image": "'

    def write(self, result: Result) -> str:
        return escape_awkward(json.dumps({"image": result.image} | _outcome(result), ensure_ascii=False))

    def read(self, line: str) -> tuple[str, bool]:
        return _read_json(line, "image")


class CocoResults(LineFormat):
    header, footer, separator = "[\n", "]\n", ","
    opening = '{"image_id": '

    def write(self, result: Result) -> str | None:
        if result.error:  # COCO's tools need a caption in every entry
            return None
        numbered = _COCO_NAME.fullmatch(os.path.basename(result.image))
        names = {"image_id": int(numbered[1]) if numbered else result.image, "file_name": result.image}
        return json.dumps(names | _outcome(result))  # ASCII, as those tools read the system's encoding

    def read(self, line: str) -> tuple[str, bool]:
        return _read_json(line, "file_name")


class Csv(LineFormat):
    opening = '"'

    def __init__(self, top: int | None) -> None:
        ranked = [f"{name}_{rank}" for rank in range(2, (top or 1) + 1) for name in ("caption", "score")]
        self._columns = ["image", "caption", *(["score"] if top else []), *ranked, "error"]
        self.header = "\ufeff" + ",".join(self._columns) + "\n"  # without the mark, Excel assumes a code page

    def write(self, result: Result) -> str:
        cells: list[str | float] = [to_cell(result.image)]
        for caption in result.captions:
            cells += [to_cell(caption.text), *([] if caption.score is None else [round(caption.score, 4)])]
        cells += [""] * (len(self._columns) - 1 - len(cells)) + [to_cell(result.error or "")]
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(cells)
        return line.getvalue()

    def read(self, line: str) -> tuple[str, bool]:
        try:
            row = dict(zip(self._columns, next(csv.reader([line], strict=True)), strict=True))
        except csv.Error as error:
            raise ValueError(line) from error
        return from_cell(row["image"]), not row["error"]


def choose_format(path: Path, top: int | None) -> LineFormat:
    formats = {".jsonl": JsonLines(), ".csv": Csv(top), ".json": CocoResults()}
    if path.suffix.lower() not in formats:
        raise SEAError(
            f"`output` {path} must end in .jsonl, .csv or .json (COCO results). "
            "For a text file beside each image, pass `txt=True`."
        )
    return formats[path.suffix.lower()]


def _outcome(result: Result) -> dict[str, Any]:
    if result.error:
        return {"error": result.error}
    scored = [
        {"caption": each.text, "score": round(each.score, 4)}
        for each in result.captions
        if each.score is not None
    ]
    return scored[0] | {"captions": scored} if scored else {"caption": result.captions[0].text}


def _read_json(line: str, name_key: str) -> tuple[str, bool]:
    record = json.loads(line)
    if not (isinstance(record, dict) and isinstance(record.get(name_key), str)):
        raise ValueError(line)
    if not record.keys() & {"caption", "error"}:
        raise ValueError(line)
    return record[name_key], "caption" in record
