"""Which device to use, and at what precision."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from modeling_sea.model.errors import SEAError


def choose_device(name: str | None = None) -> torch.device:
    """The device named, or else an accelerator if there is one."""
    available = torch.accelerator.current_accelerator(check_available=True)
    if name is None:
        return available or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise SEAError(f"--device {name} is not a device. Try cpu, cuda or cuda:1.") from error
    present = (
        available and device.type == available.type and (device.index or 0) < torch.accelerator.device_count()
    )
    if device.type != "cpu" and not present:
        raise SEAError(f"--device {name} is not available on this machine.")
    return device


def has_bf16(device: torch.device) -> bool:
    """Whether it multiplies in bfloat16 natively. Emulated, that is far slower than float32."""
    if device.type == "cpu":
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def fast_precision(device: torch.device, float32: bool = False) -> AbstractContextManager[Any]:
    """bfloat16 on a GPU that has it, unless `float32` is asked for, and no change elsewhere.

    CPUs stay in float32, so that they all give the same captions.
    """
    wanted = device.type != "cpu" and not float32
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and has_bf16(device))
