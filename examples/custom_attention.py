"""Try a gain function of your own. It runs any `sea` command, with that gain known by name.

python examples/custom_attention.py train xe --sea_gain entropy --data DATA --output_dir runs/entropy
python examples/custom_attention.py evaluate --model runs/entropy --data DATA

The model's config names the gain, so plain `sea` refuses that model. In Python, register it before loading.
"""

import math

import torch
from torch import Tensor

import modeling_sea
from sea_cli.main import main


def entropy_gain(weights: Tensor, mask: Tensor | None) -> Tensor:
    """SEA's range, 2 to e + 1, but set by all of a query's weights and not only by the two extremes."""
    # `weights` is (..., queries, keys), and 0 wherever `mask` hides a key.
    keys = torch.full_like(weights[..., :1], weights.shape[-1]) if mask is None else mask.sum(-1, True)
    entropy = -(weights * weights.clamp(min=1e-12).log()).sum(-1, keepdim=True)
    evenness = entropy / keys.clamp(min=2).log()
    return 2 + (math.e - 1) * evenness


modeling_sea.register_gain("entropy", entropy_gain)

if __name__ == "__main__":
    raise SystemExit(main())
