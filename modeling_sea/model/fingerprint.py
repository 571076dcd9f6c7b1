"""Tells whether two sets of weights are the same."""

import hashlib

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
