"""A linear layer that is also quick on the few rows of a decoding step."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FEW_ROWS = range(16, 257)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, though the result may be stored transposed.

    On a CPU, W·xᵀ lets each thread read only its own rows of W, and is up to a third quicker than x·Wᵀ.
    """
    rows = inputs.numel() // inputs.shape[-1]
    if torch.is_grad_enabled() or not inputs.is_cpu or rows not in _FEW_ROWS:
        return F.linear(inputs, weight, bias)
    columns = inputs.reshape(rows, -1).T
    product = weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)
    return product.T.unflatten(0, inputs.shape[:-1])


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias).contiguous()
