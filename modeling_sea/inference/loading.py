"""Opens a captioner by the name that a user typed, and puts it on the best device."""

import os
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import PreTrainedConfig

from modeling_sea.model.configuration_sea_caption import SEACaptionConfig
from modeling_sea.model.errors import SEAError
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor

STARTER = Path(__file__).parent.parent / "starter"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def locate_model(name: str | os.PathLike[str]) -> str:
    """The folder or Hub id of a SEA captioner. `starter` is the model that ships in the package."""
    if name == "starter":
        return str(STARTER)
    location, path = os.fspath(name), Path(name)
    if path.exists() and not (path / "config.json").is_file():
        raise SEAError(f"{location} is not a model: it is not a folder with a config.json.")
    if not path.exists() and not HUB_ID.fullmatch(location):
        raise SEAError(f"There is no model at {location}. Give a model's folder, a Hub id, or `starter`.")
    try:
        stored, _ = PreTrainedConfig.get_config_dict(location)
    except OSError as error:
        if path.exists():
            raise SEAError(f"{path / 'config.json'} is not valid JSON.") from error
        raise SEAError(
            f"There is no folder {location}, and no such model could be fetched from the Hub. "
            "Check the name, the network and your access."
        ) from error
    if stored.get("model_type") != SEACaptionConfig.model_type:
        raise SEAError(f"{location} is not a SEA captioner: its model_type is {stored.get('model_type')!r}.")
    return location


def load_captioner(name: str | os.PathLike[str], **config: Any) -> tuple[SEAForImageCaptioning, SEAProcessor]:
    """The model, in float32 on the CPU, and its processor. `config` overrides what was saved."""
    location = locate_model(name)
    try:
        model, report = SEAForImageCaptioning.from_pretrained(
            location, dtype=torch.float32, output_loading_info=True, **config
        )
    except SEAError as error:
        raise SEAError(f"{location}: {error}") from error
    except SafetensorError as error:
        raise SEAError(
            f"The weights in {location} are damaged ({error}). Copy or fetch them again."
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise SEAError(f"{location} lacks {len(missing)} of its weights, such as {missing[0]}.")
    try:
        return model, SEAProcessor.from_pretrained(location)
    except (OSError, ValueError, TypeError) as error:
        raise SEAError(
            f"{location} has no usable processor. Save one with `processor.save_pretrained`."
        ) from error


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

    CPUs stay in float32, so that they all give the captions that a model was scored on.
    """
    wanted = device.type != "cpu" and not float32
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and has_bf16(device))
