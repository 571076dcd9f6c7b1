"""CaMEL's mean teacher: a moving average of the student."""

import copy
from typing import Any

import torch
from torch import Tensor

from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning


def twin(model: SEAForImageCaptioning) -> SEAForImageCaptioning:
    """A copy that shares the frozen tower."""
    return copy.deepcopy(model, memo={id(model.tower): model.tower})


def trained_weights(model: SEAForImageCaptioning) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("tower.")}


class MeanTeacher:
    def __init__(
        self, student: SEAForImageCaptioning, model: SEAForImageCaptioning, decay: float, warmup: bool
    ) -> None:
        self.model = model.requires_grad_(False).eval()
        self.decay, self.warmup = decay, warmup
        own = dict(model.named_parameters())
        followed = {name: weight for name, weight in student.named_parameters() if weight.requires_grad}
        self._student_weights: list[Tensor] = list(followed.values())
        self._weights = [own[name] for name in followed]

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Eq. 14: teacher = β·teacher + (1 − β)·student, after `step` earlier updates."""
        # At β = 0.999, the teacher of a short run would still be mostly its initial weights.
        decay = min(self.decay, (1 + step) / (10 + step)) if self.warmup else self.decay
        torch._foreach_lerp_(self._weights, self._student_weights, 1 - decay)

    @torch.no_grad()
    def logits(self, **inputs: Any) -> Tensor:
        return self.model(**inputs).logits
