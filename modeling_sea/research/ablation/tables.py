"""A grid's results as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from modeling_sea.hub.card import METRIC_TITLES, as_text
from modeling_sea.research.ablation.grid import Grid
from modeling_sea.research.ablation.results import Result, SeedNoise, ciders, interval_over_images, seed_noise

Results = Mapping[str, Sequence[Result]]

_NONE = "–"
_ALWAYS_SHOWN = ("bleu_1", "bleu_4", "rouge_l", "cider")


def render_tables(grid: Grid, results: Results, split: str) -> str:
    noise = seed_noise(results)
    parts = [
        f"# {as_text(grid.title)}",
        f"Scores on the {as_text(split)} split: means over seeds, of the network that validation chose.",
        _table(_scores(grid, results, noise)),
        _noise_note(noise),
        _table(_differences(grid, results, noise)),
        _table(_networks_and_gains(results)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(rows: Iterator[list[str]]) -> str:
    header, *body = rows
    lines = [header, ["---"] * len(header), *body]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if body else ""


def _scores(grid: Grid, results: Results, noise: SeedNoise | None) -> Iterator[list[str]]:
    known = {name for each in results.values() for result in each for name in result.scores}
    shown = [name for name in METRIC_TITLES if name in _ALWAYS_SHOWN or name in known & {"meteor", "spice"}]
    published = any(variant.published for variant in grid.variants)
    titles = [METRIC_TITLES[name] + " (published)" * published for name in shown]
    yield ["Variant", *titles, "95% interval", "CIDEr-D of each seed"]
    for variant in grid.variants:
        own, cells = results[variant.name], []
        for name in shown:
            theirs = f" ({variant.published.get(name, _NONE)})" * published  # type: ignore[call-overload]
            cells.append(_mean([each.scores.get(name) for each in own]) + theirs)
        interval = _around(fmean(ciders(own)), noise.margin(len(own))) if own and noise else _NONE
        seeds = ", ".join(f"{cider:.1f}" for cider in ciders(own)) or "not run"
        yield [as_text(variant.name), *cells, interval, seeds]


def _noise_note(noise: SeedNoise | None) -> str:
    if noise is None:
        return "With one seed for each variant, the spread across seeds is unknown."
    return (
        f"CIDEr-D's standard deviation across seeds is {noise.deviation:.2f}, pooled over the variants "
        f"({noise.freedom} degrees of freedom)."
    )


def _differences(grid: Grid, results: Results, noise: SeedNoise | None) -> Iterator[list[str]]:
    yield [
        *("Variant", "Against", "CIDEr-D difference", "95% over seeds", "95% over images"),
        "Detectable at 80% power",
    ]
    for variant in grid.variants:
        baseline = grid.variant(variant.baseline)
        own, other = results[variant.name], results[baseline.name]
        if variant is baseline or not (own and other):
            continue
        difference, seeds = fmean(ciders(own)) - fmean(ciders(other)), (len(own), len(other))
        over_images = interval_over_images(own, other)
        pair = [each.published["cider"] for each in (variant, baseline) if "cider" in each.published]
        yield [
            as_text(variant.name),
            as_text(baseline.name),
            f"{difference:+.1f}" + (f" (published {pair[0] - pair[1]:+.1f})" if len(pair) == 2 else ""),
            _around(difference, noise.margin(*seeds), "+") if noise else _NONE,
            "{:+.1f} to {:+.1f}".format(*over_images) if over_images else _NONE,
            f"{noise.detectable(*seeds):.1f}" if noise else _NONE,
        ]


def _networks_and_gains(results: Results) -> Iterator[list[str]]:
    yield [
        *("Variant", "Student's CIDEr-D", "Teacher's CIDEr-D"),
        *("Mean gain", "Its middle 90%", "Its deviation", "Within a head"),
    ]
    for name, own in results.items():
        if own:
            roles = (
                _mean([r.metrics.get(role, {}).get("cider") for r in own]) for role in ("student", "teacher")
            )
            mean, low, high, *deviations = (
                _mean([result.gain.get(key) for result in own], digits=2)
                for key in ("mean", "low", "high", "sd", "sd_within_head")
            )
            yield [as_text(name), *roles, mean, f"{low} to {high}" if own[0].gain else _NONE, *deviations]


def _mean(values: Sequence[float | None], digits: int = 1) -> str:
    known = [value for value in values if value is not None]
    return f"{fmean(known):.{digits}f}" if known and len(known) == len(values) else _NONE


def _around(centre: float, margin: float, sign: str = "") -> str:
    return f"{centre - margin:{sign}.1f} to {centre + margin:{sign}.1f}"
