"""Plots a run's history."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from modeling_sea.data.atomic_files import staged

_PANELS = {
    "Training loss": {"loss": "loss"},
    "Mean reward": {"reward": "reward"},
    "Validation CIDEr": {"eval_student_cider": "student", "eval_teacher_cider": "teacher"},
    "Words per caption": {"length": "length"},
    "Warning signs (shares)": {
        "truncated": "truncated",
        "bad_endings": "bad endings",
        "same_reward": "same reward",
    },
}


def plot_curves(history: Sequence[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and with no pyplot there is no window

    logged = {name for entry in history for name in entry}
    panels = {title: lines for title, lines in _PANELS.items() if logged & lines.keys()}
    figure = Figure(figsize=(3.6 * len(panels), 3.2), layout="constrained")
    for axes, (title, lines) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for name, label in lines.items():
            if points := [(entry["epoch"], entry[name]) for entry in history if name in entry]:
                axes.plot(*zip(*points, strict=True), marker="." if len(points) < 40 else "", label=label)
        axes.set(title=title, xlabel="epoch")
        axes.grid(alpha=0.3)
        if len(lines) > 1:
            axes.legend()
    with staged(path) as partial:
        figure.savefig(partial, format="png", dpi=100)
