"""The optimizer and its schedule."""

import math
from functools import partial

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from modeling_sea.training.muon import MuonAdamW
from modeling_sea.training.settings import Settings


def make_optimizer(
    model: nn.Module, settings: Settings, total_steps: int
) -> tuple[torch.optim.AdamW, LambdaLR]:
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    in_layers = [name for name, weight in weights.items() if ".layers." in name and weight.ndim == 2]
    by_muon = [weights.pop(name) for name in in_layers] if settings.optim == "muon" else []
    groups = [
        {
            "params": [each for each in weights.values() if each.ndim > 1],
            "weight_decay": settings.weight_decay,
        },
        {"params": [each for each in weights.values() if each.ndim <= 1], "weight_decay": 0.0},
    ]
    if by_muon:
        groups.append({"params": by_muon, "weight_decay": settings.weight_decay, "muon": True})
    optimizer = (MuonAdamW if by_muon else torch.optim.AdamW)(
        groups,
        lr=settings.learning_rate,
        betas=(settings.adam_beta1, settings.adam_beta2),
        eps=settings.adam_epsilon,
        fused=settings.mixed_precision != "fp16",  # fused, it would not tell which steps overflowed
    )
    warmup = math.ceil(settings.warmup_steps * (total_steps if settings.warmup_steps < 1 else 1))
    return optimizer, LambdaLR(
        optimizer, partial(rate_factor, settings.lr_scheduler_type, warmup, total_steps)
    )


def rate_factor(kind: str, warmup: int, total: int, done: int) -> float:
    """Steps count from 1, as in the paper. Transformers counts from 0, which gives the first a rate of 0."""
    step = done + 1
    if step <= warmup:
        return step / warmup
    if kind == "inverse_sqrt":
        return math.sqrt(warmup / step)
    elapsed = (done - warmup) / max(total - warmup, 1)
    return {"constant": 1.0, "linear": 1 - elapsed, "cosine": (1 + math.cos(math.pi * elapsed)) / 2}[kind]
