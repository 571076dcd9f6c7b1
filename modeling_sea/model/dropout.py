"""Dropout that is also quick on a CPU, where torch's own takes a fifth of a training step."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu) or torch.compiler.is_compiling():
            return super().forward(input)
        # The generator is the slow part, so each of its 64-bit numbers decides four activations.
        numbers = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: input.numel()].view(input.shape)
        kept = draws >= int(self.p * _LEVELS) - _LEVELS // 2
        return input * kept.to(input.dtype).mul_(1 / (1 - self.p))
