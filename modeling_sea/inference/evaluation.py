"""Captions a split and scores it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset

from modeling_sea.inference.loading import BASE, BASE_FLICKR8K, STARTER
from modeling_sea.inference.score_records import ScoreRecord, add_record, read_records
from modeling_sea.inference.streaming import Result
from modeling_sea.model.errors import SEAError
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    image: str
    image_id: str
    caption: str
    references: list[str]


def collect_examples(rows: Dataset, results: Iterable[Result], skip_bad: bool) -> list[Example]:
    """Pair each row with its result. Damage past an image's header comes to light only here."""
    examples = []
    for row, result in zip(rows.to_list(), results, strict=True):
        if not result.error:
            examples.append(Example(row["image"], row["image_id"], result.captions[0].text, row["captions"]))
        elif skip_bad:
            logger.warning(f"--skip_bad leaves out an image: {result.error!r}")
        else:
            raise SEAError(
                f"{result.error}\n`sea inspect` lists such images, and --skip_bad leaves them out."
            )
    if not examples:
        raise SEAError("None of the split's images can be read. `sea inspect` says why.")
    return examples


class ScoreKeeper:
    """Adds scores to a model's folder, if that is the user's own. Make it before the long work."""

    def __init__(self, location: str, model: SEAForImageCaptioning) -> None:
        self._folder, self._model = Path(location).resolve(), model
        in_hub_cache = any(
            folder.name == "snapshots" and folder.parent.name.startswith("models--")
            for folder in self._folder.parents
        )
        is_shipped = self._folder in (BASE.resolve(), BASE_FLICKR8K.resolve(), STARTER.resolve())
        self._is_own = self._folder.is_dir() and not is_shipped and not in_hub_cache
        self._stamp = self._weights_stamp()
        if self._is_own:
            read_records(self._folder, model)  # refuses a damaged file

    def keep(self, record: ScoreRecord) -> None:
        if not self._is_own:
            return
        if self._weights_stamp() != self._stamp:  # training went on, and its scores must stay
            logger.warning("The model's folder has new weights by now, so these scores are not kept in it.")
            return
        try:
            add_record(self._folder, self._model, record)
        except OSError as error:
            logger.warning(f"The scores could not be kept in the model's folder: {error.__cause__ or error}")

    def _weights_stamp(self) -> dict[str, int]:
        return {file.name: file.stat().st_mtime_ns for file in self._folder.glob("model*.safetensors")}
