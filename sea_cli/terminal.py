"""Users' text, made safe to print."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spell out characters that would break the line, drive the terminal or fail to encode."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))
