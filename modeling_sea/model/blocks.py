"""The two blocks that every layer is made of. Both are post-norm: LayerNorm(x + dropout(f(x)))."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_sea_caption import SEACaptionConfig
from .dropout import Dropout
from .linear import Linear
from .self_enhancement import Attended, attend, gain_at


class Attention(nn.Module):
    """Multi-head attention (Eq. 1 and 6), self-enhanced if the config names its `placement`.

    It comes in steps, since each use arranges its queries and keys differently in between.
    """

    def __init__(self, config: SEACaptionConfig, placement: str) -> None:
        super().__init__()
        self.heads = config.num_attention_heads
        self.gain = gain_at(config.sea_placement, placement, config.sea_gain)
        self.suppression = config.sea_suppression
        width = self.heads * config.head_size
        self.query = Linear(config.d_model, width)
        self.key = Linear(config.d_model, width)
        self.value = Linear(config.d_model, width)
        self.output = Linear(width, config.d_model)
        self.dropout = Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.d_model, config.layer_norm_eps)

    def split_heads(self, projected: Tensor) -> Tensor:
        """(..., length, heads × size) -> (..., heads, length, size)"""
        return projected.unflatten(-1, (self.heads, -1)).transpose(-2, -3)

    def merge_heads(self, attended: Tensor) -> Tensor:
        return attended.transpose(-2, -3).flatten(-2)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None = None,
        record: list[Attended] | None = None,
    ) -> Tensor:
        """Attend, on (batch, heads, length, size). Weights and gains are appended to `record`."""
        # For captions' short rows, a CPU's fused kernel is slower in bfloat16 than forming the weights.
        fused_is_slow = query.is_cpu and query.dtype == torch.bfloat16
        if self.gain is None and record is None and not fused_is_slow:
            return F.scaled_dot_product_attention(query, key, value, mask)
        attended = attend(query, key, value, mask, self.gain, self.suppression)
        if record is not None:
            record.append(attended)
        return attended.output

    def add_and_norm(self, hidden: Tensor, attended: Tensor) -> Tensor:
        return self.norm(hidden + self.dropout(self.output(attended)))


class FeedForward(nn.Module):
    def __init__(self, config: SEACaptionConfig) -> None:
        super().__init__()
        self.expand = Linear(config.d_model, config.ffn_dim)
        self.contract = Linear(config.ffn_dim, config.d_model)
        self.dropout = Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.d_model, config.layer_norm_eps)

    def forward(self, hidden: Tensor) -> Tensor:
        expanded = self.dropout(F.relu(self.expand(hidden), inplace=not hidden.requires_grad))
        return self.norm(hidden + self.dropout(self.contract(expanded)))
