"""Carries several members' tensors as one, so that an ensemble has a lone model's interfaces."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def pack(parts: Sequence[Tensor]) -> Tensor:
    """Each (images, ...) -> (images, 1, all their numbers)"""
    return torch.cat([part.flatten(1) for part in parts], dim=1)[:, None]


def unpack(packed: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    parts = packed.flatten(1).split([math.prod(shape) for shape in shapes], dim=1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]
