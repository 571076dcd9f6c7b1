"""Shows a run's steps on standard error."""

import logging
import sys

from tqdm.auto import tqdm

logger = logging.getLogger(__name__)


class StepBar(tqdm):
    def __init__(self, stage: str, done: int, total: int, hidden: bool) -> None:
        refresh = 0.1 if sys.stderr.isatty() else 30  # a log file keeps every redraw
        super().__init__(
            desc=stage.upper(), initial=done, total=total, disable=hidden, mininterval=refresh, maxinterval=60
        )
        self.done = done

    def step(self) -> None:
        self.done += 1
        self.update()

    def show(self, values: dict[str, float]) -> None:
        text = ", ".join(f"{name} {value:.3g}" for name, value in values.items())
        if self.disable or len(values) > 1:
            logger.info(f"Step {self.done}: {text}")
        else:
            self.set_postfix_str(text, refresh=False)
