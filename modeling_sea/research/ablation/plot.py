"""A grid's CIDEr as a picture: each seed, the mean with its interval, and the published figure."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from PIL import Image

from modeling_sea.inference.explain.drawing import draw_figure
from modeling_sea.research.ablation.grid import Grid
from modeling_sea.research.ablation.results import Result, ciders, seed_noise

_OURS, _SEEDS, _PUBLISHED = "#0b6a8a", "#8a94a3", "#c2571a"


def plot_results(grid: Grid, results: Mapping[str, Sequence[Result]], split: str) -> Image.Image:
    names, noise = [variant.name for variant in grid.variants], seed_noise(results)
    with draw_figure(grid.title + "".join(names)) as drawing:
        figure = drawing.figure
        figure.set_size_inches(8, 1.6 + 0.42 * len(names))
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        legend: dict[str, Any] = {}
        for row, variant in enumerate(grid.variants):
            if found := ciders(results[variant.name]):
                margin = noise.margin(len(found)) if noise else None
                legend["Mean, 95% interval" if noise else "Mean"] = axes.errorbar(
                    fmean(found), row, xerr=margin, fmt="o", color=_OURS, capsize=4
                )
                legend["One seed"] = axes.scatter(found, [row + 0.22] * len(found), s=14, c=_SEEDS)
            if "cider" in variant.published:
                legend["Published"] = axes.scatter(variant.published["cider"], row, c=_PUBLISHED, marker="D")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel=f"CIDEr-D on the {split} split", ylim=(len(names) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="x", alpha=0.3)
        figure.suptitle(grid.title)
        if legend:
            figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
        return drawing.picture()
