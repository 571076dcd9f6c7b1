"""Generated pictures of shapes with their captions, to try training with nothing to download."""

import json
import random
from collections.abc import Iterable, Mapping
from pathlib import Path

from PIL import Image, ImageDraw

_COLOURS = {"red": "#d62728", "green": "#2ca02c", "blue": "#1f5fd4", "yellow": "#f5d000"}
_BACKGROUNDS = {"white": "#f4f4f4", "black": "#141414"}
_SHAPES = ("circle", "square", "triangle")
_SIZES = {"small": 0.2, "large": 0.38}  # radius, as a share of the side
_SENTENCES = (
    "a {size} {colour} {shape} on a {background} background",
    "a {background} picture with a {size} {colour} {shape}",
)


def write_shapes(folder: Path, counts: Mapping[str, int], side: int = 64, seed: int = 0) -> Path:
    """Draw `counts[split]` pictures for each split, and return the Karpathy file that lists them."""
    chance = random.Random(seed)
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for split, count in counts.items():
        for index in range(count):
            options: dict[str, Iterable[str]] = {
                "size": _SIZES,
                "colour": _COLOURS,
                "shape": _SHAPES,
                "background": _BACKGROUNDS,
            }
            words = {name: chance.choice(list(choices)) for name, choices in options.items()}
            name = f"{split}_{index:04}.png"
            _draw(words, side, chance).save(folder / name)
            sentences = [{"raw": sentence.format(**words)} for sentence in _SENTENCES]
            entries.append({"filename": name, "split": split, "sentences": sentences})
    annotations = folder / "shapes.json"
    annotations.write_text(json.dumps({"images": entries}), encoding="utf-8")
    return annotations


def _draw(words: Mapping[str, str], side: int, chance: random.Random) -> Image.Image:
    picture = Image.new("RGB", (side, side), _BACKGROUNDS[words["background"]])
    radius, colour = _SIZES[words["size"]] * side, _COLOURS[words["colour"]]
    centre = chance.uniform(radius, side - radius), chance.uniform(radius, side - radius)
    if words["shape"] == "circle":
        ImageDraw.Draw(picture).circle(centre, radius, fill=colour)
    else:
        corners = 4 if words["shape"] == "square" else 3
        ImageDraw.Draw(picture).regular_polygon((*centre, radius), corners, fill=colour)
    return picture
