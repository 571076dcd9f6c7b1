"""Runs either stage, from checking the settings to the last checkpoint."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from datasets import Dataset, DatasetDict
from safetensors.torch import load_file
from tqdm.contrib.logging import logging_redirect_tqdm
from transformers import set_seed

from modeling_sea.data.batches import ReferenceBatches
from modeling_sea.data.sentence_sources import SentenceSource
from modeling_sea.inference.loading import load_captioner, locate_model
from modeling_sea.inference.score_records import data_name
from modeling_sea.metrics.tokenization import choose_tokenizer
from modeling_sea.model.errors import SEAError
from modeling_sea.training.centres import centre_on_photos
from modeling_sea.training.folder_guards import claimed
from modeling_sea.training.networks import Networks, starting_networks
from modeling_sea.training.processes import join_processes
from modeling_sea.training.progress_bar import StepBar
from modeling_sea.training.rewards import Reward, load_reward
from modeling_sea.training.run import TEACHER_FILE, Run
from modeling_sea.training.run_folder import RunFolder
from modeling_sea.training.scst import SCSTTrainer
from modeling_sea.training.settings import Settings
from modeling_sea.training.teacher import twin
from modeling_sea.training.trackers import check_trackers
from modeling_sea.training.training_data import IN_MEMORY, TrainingData, prepare_inputs, read_training_data
from modeling_sea.training.unlearned_tokens import redraw_unlearned_tokens
from modeling_sea.training.unseen_photos import HeldOutSentences, MixedBatches, prepare_unseen_photos
from modeling_sea.training.validation import Validation
from modeling_sea.training.xe import train_xe

logger = logging.getLogger(__name__)


def train(
    settings: Settings, pairs: Dataset | DatasetDict | None = None, text: Sequence[SentenceSource] = ()
) -> Run:
    """Start the run that `settings` describe, or continue it. `pairs` and `text` are data in memory."""
    processes, settings = join_processes(settings)
    folder = RunFolder(Path(settings.output_dir))
    decisive = settings.decisive() | {"processes": processes.num_processes}
    folder.check(decisive)
    check_trackers(settings)
    if settings.model and not folder.checkpoints.latest():
        locate_model(settings.model)
    data = read_training_data(settings, pairs, text)
    choose_tokenizer(settings.tokenization, data.validation.captions)
    is_scst = settings.stage == "scst"
    reward = load_reward(settings.reward, data.documents(), settings.tokenization) if is_scst else None

    with claimed(folder.path) if processes.is_main_process else nullcontext():
        decisive = decisive | {"data": data.digest}
        folder.check(decisive)
        processes.wait_for_everyone()
        run = _set_up(settings, folder, data, decisive)
        _check_length(run)
        run.update_folder()
        try:
            if not run.finished:
                _fit(run, reward)
        except torch.OutOfMemoryError as error:
            raise SEAError(
                f"{processes.device} ran out of memory. Raise --gradient_accumulation_steps, which keeps the "
                "batch size, or if it was validating, lower --per_device_eval_batch_size."
            ) from error
    return run


def _set_up(settings: Settings, folder: RunFolder, data: TrainingData, decisive: dict[str, Any]) -> Run:
    set_seed(settings.seed)
    (checkpoint,) = broadcast_object_list([folder.checkpoints.latest()])  # machines' views may lag
    for damaged in folder.checkpoints.damaged():
        logger.warning(f"{damaged} is incomplete, so it is passed over.")
    if checkpoint:
        logger.info(f"Resuming from {checkpoint}.")
        networks = _resumed_networks(checkpoint, settings)
    else:
        networks = starting_networks(settings, data.captions, bool(data.text))
    for network in filter(None, (networks.student, networks.teacher)):
        network.to(PartialState().device)

    assert networks.student.tower is not None
    listed = {*data.train.images, *data.validation.images}
    data, views = prepare_inputs(data, networks.student.tower, networks.processor, settings)
    skipped = sorted(Path(image).name for image in listed - {*data.train.images, *data.validation.images})
    decisive = decisive | {"undecodable images": skipped or None}
    folder.check(decisive)
    PartialState().wait_for_everyone()
    centre_on_photos(networks, data.train.images, views[0])
    batches, held_out = ReferenceBatches(*data.train, views), views[0]
    if data.text:
        unseen = prepare_unseen_photos(data, views[0], networks, settings)
        batches = MixedBatches(data, views, unseen, settings)
        held_out = held_out if data.train.images else HeldOutSentences(unseen, data.validation.captions)
    name = data_name(settings.data) if settings.data else IN_MEMORY if data.train.images else "sentences"
    description = {
        "stage": settings.stage,
        "data": {
            "name": name,
            "images": len(batches.images),
            "sentences": sum(map(len, data.text)),
        },
        "settings": settings.as_dict(),
        "decisive": decisive,
    }
    validation = Validation(*data.validation, held_out, networks.processor, settings, name)
    return Run(settings, folder, description, networks, batches, validation, checkpoint)


def _check_length(run: Run) -> None:
    """A run ends with a validation, so it cannot be told to end at a step that it has passed."""
    step = run.progress.step
    validated = any(entry["step"] == step and "eval_cider" in entry for entry in run.progress.history)
    if step > run.total_steps or (step == run.total_steps and not validated):
        raise SEAError(
            f"{run.folder.path} has already taken {step} steps. To end it, give --max_steps {step + 1}."
        )


def _resumed_networks(checkpoint: Path, settings: Settings) -> Networks:
    student, processor = load_captioner(checkpoint)
    teacher = twin(student) if settings.teacher_decay else None
    if teacher:
        teacher.load_state_dict(load_file(checkpoint / TEACHER_FILE), strict=False)  # all but the tower
    return Networks(student, teacher, processor)


def _fit(run: Run, reward: Reward | None) -> None:
    settings = run.settings
    trained = sum(weight.numel() for weight in run.student.parameters() if weight.requires_grad)
    logger.info(
        f"Training {trained / 1e6:.1f}M parameters on {run.batches.describe()}, "
        f"{settings.batch_size} a step, for up to {run.total_steps:,} steps. "
        f"Processes: {run.processes.num_processes} ({run.processes.device.type})."
    )
    if settings.model and run.checkpoint is None:
        run.validate()
        run.update_folder()  # for SCST, the starting model is the one to beat
        captions = run.batches.all_captions()
        if reward is None and (
            count := redraw_unlearned_tokens([*run.networks.values()], run.processor, captions)
        ):
            logger.info(
                f"The captions use {count:,} tokens that the model never learned. Those start afresh."
            )
    hidden = settings.disable_tqdm or not run.processes.is_main_process
    with (
        run.interruption.watched(),
        logging_redirect_tqdm([logging.getLogger("modeling_sea")]),
        StepBar(settings.stage, run.progress.step, run.total_steps, hidden) as bar,
    ):
        if reward is None:
            train_xe(run, bar)
        else:
            SCSTTrainer(run, bar, reward).train()
