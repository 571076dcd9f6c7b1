"""Turns a dual encoder's embedding of a whole photo into cells that the decoder can attend to."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_sea_caption import SEACaptionConfig
from .linear import Linear


def centred(embeddings: Tensor, centre: Tensor) -> Tensor:
    """Unit vectors from `centre`. Photos and sentences lie in two cones, which differ most in their axes."""
    return F.normalize(embeddings.float() - centre.float(), dim=-1)


class EmbeddingCells(nn.Module):
    def __init__(self, config: SEACaptionConfig) -> None:
        super().__init__()
        self.count = config.embedding_cells
        # The mean embedding of each kind, which the first run to see that kind measures.
        self.photo_centre = nn.Buffer(torch.zeros(config.feature_size))
        self.sentence_centre = nn.Buffer(torch.zeros(config.feature_size))
        self.spread = Linear(config.feature_size, self.count * config.d_model)

    def forward(self, embeddings: Tensor) -> Tensor:
        """(images, feature_size) -> (images, count, d_model)"""
        scaled = centred(embeddings, self.photo_centre) * embeddings.shape[-1] ** 0.5
        return self.spread(scaled.to(self.spread.weight.dtype)).unflatten(-1, (self.count, -1))
