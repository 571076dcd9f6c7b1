"""A GRU decoder with a static context (Sutskever et al.) or additive attention (Bahdanau et al.)."""

import torch
from torch import Tensor, nn
from transformers import initialization as init

from .configuration_sea_caption import SEACaptionConfig
from .decoder_interface import AttentionRecord, Decoder, DecoderState
from .dropout import Dropout
from .linear import Linear
from .self_enhancement import Attended, gain_at, masked_softmax, weigh


class AdditiveAttention(nn.Module):
    """e_ti = vᵀ·tanh(W·s_{t-1} + U·h_i), a_t = softmax(e_t), and c_t = Σ a_ti·h_i times SEA's gain."""

    def __init__(self, config: SEACaptionConfig) -> None:
        super().__init__()
        self.gain = gain_at(config.sea_placement, "cross", config.sea_gain)
        self.suppression = config.sea_suppression
        self.query = nn.Linear(config.d_model, config.d_model, bias=False)  # W
        self.key = Linear(config.d_model, config.d_model, bias=False)  # U
        self.score = nn.Linear(config.d_model, 1, bias=False)  # v

    def forward(self, previous: Tensor, keys: Tensor, cells: Tensor, mask: Tensor | None) -> Attended:
        """From (images, captions, d_model) to (images, 1, captions, ...), as if it had one head."""
        scores = self.score((self.query(previous)[:, :, None] + keys[:, None]).tanh_())[:, None, :, :, 0]
        mask = None if mask is None else mask[:, None, None]
        return weigh(masked_softmax(scores, mask), cells[:, None], mask, self.gain, self.suppression)


class RecurrentDecoder(Decoder):
    def __init__(self, config: SEACaptionConfig) -> None:
        super().__init__(config)
        self.first_state = nn.Linear(config.d_model, config.d_model)
        self.attention = AdditiveAttention(config) if config.context == "attention" else None
        self.cell = nn.GRUCell(2 * config.d_model, config.d_model)
        self.readout = Linear(3 * config.d_model, config.d_model)
        self.dropout = Dropout(config.dropout)

    def draw_words(self) -> None:
        """Larger than Xavier's. The head reads a tanh, which must saturate to move small rows' logits."""
        for table in filter(None, (self.embedding, self.head)):
            init.normal_(table.weight, std=self.embedding.embedding_dim**-0.5)

    def start(
        self, encoded: Tensor, mask: Tensor | None = None, summary: Tensor | None = None
    ) -> DecoderState:
        """
        Args:
            mask: (images, cells), False where a source is padding.
            summary: (images, d_model), the static context. By default, the mean of the cells.
        """
        cells = encoded[:, -1]
        visible = cells.new_ones(cells.shape[:2]) if mask is None else mask.to(cells.dtype)
        shares = visible / visible.sum(1, keepdim=True)
        summary = (shares[..., None] * cells).sum(1) if summary is None else summary
        per_image = {"first": self.first_state(summary).tanh()}
        if self.attention is None:
            return DecoderState(per_image | {"summary": summary, "shares": shares})
        keys = self.attention.key(cells)
        per_image |= {"keys": keys, "cells": cells.to(keys.dtype)}
        return DecoderState(per_image if mask is None else per_image | {"mask": mask})

    def forward(
        self,
        tokens: Tensor,
        state: DecoderState,
        real_positions: Tensor | None = None,
        record: AttentionRecord | None = None,
    ) -> Tensor:
        images, captions, length = tokens.shape
        words = self.dropout(self.embed(tokens.flatten(0, 1)))
        if state.length:
            hidden = state.per_caption["hidden"]
        else:
            hidden = state.per_image["first"].repeat_interleave(captions, 0).to(words.dtype)

        steps, looks = [], []
        for word in words.unbind(1):
            looks.append(self._look(hidden.unflatten(0, (images, captions)), state.per_image))
            context = looks[-1].output.flatten(0, 2)
            hidden = self.cell(torch.cat([word, context], dim=-1), hidden)
            steps.append(torch.cat([hidden, context, word], dim=-1))
        state.per_caption["hidden"] = hidden
        state.length += length

        if record is not None:
            by_step = zip(*looks, strict=True)  # outputs, weights and gains
            record.image.append(Attended(*(torch.stack(each, 3).flatten(0, 2)[:, None] for each in by_step)))
        read = torch.stack(steps, 1).flatten(0, 1)
        read = read if real_positions is None else read.index_select(0, real_positions)
        return self.dropout(self.readout(read).tanh())

    def _look(self, previous: Tensor, source: dict[str, Tensor]) -> Attended:
        if self.attention is not None:
            return self.attention(previous, source["keys"], source["cells"], source.get("mask"))
        # A static context is reported as even attention, which is what the mean of a grid is.
        context, weights = (
            source[name][:, None, None].expand(-1, -1, previous.shape[1], -1)
            for name in ("summary", "shares")
        )
        return Attended(context, weights, torch.ones_like(weights[..., :1]))
