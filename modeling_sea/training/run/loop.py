"""What both stages share: when to validate, save and stop, and what is kept."""

import gc
import json
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor
from transformers import TrainerState

from modeling_sea.data.batches import Batch, BatchPlan, ReferenceBatches, Share, load_ahead
from modeling_sea.evaluation.records import ScoreRecord, holds_scores_of
from modeling_sea.model.weight_files import save_tensors
from modeling_sea.training.finetuning.guard import Guard
from modeling_sea.training.networks import TEACHER_FILE, UNMERGED_FILE, Networks
from modeling_sea.training.optimization import make_optimizer
from modeling_sea.training.run.folder import RunFolder
from modeling_sea.training.run.interruption import Interruption
from modeling_sea.training.run.logs import plot_curves
from modeling_sea.training.teacher import MeanTeacher, trained_weights
from modeling_sea.training.tower_tuning import merged
from modeling_sea.training.validation import Validation
from sea_runtime.errors import SEAError
from sea_runtime.files.atomic import write_json
from sea_runtime.metrics.scoring import metric_title
from sea_runtime.settings.training import Settings


@dataclass
class Progress:
    step: int = 0
    start: dict[str, Any] | None = None  # the validation of `model`, before any step
    best: dict[str, Any] | None = None  # {"step", "network", "cider", "record"}
    validations_since_best: int = 0
    before: dict[str, Any] | None = None  # the `Review` of a model that is about to be fine-tuned
    history: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, checkpoint: Path | None) -> "Progress":
        return cls(**json.loads((checkpoint / _PROGRESS_FILE).read_bytes())) if checkpoint else cls()


logger = logging.getLogger(__name__)

_PROGRESS_FILE = "progress.json"
# Between looks at what needs the device or the other processes to catch up. A launcher that passes on a
# signal kills what has not ended 5 s later.
_MOST_STEPS_APART, _MOST_SECONDS_APART = 10, 0.5


def seed_step(*entropy: int) -> None:
    """A step's randomness depends on the seed, the step and the process alone, so none is saved."""
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


