"""Sets up this process among the others, and divides a step's images between them."""

import logging
import os
from dataclasses import replace
from datetime import timedelta

import torch
from accelerate import PartialState

from modeling_sea.data.prefetch import usable_cores
from modeling_sea.inference.devices import has_bf16
from modeling_sea.model.errors import SEAError
from modeling_sea.training.settings import Settings

logger = logging.getLogger(__name__)


def join_processes(settings: Settings) -> tuple[PartialState, Settings]:
    """Returns the settings with the device, precision and batch size that will really be used."""
    # Unless told that it is on a CPU, Accelerate lets several CPU processes each train alone.
    asked_for_cpu = settings.use_cpu or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    use_cpu = asked_for_cpu or not torch.accelerator.is_available()
    state = PartialState(cpu=use_cpu, timeout=timedelta(seconds=settings.ddp_timeout))
    if state.num_processes != (launched := int(os.environ.get("WORLD_SIZE", 1))):
        raise SEAError(f"{launched} processes were launched, but they did not join. Use `accelerate launch`.")
    precision = _precision(settings.mixed_precision, state.device)
    if precision == "no":
        os.environ.pop("ACCELERATE_MIXED_PRECISION", None)  # or Trainer would follow the launcher
    workers = settings.dataloader_num_workers
    return state, replace(
        settings,
        use_cpu=use_cpu,
        mixed_precision=precision,
        batch_size=_global_batch(settings, state.num_processes),
        dataloader_num_workers=(0 if use_cpu else min(8, usable_cores())) if workers is None else workers,
    )


def _precision(asked: str, device: torch.device) -> str:
    launcher = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")  # "no" is also its default
    if asked == "auto":
        asked = launcher if launcher in ("bf16", "fp16") else "bf16" if has_bf16(device) else "no"
    if asked == "fp16" and device.type == "cpu":
        raise SEAError("fp16 needs a GPU. Use --mixed_precision bf16 or no.")
    return asked


def _global_batch(settings: Settings, processes: int) -> int:
    shares = processes * settings.gradient_accumulation_steps
    if settings.per_device_train_batch_size:
        return settings.per_device_train_batch_size * shares
    rounded = shares * max(1, int(settings.batch_size / shares + 0.5))
    if rounded != settings.batch_size:
        logger.warning(
            f"A batch of {settings.batch_size} images does not divide among {processes} processes × "
            f"{settings.gradient_accumulation_steps} accumulation steps, so it is rounded to {rounded}."
        )
    return rounded
