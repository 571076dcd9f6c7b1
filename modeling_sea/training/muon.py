"""Muon for the layers' matrices, inside the AdamW that moves every other weight.

`torch.optim.Muon` is an optimizer of its own, where the trainers take one, and it always computes in
bfloat16, which many CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
# Five rounds of this odd polynomial bring every singular value near 1 (Jordan et al., 2024).
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315


def orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), matrix, beta=_LINEAR)
    return matrix


class MuonAdamW(torch.optim.AdamW):
    """Groups that say `muon` take Muon's steps, scaled to the size of AdamW's so that one rate serves."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group.get("muon") else ():
                if weight.grad is not None:
                    self._move(weight, group["lr"], group["weight_decay"])
                    weight.grad = None  # so that AdamW passes it over
        return super().step(closure)

    def _move(self, weight: Tensor, rate: float, decay: float) -> None:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:  # AdamW expects a step in any state that it loads
            state |= {"step": torch.zeros(()), "exp_avg": torch.zeros_like(weight)}
        momentum = state["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM)
        direction = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM))
        weight.mul_(1 - rate * decay).sub_(direction, alpha=0.2 * rate * max(weight.shape) ** 0.5)
