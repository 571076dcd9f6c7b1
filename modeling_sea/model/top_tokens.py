"""Finds the likeliest tokens of a large vocabulary, reading as few bytes as it can."""

import math

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_BLOCK = 64  # tokens that share a maximum
_LOG2_E = math.log2(math.e)
_FEWEST_WEIGHTS = 8_000_000  # a smaller head stays in the processor's cache
_SPARE = 16  # tokens that are scored exactly, beyond those that are wanted
_ZERO = 128  # of an unsigned byte

_rough_heads = WeakTensorKeyDictionary()


def top_log_probabilities(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The values and indices of `logits.log_softmax(-1).topk(k)`. Overwrites `logits`."""
    values, tokens, total = _top_and_total(logits, k)
    return values - values[..., :1] - total, tokens


def _top_and_total(logits: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The k best logits, their tokens, and the log-sum-exp of all less the best."""
    size = logits.shape[-1]
    whole = size - size % _BLOCK
    if whole < 4 * k * _BLOCK:
        values, tokens = logits.topk(k)
    else:
        # topk is many times slower than amax, and the k best lie in the k blocks with the best maxima.
        blocks = logits[..., :whole].unflatten(-1, (-1, _BLOCK)).amax(-1).topk(k).indices
        members = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK, device=logits.device)).flatten(-2)
        rest = torch.arange(whole, size, device=logits.device).expand(*members.shape[:-1], -1)
        candidates = torch.cat([members, rest], dim=-1)
        values, best = logits.gather(-1, candidates).topk(k)
        tokens = candidates.gather(-1, best)
    # exp(logits − largest), by way of exp2, which takes under half the time on a CPU.
    shares = torch.add(-values[..., :1] * _LOG2_E, logits, alpha=_LOG2_E, out=logits).exp2_()
    return values, tokens, shares.sum(-1, keepdim=True).log()


def suits_rough_head(weight: Tensor) -> bool:
    """Without VNNI, torch multiplies integers far more slowly than floats."""
    is_plain = type(weight) is torch.nn.Parameter and weight.is_cpu and weight.dtype == torch.float32
    has_kernel = torch.cpu.get_capabilities().get("avx512_vnni") and torch.backends.mkldnn.enabled
    return bool(is_plain and has_kernel and weight.numel() >= _FEWEST_WEIGHTS)


class RoughHead:
    """Ranks from a quarter of the bytes: roughly in int8, and then the best tokens exactly."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach()
        # Packing is slow, so it is kept. A product shows a change, even one through `weight.data`.
        probe = self.weight.mv(
            torch.linspace(1, 2, weight.shape[1], dtype=weight.dtype, device=weight.device)
        )
        if weight not in _rough_heads or not torch.equal(_rough_heads[weight][0], probe):
            steps = torch.maximum(self.weight.amax(-1), -self.weight.amin(-1)).clamp(min=1e-12) / 127
            rounded = (self.weight / steps[:, None]).round_().to(torch.int8)
            zeros = torch.zeros(len(steps), dtype=torch.long, device=weight.device)
            _rough_heads[weight] = probe, torch.ops.onednn.qlinear_prepack(rounded, None), steps, zeros
        _, *self.packed = _rough_heads[weight]

    def top(self, hidden: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The k best log-probabilities for each row, and their tokens. No row depends on another."""
        levels = (hidden * (127 / hidden.abs().amax(-1, keepdim=True).clamp(min=1e-12))).round_()
        # The scale at which rounding errs at right angles to the row, and so favours no likely token.
        steps = torch.linalg.vecdot(hidden, hidden) / torch.linalg.vecdot(levels, hidden).clamp(min=1e-12)
        inputs = (levels + _ZERO).to(torch.uint8), 1.0, _ZERO
        as_floats: tuple = None, 1.0, 0, torch.float32, "none", [], ""  # no bias, scale or activation
        products = torch.ops.onednn.qlinear_pointwise(*inputs, *self.packed, *as_floats)
        count = min(k + _SPARE, len(self.weight))
        rough, tokens, total = _top_and_total(products.mul_(steps[:, None]), count)
        exact = (torch.embedding(self.weight, tokens) @ hidden[..., None])[..., 0]

        whole = rough[:, :1] + total
        others = whole + (1 - (rough - whole).exp().sum(-1, keepdim=True)).clamp(min=0).log()
        values, best = exact.topk(k)
        return values - torch.cat([exact, others], 1).logsumexp(-1, keepdim=True), tokens.gather(1, best)
