"""Tells whether two sets of weights are the same."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn


def fingerprint(*modules: nn.Module) -> str:
    """A hash of the values, whatever their names, device and precision."""
    return _of_tensors(tensor for module in modules for tensor in module.state_dict().values())


def stored_fingerprint(path: Path) -> str:
    """`weights_fingerprint`, from a file of weights."""
    with safe_open(path, "pt") as stored:
        names = [name for name in list(stored.keys()) if not name.startswith("tower.")]
        return _of_tensors(map(stored.get_tensor, names))


def _of_tensors(tensors: Iterable[torch.Tensor]) -> str:
    digests = sorted(
        hashlib.sha256(
            tensor.detach().to("cpu", torch.float32).contiguous().numpy().reshape(-1).data
        ).digest()
        for tensor in tensors
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()


def weights_fingerprint(model: Any) -> str:
    """Of a captioner's trained weights, so that it is the same whether the tower is stored or named."""
    return fingerprint(model.encoder, model.decoder)
