"""Training steps of the real trainers, at the paper's size, on made-up features and captions."""

import itertools
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.searching import BEAMS, CELLS, TOKENS
from modeling_sea import SEACaptionConfig, SEAForImageCaptioning, SEAProcessor
from modeling_sea.data.batches import ReferenceBatches
from modeling_sea.data.features import ImageInputs
from modeling_sea.data.vocabulary import clip_tokenizer
from modeling_sea.training.networks import Networks
from modeling_sea.training.rewards import CiderReward
from modeling_sea.training.run.folder import RunFolder
from modeling_sea.training.run.logs import StepBar
from modeling_sea.training.run.loop import Run
from modeling_sea.training.run.processes import join_processes
from modeling_sea.training.scst.trainer import SCSTTrainer
from modeling_sea.training.settings import resolve_settings
from modeling_sea.training.teacher import twin
from modeling_sea.training.xe import XETrainer

NO_TEACHER = {"teacher_decay": 0, "distillation_weight": 0, "keep": "student"}
_WORDS = ["a", "the", "man", "woman", "dog", "on", "in", "with", "of", "street", "red", "two", "sitting"]


class RandomFeatures:
    def __init__(self) -> None:
        self.grids = itertools.cycle(torch.randn(32, CELLS, SEACaptionConfig().feature_size).half())

    def load(self, images: Sequence[str]) -> dict[str, torch.Tensor]:
        return {"image_features": torch.stack([next(self.grids) for _ in images])}


def paper_model(**config: Any) -> tuple[SEAForImageCaptioning, SEAProcessor]:
    torch.manual_seed(0)
    model = SEAForImageCaptioning(SEACaptionConfig(**{"max_position_embeddings": TOKENS} | config))
    return model, SEAProcessor.from_config(model.config, clip_tokenizer())


def references(images: int) -> list[list[str]]:
    """Five an image, of 8 to 14 tokens with the end token."""
    chance = random.Random(0)
    return [
        [" ".join(chance.choices(_WORDS, k=chance.randint(7, TOKENS - 1))) for _ in range(5)]
        for _ in range(images)
    ]


def make_run(
    stage: str,
    captioner: tuple[SEAForImageCaptioning, SEAProcessor],
    images: list[str],
    inputs: ImageInputs,
    folder: Path,
    **flags: Any,
) -> Run:
    """A `paper` run that is never due to validate or save, and learns too slowly to change."""
    never = {"learning_rate": 1e-12, "max_steps": 10**9, "eval_steps": 10**9, "save_steps": 10**9}
    state, settings = join_processes(
        resolve_settings(stage, {"recipe": "paper", "model": "unused"} | never | flags)
    )
    model, processor = captioner
    model.to(state.device).train()
    networks = Networks(model, twin(model) if settings.teacher_decay else None, processor)
    batches = ReferenceBatches(images, references(len(images)), [inputs])
    return Run(settings, RunFolder(folder), {}, networks, batches, None, None)


def xe_step(run: Run, change: Callable[[dict], dict] = dict) -> Callable[[], None]:
    """What Trainer does at each step, loading included."""
    trainer = XETrainer(run, StepBar("xe", 0, 0, hidden=True))
    model = trainer.accelerator.prepare(run.student)

    def step() -> None:
        (batch,), tokens = trainer.get_batch_samples(None, 1, trainer.args.device)
        run.begin_step()
        trainer.training_step(model, change(batch), tokens)
        trainer.accelerator.clip_grad_norm_(model.parameters(), float("inf"))  # for its log
        run.optimizer.step()
        run.scheduler.step()
        model.zero_grad()
        run.end_step(skipped=False)

    return step


def one_image_per_caption(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The same captions as most code feeds them: each with a copy of its image, and padded."""
    tokens = batch["decoder_input_ids"]
    return {
        "image_features": batch["image_features"].repeat_interleave(tokens.shape[1], 0),
        "decoder_input_ids": tokens.flatten(0, 1),
        "labels": torch.full((tokens.numel(),), -100).index_copy(0, batch["real_positions"], batch["labels"]),
    }


def scst_step(run: Run) -> Callable[[], None]:
    """An untrained model never ends a caption, so every search runs to the length limit."""
    trainer = SCSTTrainer(run, StepBar("scst", 0, 0, hidden=True), CiderReward(run.batches.captions, "camel"))

    def step() -> None:
        trainer.step(next(trainer.steps))
        assert trainer.health._sums.pop()["truncated"] > 0.9 * run.settings.batch_size * BEAMS

    return step
