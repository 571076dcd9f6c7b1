"""Turns a file's bytes into text."""

from pathlib import Path

from modeling_sea.model.errors import SEAError

_REMEDY = "Save it as UTF-8, or give its encoding, as in --encoding cp1252 or --encoding utf-16."


def read_text(path: Path, encoding: str) -> str:
    """The text, with every line ending in a line feed."""
    return decode_text(path.read_bytes(), path, encoding).replace("\r\n", "\n").replace("\r", "\n")


def decode_text(content: bytes, path: Path | str, encoding: str) -> str:
    try:
        text = content.decode(encoding)
    except LookupError:
        raise SEAError(f"There is no text encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise SEAError(f"{path}, line {line} is not {encoding.removesuffix('-sig')}. {_REMEDY}") from None
    if text.count("\0", 0, 100) > min(len(text), 100) / 10:  # UTF-16 with no byte-order mark is valid UTF-8
        raise SEAError(f"{path} is not {encoding.removesuffix('-sig')} text. {_REMEDY}")
    return text.removeprefix("\ufeff")


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Lines that are not blank. `splitlines` would also break a caption at U+2028 or a form feed."""
    lines = (line.removeprefix("\ufeff").strip() for line in text.split("\n"))  # joined files keep marks
    return [(number, line) for number, line in enumerate(lines, 1) if line]