class Run:
    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        description: dict[str, Any],
        networks: Networks,
        batches: ReferenceBatches,
        validation: Validation,
        checkpoint: Path | None,
        guard: Guard | None = None,
    ) -> None:
        self.settings, self.folder, self.description = settings, folder, description
        self.batches, self.validation, self.checkpoint, self.guard = batches, validation, checkpoint, guard
        self.student, self.processor = networks.student, networks.processor
        self.teacher = networks.teacher and MeanTeacher(
            networks.student, networks.teacher, settings.teacher_decay, settings.teacher_warmup
        )
        self.networks, self._networks = networks.by_role, networks
        self.processes = processes = PartialState()
        self.plan = BatchPlan(
            len(batches),
            settings.batch_size,
            settings.gradient_accumulation_steps,
            processes.num_processes,
            processes.process_index,
            settings.seed,
        )
        by_epochs = math.ceil(settings.num_train_epochs * self.plan.steps_per_epoch)
        self.total_steps = settings.max_steps or max(by_epochs, settings.min_steps or 0)
        # A run that was made longer validates no more often, so that its patience lasts as long.
        self._epochs_apart = 1 if settings.max_steps else math.ceil(self.total_steps / by_epochs)
        self.optimizer, self.scheduler = make_optimizer(self.student, settings, self.total_steps)
        self.progress = Progress.read(checkpoint)
        self.interruption = Interruption()
        self.stopping = False  # all processes have agreed to
        self._agreed_at, self._next_agreement = (self.progress.step, time.monotonic()), 0
        self._bad_losses = torch.zeros((), device=processes.device)

    @property
    def metric_title(self) -> str:
        return metric_title(self.settings.metric_for_best_model).removesuffix("-D")

    @property
    def out_of_patience(self) -> bool:
        return self.progress.validations_since_best >= self.settings.patience

    @property
    def finished(self) -> bool:
        return (self.progress.step >= self.total_steps and not self.owes_validation) or self.out_of_patience

    @property
    def should_stop(self) -> bool:
        return self.finished or self.stopping

    @property
    def validation_due(self) -> bool:
        every = self.settings.eval_steps or (
            self._epochs_apart * self.plan.steps_per_epoch if self.validation.chooses else self.total_steps
        )
        return self.progress.step % every == 0 or self.progress.step == self.total_steps

    @property
    def owes_validation(self) -> bool:
        """It does after a signal, which leaves no time for one, and before the first step from a model."""
        step, history = self.progress.step, self.progress.history
        validated = bool(history) and history[-1]["step"] == step and "eval_cider" in history[-1]
        return self.validation_due and not validated and bool(step or self.settings.model)

    @property
    def checkpoint_due(self) -> bool:
        return self.validation_due or self.progress.step % self.settings.save_steps == 0 or self.stopping

    def stream(self, load: Callable[[Share], Batch]) -> Iterator[Batch]:
        """This process's batches from the present step on."""
        ahead = self.settings.dataloader_num_workers or 0
        return load_ahead(load, self.plan.shares(self.progress.step), ahead, self.processes.device)

    def begin_step(self) -> None:
        seed_step(self.settings.seed, self.progress.step, self.processes.process_index)

    def watch(self, loss: Tensor) -> None:
        self._bad_losses += ~loss.detach().isfinite()

    def end_step(self, skipped: bool) -> None:
        """`skipped` is for the steps that float16's loss scaling throws away."""
        if self.teacher and not skipped:
            self.teacher.update(self.progress.step)
        self.progress.step += 1
        costs_nothing = self.processes.num_processes == 1 and self.processes.device.type == "cpu"
        is_own_signal = self.processes.num_processes == 1 and self.interruption.signal
        if (
            costs_nothing
            or is_own_signal
            or self.checkpoint_due
            or self.progress.step >= self._next_agreement
        ):
            self._agree()

    def _agree(self) -> None:
        if self.checkpoint_due or self.interruption.signal:  # a finite loss can still have had a NaN gradient
            weights = [each for each in trained_weights(self.student).values() if each.is_floating_point()]
            self.watch(torch.nn.utils.get_total_norm(weights))
        (last_step, last_time), step, now = self._agreed_at, self.progress.step, time.monotonic()
        own = self._bad_losses.new_tensor(
            [self.interruption.signal, (now - last_time) / max(step - last_step, 1)]
        )
        bad_losses, signals, seconds = reduce(torch.cat([self._bad_losses[None], own]), "mean").tolist()
        self._agreed_at = step, now
        self._next_agreement = step + int(min(_MOST_STEPS_APART, _MOST_SECONDS_APART / max(seconds, 1e-6)))
        if bad_losses:
            last = self.folder.checkpoints.latest()
            raise SEAError(
                f"The loss stopped being finite by step {self.progress.step}, so training stopped. "
                + (f"{last} is intact." if last else "No checkpoint had been saved.")
                + "\nTry a lower `learning_rate` or `max_grad_norm=1`, in a new `output_dir`."
            )
        if signals:
            self._stop()

    def _stop(self) -> None:
        self.stopping = True
        self.interruption.signal = self.interruption.signal or signal.SIGTERM  # another process had it

    def log(self, values: dict[str, float]) -> None:
        step = self.progress.step
        self.progress.history.append({**values, "step": step, "epoch": step / self.plan.steps_per_epoch})

    def validate(self) -> dict[str, float]:
        """Score both networks, note whether either is the best so far, and return what to log.

        A signal cuts it short, with nothing to log. The run then validates when it is resumed.
        """
        progress, keep = self.progress, self.settings.keep
        try:
            records = {
                role: self.validation.score(network, lambda: bool(self.interruption.signal))
                for role, network in self._networks.as_saved.items()
            }
        except InterruptedError:
            self._stop()
            return {}
        metric = self.settings.metric_for_best_model
        scores = {role: record.metrics[metric] for role, record in records.items()}
        chooses = self.validation.chooses
        role = keep if keep != "best" else max(scores, key=scores.__getitem__) if chooses else "student"
        cider = records[role].metrics["cider"]
        found = {"step": progress.step, "network": role, "cider": cider, "record": asdict(records[role])}

        is_xe = self.settings.stage == "xe"
        best = progress.best["record"]["metrics"][metric] if progress.best and chooses else -math.inf
        if progress.step == 0:
            progress.start = found | {"loaded": self._networks.loaded}
        # In XE a tie goes to the later weights, since a score can be 0 for a while. SCST must beat its start.
        improved = (progress.step > 0 and scores[role] >= best) if is_xe else scores[role] > best
        if improved:
            progress.best, progress.validations_since_best = found, 0
        elif progress.step:
            progress.validations_since_best += 1

        listed = ", ".join(f"{name} {score:.1f}" for name, score in scores.items())
        when = (
            f"Epoch {progress.step / self.plan.steps_per_epoch:.3g}" if progress.step else "Before training"
        )
        is_best = bool(improved and progress.step and chooses)
        logger.info(
            f"{when}: {self.validation.subject.split} {self.metric_title} {listed}" + " (best)" * is_best
        )
        values = {"eval_cider": cider, f"eval_{metric}": scores[role]}
        for name, record in records.items():
            shown = record.metrics | {"bad_endings": record.bad_endings}
            values |= {
                f"eval_{name}_{metric}": shown[metric] for metric in ("cider", "bleu_4", "bad_endings")
            }
        self.log(values)
        return values

    def save(self, scaler: torch.amp.GradScaler | None, trainer_state: TrainerState | None = None) -> None:
        """The checkpoint comes before the best model, which resuming can then write again if need be."""
        if self.processes.is_main_process:
            with self.folder.checkpoints.new(self.progress.step, self.settings.save_total_limit) as folder:
                merged(self.student).save_pretrained(folder, store_tower=False, processor=self.processor)
                if (
                    self.settings.tower_lora_rank and self.student.tower
                ):  # merging rounds, so it cannot be undone
                    save_tensors(self.student.tower.state_dict(), folder / UNMERGED_FILE)
                if self.teacher:
                    save_tensors(trained_weights(self.teacher.model), folder / TEACHER_FILE)
                if self.guard:
                    self.guard.save(folder)
                torch.save(self.optimizer.state_dict(), folder / "optimizer.pt")
                torch.save(self.scheduler.state_dict(), folder / "scheduler.pt")
                write_json(folder / _PROGRESS_FILE, asdict(self.progress))
                if scaler is not None:
                    torch.save(scaler.state_dict(), folder / "scaler.pt")
                if trainer_state is not None:
                    trainer_state.save_to_json(folder / "trainer_state.json")
        self.update_folder()

    def update_folder(self) -> None:
        """Bring the best model, the run's record and its plot up to this step."""
        if self.processes.is_main_process:
            best = self.progress.best
            if (
                best
                and best["step"] == self.progress.step
                and not holds_scores_of(self.folder.path, best["record"]["weights"])
            ):
                record = ScoreRecord(**best["record"])
                self.folder.promote(
                    self._networks.as_saved,
                    best["network"],
                    self.processor,
                    record,
                    self.settings.store_tower,
                )
            self.folder.write(self.description | {"finished": self.finished} | asdict(self.progress))
            if best and self.validation_due and not self.stopping:
                plot_curves(self.progress.history, self.folder.path / "curves.png")
                gc.collect()  # a figure is megabytes held in cycles, which would pile up epoch by epoch
        self.processes.wait_for_everyone()
