"""The small file beside an output that marks it as ours, and says what its captions were made with."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from modeling_sea.files.atomic import write_json
from modeling_sea.inference.streaming import Decoding
from modeling_sea.model.errors import SEAError
from modeling_sea.model.fingerprint import weights_fingerprint
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor

_REMEDY = "Repeat the command that began it, or choose a new `output`."


@dataclass(frozen=True)
class OutputRecord:
    weights: str
    settings: dict[str, Any]
    working_folder: list[str]  # absolute, and as seen from the output, so that the two may move together
    format_version: int = 1

    @classmethod
    def describe(
        cls, output: Path, model: SEAForImageCaptioning, processor: SEAProcessor, decoding: Decoding
    ) -> Self:
        settings = model.generation_config.to_diff_dict() | decoding.settings(model)
        settings |= {"image_size": processor.image_size, "resize_mode": processor.resize_mode}
        for name in ("transformers_version", "_from_model_config"):
            settings.pop(name, None)
        here = Path.cwd()
        nearby = os.path.relpath(here, output.parent) if here.drive == output.drive else str(here)
        return cls(weights_fingerprint(model), json.loads(json.dumps(settings)), [str(here), nearby], 2)

    @classmethod
    def read(cls, output: Path) -> Self:
        try:
            return cls(**json.loads(_path(output).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise SEAError(
                f"{output} exists, and no {_path(output).name} beside it says that `sea caption` wrote it. "
                "Choose a new `output`."
            ) from error

    def write(self, output: Path) -> None:
        write_json(_path(output), asdict(self))

    def migrated(self, model: SEAForImageCaptioning, decoding: Decoding) -> "OutputRecord":
        """Version 1 recorded the most that a model can write, in place of any limit saved with it."""
        by_default = self.settings.get("max_new_tokens") == model.config.max_position_embeddings
        if self.format_version > 1 or decoding.max_new_tokens or not by_default:
            return self
        return replace(
            self, settings=self.settings | {"max_new_tokens": decoding.settings(model)["max_new_tokens"]}
        )

    def check_same_captions(self, now: "OutputRecord", output: Path) -> None:
        if self.weights != now.weights:
            raise SEAError(f"{output} holds the captions of another model.\n{_REMEDY}")
        for name in sorted(self.settings.keys() | now.settings.keys(), reverse=True):
            was, wanted = self.settings.get(name), now.settings.get(name)
            if was != wanted:
                raise SEAError(f"{output} was begun with {name} {was!r} (now {wanted!r}).\n{_REMEDY}")

    def check_same_folder(self, now: "OutputRecord", output: Path) -> None:
        if not set(self.working_folder) & set(now.working_folder):
            raise SEAError(
                f"{output} names images relative to {self.working_folder[0]}.\n"
                "Run the command from there, or choose a new `output`."
            )


def _path(output: Path) -> Path:
    return output.with_name(f"{output.name}.sea")
