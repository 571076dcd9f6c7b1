"""What a finished run gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from modeling_sea.training.run.loop import Run


@dataclass(frozen=True, repr=False)
class TrainingResult:
    """Scores are on the validation split, ×100."""

    folder: Path  # which is the best model
    best_score: float
    best_step: int
    best_epoch: float
    best_network: str  # student or teacher
    score_before: float | None  # of the model that was continued
    stopped_early: str | None  # why, if it did
    history: list[dict[str, Any]]  # each entry has a `step`, an `epoch` and what was logged then
    url: str | None = None  # where it was published
    metric: str = "CIDEr"

    @classmethod
    def of(cls, run: Run, url: str | None) -> Self:
        best, start, step = run.progress.best, run.progress.start, run.progress.step
        assert best
        metric = run.settings.metric_for_best_model
        stopped_early = (
            f"It stopped at step {step:,} of {run.total_steps:,}, as `patience={run.settings.patience}` "
            "validations in a row found no better model."
        )
        return cls(
            folder=run.folder.path,
            best_score=best["record"]["metrics"][metric],
            best_step=best["step"],
            best_epoch=best["step"] / run.plan.steps_per_epoch,
            best_network=best["network"],
            score_before=start and start["record"]["metrics"][metric],  # type: ignore[arg-type]
            stopped_early=stopped_early if step < run.total_steps else None,
            history=run.progress.history,
            url=url,
            metric=run.metric_title,
        )

    def __repr__(self) -> str:
        before = "" if self.score_before is None else f"{self.score_before:.1f} before training, and "
        which = f"the {self.best_network}, at epoch {self.best_epoch:.3g}"
        lines = [
            f"Validation {self.metric}: {before}{self.best_score:.1f} at best ({which}).",
            f"That model is in {self.folder}.",
        ]
        if not self.best_step:
            lines = [
                f"No epoch beat validation {self.metric} {self.best_score:.1f}, "
                f"so {self.folder} holds the starting model."
            ]
        if (self.score_before or 0) > self.best_score:
            lines.append("It scores below its starting model. Try more images, or a lower `learning_rate`.")
        return "\n".join(
            filter(None, [self.stopped_early, *lines, self.url and f"It is published at {self.url}"])
        )
