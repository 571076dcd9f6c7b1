"""Times several pieces of work in turn, so that a slow spell of the machine falls on all of them."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tqdm.auto import trange

Sides = dict[str, Callable[[], object]]


def time_in_turn(
    sides: Mapping[str, Callable[[], object]], rounds: int, warm_up: bool = True
) -> dict[str, list[float]]:
    """Each side's seconds in each round. The order is reversed from round to round."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for work in sides.values() if warm_up else ():
        work()
    for index in trange(rounds, leave=False, disable=None):
        for name in list(sides)[:: -1 if index % 2 else 1]:
            start = time.perf_counter()
            sides[name]()
            seconds[name].append(time.perf_counter() - start)
    return seconds


class Row(NamedTuple):
    """With `at_least`, the ratio is how many times as fast we are; with `at_most`, how many times as slow.

    A row with neither is for information, and gives how many times as fast.
    """

    work: str
    beside: str
    ours: list[float]
    theirs: list[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratios(self) -> list[float]:
        pairs = zip(self.ours, self.theirs, strict=True)
        return [ours / theirs if self.at_most else theirs / ours for ours, theirs in pairs]

    @property
    def holds(self) -> bool:
        ratio = statistics.median(self.ratios)
        return ratio <= self.at_most if self.at_most else ratio >= (self.at_least or 0)

    def __str__(self) -> str:
        kind, sign, target = ("time", "≤", self.at_most) if self.at_most else ("speed", "≥", self.at_least)
        spread = f"{min(self.ratios):.3g} to {max(self.ratios):.3g}"
        ratio = f"{statistics.median(self.ratios):.3g}× the {kind} ({spread})"
        times = " / ".join(f"{statistics.median(each):.3g}" for each in (self.ours, self.theirs))
        verdict = (f"{sign} {target:g}", "yes" if self.holds else "NO") if target else ("none", "")
        return f"| {' | '.join((self.work, self.beside, times, ratio, *verdict))} |"


HEADER = "| Work | Beside | Seconds | Median ratio (range) | Target | Holds |\n|---|---|---|---|---|---|"
