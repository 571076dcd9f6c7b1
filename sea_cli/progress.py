"""A progress bar on standard error, and lines that do not run into it."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from sea_cli.terminal import printable

Item = TypeVar("Item")


def with_progress(images: Iterable[Item], total: int) -> Iterable[Item]:
    from tqdm import tqdm

    interval = 0.1 if sys.stderr.isatty() else 10  # a log file keeps every redraw
    # Results come in bursts, so only the overall rate means anything.
    style = {"unit": " images", "leave": False, "smoothing": 0, "miniters": 1, "mininterval": interval}
    return tqdm(images, "Captioning", total, disable=total < 2, **style)


def print_result(*cells: object) -> None:
    from tqdm import tqdm

    line = "\t".join(map(printable, cells))
    if sys.stdout.isatty():
        tqdm.write(line)
    else:
        print(line, flush=True)


def print_note(line: str) -> None:
    from tqdm import tqdm

    tqdm.write(printable(line), sys.stderr)
