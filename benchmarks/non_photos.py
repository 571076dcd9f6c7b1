"""Pictures that are unlike any photo: blanks, noise, screenshots, charts, diagrams and pages of text."""

import io
import random
import string

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

SIZE = 640, 480


def _colour(draw: random.Random, low: int = 0) -> tuple[int, ...]:
    return tuple(draw.randint(low, 255) for _ in range(3))


def _words(draw: random.Random, count: int) -> str:
    return " ".join("".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 8))) for _ in range(count))


def blank(draw: random.Random) -> Image.Image:
    return Image.new("RGB", SIZE, draw.choice(["white", "black", "grey", _colour(draw), _colour(draw)]))


def noise(draw: random.Random) -> Image.Image:
    side = draw.choice([16, 64, 256, 640])
    pixels = np.random.default_rng(draw.getrandbits(32)).integers(256, size=(side, side, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(SIZE).convert(draw.choice(["L", "RGB"]))


def page(draw: random.Random) -> Image.Image:
    pen, size = ImageDraw.Draw(picture := Image.new("RGB", SIZE, _colour(draw, 235))), draw.randint(12, 30)
    for top in range(30, SIZE[1] - 40, size * 3 // 2):
        pen.text((30, top), _words(draw, 170 // size), "black", font_size=size)
    return picture


def screenshot(draw: random.Random) -> Image.Image:
    back, ink = draw.choice([("white", "black"), ("#202428", "white")])
    pen = ImageDraw.Draw(picture := Image.new("RGB", SIZE, back))
    pen.rectangle((0, 0, SIZE[0], 36), _colour(draw))
    pen.rectangle((0, 36, 130, SIZE[1]), "#888c92")
    for top in range(50, SIZE[1], draw.randint(30, 60)):
        pen.text((12, top), _words(draw, 2), ink, font_size=13)
        pen.text((150, top), _words(draw, 7), ink, font_size=14)
        pen.rounded_rectangle((540, top, 620, top + 22), 5, _colour(draw))
    return picture


def diagram(draw: random.Random) -> Image.Image:
    pen = ImageDraw.Draw(picture := Image.new("RGB", SIZE, "white"))
    places = [(draw.randint(70, 570), draw.randint(40, 440)) for _ in range(draw.randint(3, 7))]
    pen.line(places, "black", 2)
    for x, y in places:
        draw.choice([pen.rectangle, pen.ellipse])(
            (x - 55, y - 22, x + 55, y + 22), _colour(draw, 150), "black"
        )
        pen.text((x, y), _words(draw, 1), "black", anchor="mm", font_size=15)
    return picture


def chart(draw: random.Random) -> Image.Image:
    axes, values = Figure().subplots(), [draw.random() for _ in range(draw.randint(4, 15))]
    draw.choice([axes.bar, axes.plot, axes.scatter])(range(len(values)), values)
    axes.set_title(_words(draw, 3))
    axes.figure.savefig(content := io.BytesIO())
    return Image.open(content)


KINDS = blank, noise, page, screenshot, diagram, chart


def non_photos(each: int, seed: int) -> list[tuple[str, Image.Image]]:
    draw = random.Random(seed)
    return [(kind.__name__, kind(draw)) for kind in KINDS for _ in range(each)]
