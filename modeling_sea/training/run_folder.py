"""A run's folder, which is itself the best model so far. docs/formats.md lists its files."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file

from modeling_sea.data.atomic_files import (
    move_into_place,
    scratch_beside,
    write_json,
)
from modeling_sea.inference.score_records import (
    SCORES_FILE,
    ScoreRecord,
    holds_scores_of,
    weights_fingerprint,
)
from modeling_sea.inference.trained_splits import RUN_FILE
from modeling_sea.model.configuration_sea_caption import FORMAT_VERSION
from modeling_sea.model.errors import SEAError
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor
from modeling_sea.model.weight_files import save_tensors
from modeling_sea.training.checkpoints import Checkpoints
from modeling_sea.training.folder_guards import read_record, require_same_run, require_unused
from modeling_sea.training.settings import Settings
from modeling_sea.training.teacher import trained_weights, twin

logger = logging.getLogger(__name__)

_OTHER_NETWORK = "other_network.safetensors"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")

    def check(self, decisive: dict[str, Any]) -> None:
        """Refuse a folder that holds anything but this run. `decisive` may be a part of the settings."""
        if not (self.path / RUN_FILE).is_file():
            require_unused(self.path)
        elif self.checkpoints.latest():
            run = self.read()
            # A setting that did not yet exist when the run began had its default.
            require_same_run(self.path, Settings(run["stage"]).decisive() | run["decisive"], decisive)
        elif self.has_learned:
            raise SEAError(
                f"{self.path} holds a model, but no checkpoint to resume from. To train it further, "
                "pass it as --model, with a new --output_dir."
            )

    @property
    def has_learned(self) -> bool:
        """If not, it ended before its first checkpoint, and there is nothing to lose."""
        if not (self.path / RUN_FILE).is_file():
            return False
        holds_model = self.read().get("step") and (self.path / "config.json").exists()
        return bool(holds_model or self.checkpoints.latest())

    @property
    def is_finished(self) -> bool:
        return self.has_learned and bool(self.read().get("finished"))

    def read(self) -> dict[str, Any]:
        return read_record(self.path / RUN_FILE, "stage", "decisive")

    def write(self, description: dict[str, Any]) -> None:
        write_json(self.path / RUN_FILE, {"format_version": FORMAT_VERSION} | description)

    def holds(self, weights: str) -> bool:
        """Whether these weights were promoted to the end. Scores added since then must not be lost."""
        return holds_scores_of(self.path, weights)

    def promote(
        self,
        networks: dict[str, SEAForImageCaptioning],
        best: str,
        processor: SEAProcessor,
        record: ScoreRecord,
        store_tower: bool,
    ) -> None:
        """Make `networks[best]` the folder's model. All is written aside first, then renamed into place."""
        with scratch_beside(self.path / "model.safetensors") as new:
            networks[best].save_pretrained(new, store_tower=store_tower, processor=processor)
            write_json(new / SCORES_FILE, [asdict(record)])
            for role in networks.keys() - {best}:
                metadata = {"role": role, "beside": record.weights}
                save_tensors(trained_weights(networks[role]), new / _OTHER_NETWORK, metadata)
            # The config is what makes a folder a model, and the scores say that all is in place.
            last = {"config.json": 1, SCORES_FILE: 2}
            for file in sorted(new.iterdir(), key=lambda file: last.get(file.name, 0)):
                move_into_place(file, self.path / file.name)


def read_pair(folder: Path, model: SEAForImageCaptioning) -> dict[str, SEAForImageCaptioning] | None:
    """The student and the teacher, of which `model` is one, if its folder holds the other."""
    path = folder / _OTHER_NETWORK
    if not path.is_file():
        return None
    with safe_open(path, "pt") as stored:
        metadata = stored.metadata()
    if metadata["beside"] != weights_fingerprint(model):
        logger.warning(f"{path} belongs to other weights, so it is passed over.")
        return None
    other = twin(model)
    other.load_state_dict(load_file(path), strict=False)  # all but the tower
    return dict.fromkeys(("student", "teacher"), model) | {metadata["role"]: other}
