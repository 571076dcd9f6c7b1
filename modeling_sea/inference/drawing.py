"""A Matplotlib figure on which users' text stays text."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib import style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from modeling_sea.inference.fonts import families_for

DPI = 130
_INK = "#1b2129"


class Drawing(FigureCanvasAgg):
    def picture(self) -> Image.Image:
        self.draw()
        return Image.fromarray(np.asarray(self.buffer_rgba())).convert("RGB")


@contextmanager
def draw_figure(text: str) -> Iterator[Drawing]:
    """With fonts for `text`, which is never read as TeX. The user's matplotlibrc has no say."""
    settings = {"font.family": families_for(frozenset(text)), "text.parse_math": False, "text.color": _INK}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `families_for` has said so, once
        yield Drawing(Figure(dpi=DPI))
