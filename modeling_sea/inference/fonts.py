"""Finds fonts for a text in any script. Matplotlib's own covers little beyond Europe's."""

import functools
import logging

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

logger = logging.getLogger(__name__)

_BUNDLED = "DejaVu Sans"


@functools.lru_cache
def families_for(characters: frozenset[str]) -> list[str]:
    """Matplotlib takes each character from the first of these that has it."""
    families = [_BUNDLED]
    missing = _missing(FT2Font(font_manager.findfont(_BUNDLED)), {c for c in characters if c.isprintable()})
    # The files, since matplotlib's cached list lacks the fonts installed after its first run.
    for path in sorted(font_manager.findSystemFonts(), key=_plainest_first) if missing else ():
        try:
            font = FT2Font(path)
            if (left := _missing(font, missing)) != missing:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing = left
        except (OSError, RuntimeError):  # a damaged font, or one of bitmaps
            continue
        if not missing:
            break
    if missing:
        logger.warning(
            f"No installed font has {''.join(sorted(missing))[:10]}, so the picture shows boxes. "
            "Install a Noto font for that script."
        )
    return families


def _missing(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}


def _plainest_first(path: str) -> tuple[bool, ...]:
    name = path.lower()
    return "lastresort" in name, "bold" in name or "italic" in name, "sans" not in name, "regular" not in name
