"""CaMEL's mean teacher: a moving average of the student."""

import copy
from typing import Any

import torch
from torch import Tensor

from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning


def twin(model: SEAForImageCaptioning) -> SEAForImageCaptioning:
    """A copy that shares all of the tower that is frozen."""
    if (tower := model.tower) is None or not tower.tuned_names:
        return copy.deepcopy(model, memo={id(tower): tower})
    frozen = (weight for name, weight in tower.named_parameters() if name not in tower.tuned_names)
    return copy.deepcopy(model, memo={id(weight): weight for weight in frozen})


def trained_weights(model: SEAForImageCaptioning) -> dict[str, Tensor]:
    tuned = {f"tower.{name}" for name in (model.tower.tuned_names if model.tower else ())}
    weights = model.state_dict().items()
    return {name: tensor for name, tensor in weights if name in tuned or not name.startswith("tower.")}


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
