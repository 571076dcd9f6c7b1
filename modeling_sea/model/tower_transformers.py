"""Transformers' vision models, and the vision half of its dual encoders, by Hub id or folder."""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import MODEL_MAPPING, AutoConfig

from .errors import SEAError
from .tower_library import Architecture, HubOptions, TowerLibrary

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


class TransformersLibrary(TowerLibrary):
    package = "transformers"

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()

    @property
    def repository(self) -> str:
        return self.name

    def name_without_folders(self) -> str:
        return Path(self.name).resolve().name

    def _file(self, names: Sequence[str], hub: HubOptions) -> Path:
        if not self.is_local:
            return self.download(self.repository, names, hub)
        for name in names:
            if (path := Path(self.name, name)).is_file():
                return path
        raise SEAError(f"The tower's folder {self.name} has no {names[0]}.")

    def describe(self, image_size: int | None, hub: HubOptions) -> Architecture:
        try:
            whole = AutoConfig.from_pretrained(self._file(["config.json"], hub), trust_remote_code=False)
        except SEAError:
            raise
        except ValueError as error:
            raise SEAError(f"The tower {self.name!r} is not a model that Transformers knows.") from error
        config = getattr(whole, "vision_config", whole)
        if type(config) not in MODEL_MAPPING or _model_class(config).main_input_name != "pixel_values":
            raise SEAError(f"The tower {self.name!r} is a {whole.model_type}, not a vision model.")
        pixels = json.loads(
            self._file(["preprocessor_config.json", "processor_config.json"], hub).read_bytes()
        )
        pixels = pixels.get("image_processor", pixels)
        normalised = pixels.get("do_normalize", True)
        return {
            "image_size": image_size or _side(pixels),
            "mean": pixels["image_mean"] if normalised else [0.0] * 3,
            "std": pixels["image_std"] if normalised else [1.0] * 3,
            "config": json.loads(config.to_json_string()) | {"model_type": config.model_type},
        }

    def build(self, architecture: Architecture) -> nn.Module:
        config = _config(architecture)
        return _model_class(config)(config, **_no_pooler(config))

    def weight_files(self, hub: HubOptions) -> list[Path]:
        first = self._file(_WEIGHTS, hub)
        if first.suffix != ".json":
            return [first]
        shards = sorted(set(json.loads(first.read_bytes())["weight_map"].values()))
        return [self._file([shard], hub) for shard in shards]

    def load(self, architecture: Architecture, files: list[Path]) -> nn.Module:
        config = _config(architecture)
        network, report = _model_class(config).from_pretrained(
            files[0].parent,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            **_no_pooler(config),
        )
        if missing := sorted(report["missing_keys"]):
            raise SEAError(f"The tower {self.name!r} lacks {len(missing)} weights, such as {missing[0]}.")
        return network

    @staticmethod
    def run(network: Any, pixel_values: Tensor) -> Tensor:
        parameters = inspect.signature(network.forward).parameters
        any_size = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in parameters else {}
        hidden = network(pixel_values, **any_size).last_hidden_state
        if network.config.model_type == "clip_vision_model":  # which norms only its class token
            return getattr(network, "vision_model", network).post_layernorm(hidden)
        return hidden


def _config(architecture: Architecture) -> Any:
    # Without its dtype, so that the tower is built in the captioner's.
    return AutoConfig.for_model(**architecture["config"] | {"dtype": None})


def _model_class(config: Any) -> Any:
    found = MODEL_MAPPING[type(config)]
    return found[0] if isinstance(found, tuple) else found


def _no_pooler(config: Any) -> dict[str, bool]:
    """A pooler is not used, and classifiers' checkpoints lack it."""
    has_option = "add_pooling_layer" in inspect.signature(_model_class(config).__init__).parameters
    return {"add_pooling_layer": False} if has_option else {}


def _side(pixels: dict[str, Any]) -> int:
    size = (pixels.get("do_center_crop") and pixels.get("crop_size")) or pixels.get("size", 224)
    return size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
