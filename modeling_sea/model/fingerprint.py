"""Tells whether two sets of weights are the same."""

import hashlib
from typing import Any

import torch
from torch import nn


def fingerprint(*modules: nn.Module) -> str:
    """A hash of the values, whatever their names, device and precision."""
    digests = sorted(
        hashlib.sha256(
            tensor.detach().to("cpu", torch.float32).contiguous().numpy().reshape(-1).data
        ).digest()
        for module in modules
        for tensor in module.state_dict().values()
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()


def weights_fingerprint(model: Any) -> str:
    """Of a captioner's trained weights, so that it is the same whether the tower is stored or named."""
    return fingerprint(model.encoder, model.decoder)
