"""Draws an explanation: the picture, and then a panel for each word."""

import math
import unicodedata

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from PIL import Image

from modeling_sea.inference.explain.drawing import DPI, draw_figure
from modeling_sea.inference.explain.explanation import Explanation

# In inches. A cell holds a word, its panel and its gain, from the top down.
_SIDE, _GAP, _ABOVE, _BELOW = 1.7, 0.12, 0.36, 0.34
_HEADER, _FOOTER = 0.5, 0.34
_MOST_COLUMNS, _FEWEST_COLUMNS = 7, 4
_QUIET, _TRACK, _BAR = "#586373", "#e3e7ec", "#0b6a8a"


def draw_explanation(explanation: Explanation) -> Image.Image:
    with draw_figure(explanation.captions[0].text) as drawing:
        _lay_out(drawing.figure, explanation)
        return drawing.picture()


def _lay_out(figure: Figure, explanation: Explanation) -> None:
    count = 1 + len(explanation.words)
    rows = math.ceil(count / _MOST_COLUMNS)
    columns = max(math.ceil(count / rows), _FEWEST_COLUMNS)
    cell_width, cell_height = _SIDE + _GAP, _ABOVE + _SIDE + _BELOW
    width, height = columns * cell_width + _GAP, _HEADER + rows * cell_height + _FOOTER
    figure.set_size_inches(width, height)
    caption = explanation.captions[0].text
    title = figure.text(0.5, 1 - 0.6 * _HEADER / height, caption, size=17, ha="center", va="center")
    key = _legend(explanation.gain_range)
    legend = figure.text(0.5, _FOOTER / 2 / height, key, size=10, color=_QUIET, ha="center", va="center")
    for text in (title, legend):
        _shrink_to_fit(text, width - 2 * _GAP)

    def panel(index: int) -> Axes:
        row, column = divmod(index, columns)
        left = _GAP + (columns - 1 - column if _reads_leftward(caption) else column) * cell_width
        bottom = height - _HEADER - (row + 1) * cell_height + _BELOW
        axes = figure.add_axes((left / width, bottom / height, _SIDE / width, _SIDE / height))
        axes.set_axis_off()
        return axes

    panel(0).imshow(explanation.view)
    for index, word in enumerate(explanation.words, 1):
        axes = panel(index)
        axes.imshow(highlight(explanation.view, word.attention))
        _shrink_to_fit(axes.text(0.5, 1.05, word.text, size=15, ha="center", transform=axes.transAxes), _SIDE)
        if explanation.gain_range:
            _draw_gain(axes, word.gain, *explanation.gain_range)


def _legend(gain_range: tuple[float, float] | None) -> str:
    bar = "   Bar: SEA's gain, from {:.3g} (one spot) to {:.3g} (everywhere)."
    return "Bright: where the decoder looked." + (bar.format(*gain_range) if gain_range else "")


def _draw_gain(axes: Axes, gain: float, low: float, high: float) -> None:
    place = axes.transAxes
    for share, colour in ((1, _TRACK), (np.clip((gain - low) / (high - low), 0, 1), _BAR)):
        axes.add_artist(Rectangle((0, -0.105), 0.68 * share, 0.05, fc=colour, transform=place, clip_on=False))
    axes.text(1, -0.085, f"×{gain:.2f}", size=10, ha="right", va="center", transform=place)


def highlight(view: Image.Image, attention: np.ndarray) -> np.ndarray:
    """Heat over a grey copy, since the photo's own colours would be read as attention."""
    smooth = np.asarray(Image.fromarray(attention).resize(view.size, Image.Resampling.BICUBIC))
    heat = (smooth / max(float(attention.max()), 1e-12)).clip(0, 1)
    grey = np.asarray(view.convert("L"))[..., None] / 255
    return 0.45 * grey + 0.55 * colormaps["inferno"](heat)[..., :3]


def _shrink_to_fit(text: Text, inches: float) -> None:
    if (needed := text.get_window_extent().width / DPI) > inches:
        text.set_fontsize(float(text.get_fontsize()) * inches / needed)


def _reads_leftward(text: str) -> bool:
    directions = (unicodedata.bidirectional(character) for character in text)
    return next((each for each in directions if each in ("L", "R", "AL")), "L") != "L"
