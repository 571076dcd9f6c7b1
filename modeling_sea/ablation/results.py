"""What a finished run scores, kept beside it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from modeling_sea.data.atomic_files import write_json
from modeling_sea.model.errors import SEAError


@dataclass(frozen=True)
class Result:
    references: str  # a digest, so that a split that has been edited is scored again
    kept: str  # the network that validation chose
    metrics: dict[str, dict[str, float]]  # of the student and the teacher, at the step that was kept
    cider_per_image: dict[str, float]  # of the kept network, by image id
    gain: dict[str, float]  # `measure_gains`

    @property
    def scores(self) -> dict[str, float]:
        return self.metrics[self.kept]

    def write(self, run: Path, split: str) -> None:
        write_json(run / split / "result.json", asdict(self))

    @classmethod
    def read(cls, run: Path, split: str) -> Self | None:
        path = run / split / "result.json"
        try:
            return cls(**json.loads(path.read_bytes())) if path.is_file() else None
        except (ValueError, TypeError) as error:
            raise SEAError(f"{path} is damaged. Delete it, and the run is scored again.") from error
