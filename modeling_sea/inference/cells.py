"""Any text as a CSV cell that is one line of UTF-8 and never a formula, and back again."""

import re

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
