"""One self-contained page with a model's scores, and its best and worst captions."""

import base64
import io
import os
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from modeling_sea.evaluation.records import ScoreRecord
from modeling_sea.files.prefetch import map_ahead
from modeling_sea.metrics.scoring import metric_title
from modeling_sea.model.errors import SEAError
from modeling_sea.model.images import open_image

_PHOTOS_PER_SECTION = 40  # so that the page is a few megabytes for a split of any size
_THUMBNAIL = (400, 300)
_BARS = 20


def render_report(
    model_name: str, record: ScoreRecord, notes: Sequence[str], predictions: Sequence[dict[str, Any]]
) -> str:
    ranking = sorted(predictions, key=lambda each: -each["cider"])

    def card(rank: int) -> dict[str, Any]:
        image = ranking[rank]["image"]
        return ranking[rank] | {
            "rank": rank + 1,
            "name": os.path.basename(image),
            "thumbnail": _thumbnail(image),
        }

    sections = {
        title: list(map_ahead(card, ranks, _PHOTOS_PER_SECTION))
        for title, ranks in _choose_ranks(len(ranking)).items()
        if ranks
    }
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    cider = [each["cider"] for each in ranking]
    counts, edges = np.histogram(cider, _BARS, (0, max(*cider, 1)))
    return template.render(
        model=model_name,
        record=record,
        title=metric_title,
        notes=notes,
        distinct=len({each["caption"] for each in ranking}) / len(ranking),
        bars=list(zip(counts.tolist(), edges[:-1], edges[1:], strict=True)),
        sections=sections,
    )


def _choose_ranks(count: int) -> dict[str, list[int]]:
    """From each end inward, and then an even sample of the rest, as the ends alone would mislead."""
    best = min(_PHOTOS_PER_SECTION, -(-count // 3))
    worst = min(best, count - best)
    rest = range(best, count - worst)
    shown = min(_PHOTOS_PER_SECTION, len(rest))
    return {
        "Best": list(range(best)),
        "Worst": list(range(count - 1, count - 1 - worst, -1)),
        "In between": [rest[(2 * step + 1) * len(rest) // (2 * shown)] for step in range(shown)],
    }


def _thumbnail(image: str) -> str | None:
    try:
        picture = open_image(image)
    except SEAError:  # it was moved while the model worked
        return None
    picture.thumbnail(_THUMBNAIL)
    picture.info = {}  # Pillow would copy a JPEG's comment
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=72)
    return base64.b64encode(encoded.getvalue()).decode()
