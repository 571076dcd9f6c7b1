"""`train_xe` and `train_scst`: the two training commands, as functions."""

import difflib
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeAlias

from accelerate.state import AcceleratorState
from datasets import Dataset, DatasetDict

from modeling_sea.data.options import DataOptions
from modeling_sea.data.sentence_sources import SentenceSource
from modeling_sea.data.sources import TABLE_SUFFIXES
from modeling_sea.inference.trained_splits import with_trained_splits
from modeling_sea.model.errors import SEAError
from modeling_sea.training.recipe_files import SETTING_NAMES, resolve_settings
from modeling_sea.training.train import train
from modeling_sea.training.training_data import IN_MEMORY

Pairs: TypeAlias = str | os.PathLike | Dataset | DatasetDict | None

_DATA_OPTIONS = [each.name for each in fields(DataOptions)]


@dataclass(frozen=True)
class TrainingResult:
    folder: Path  # which is the best model
    finished: bool  # if not, the run was interrupted, and the same call continues it
    best_step: int | None
    best_cider: float | None  # on the validation split, as is the next
    cider_before: float | None  # of the model that was continued
    history: list[dict[str, Any]] = field(repr=False)


def train_xe(
    data: Pairs, output_dir: str | os.PathLike, *, text: SentenceSource | None = None, **settings: Any
) -> TrainingResult:
    """Train with cross-entropy, as `sea train xe` does. Repeating a call resumes its run.

    Args:
        data: Captioned photos: a path, a Hub id or a dataset. None, to learn from `text` alone.
        text: Sentences without photos: a file, a list of files, a dataset, or a list whose items are
            sentences or lists of one photo's sentences.
        settings: The command's flags, by name, such as `model="base"` and `images="photos"`.
    """
    return _train("xe", data, output_dir, text, settings)


def train_scst(
    data: Pairs, output_dir: str | os.PathLike, *, text: SentenceSource | None = None, **settings: Any
) -> TrainingResult:
    """Continue `model` with self-critical training, as `sea train scst` does. See `train_xe`."""
    return _train("scst", data, output_dir, text, settings)


def _train(
    stage: str, data: Pairs, output_dir: str | os.PathLike, text: SentenceSource | None, given: dict[str, Any]
) -> TrainingResult:
    if data is None and text is None:
        raise SEAError("Give data, the captioned photos, or text, sentences without photos, or both.")
    known = [*SETTING_NAMES, *_DATA_OPTIONS]
    for name in given.keys() - known:
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
        raise SEAError(f"train_{stage} has no setting {name!r}.{hint}")
    named = {"data": data} if isinstance(data, str | os.PathLike) else {}
    flags: dict[str, Any] = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in (given | named | {"output_dir": output_dir}).items()
        if value is not None
    }
    options = {name: flags.pop(name) for name in _DATA_OPTIONS if name in flags}
    if data is not None and "model" in flags:
        options = with_trained_splits(options, flags["model"], flags.get("data", IN_MEMORY))
    files, in_memory = _files_and_others(text)
    flags |= {"data_options": DataOptions(**options)} | ({"text": files} if files else {})
    settings = resolve_settings(stage, flags, has_text=text is not None)
    if "WORLD_SIZE" not in os.environ:  # Accelerate would hold this run to the last one's precision
        AcceleratorState._reset_state(reset_partial_state=True)
    run = train(settings, None if named else data, in_memory)
    best, start = run.progress.best or {}, run.progress.start or {}
    return TrainingResult(
        run.folder.path,
        run.finished,
        best.get("step"),
        best.get("cider"),
        start.get("cider"),
        run.progress.history,
    )


def _files_and_others(text: SentenceSource | None) -> tuple[list[str], list[SentenceSource]]:
    if text is None:
        return [], []
    if isinstance(text, str | os.PathLike):
        return [os.fspath(text)], []
    if isinstance(text, list | tuple) and any(map(_names_a_file, text)):
        if not all(map(_names_a_file, text)):
            raise SEAError("text mixes files and sentences. Give a list of files, or a list of sentences.")
        return [os.fspath(item) for item in text], []
    if hasattr(text, "columns") and hasattr(text, "to_dict"):  # a DataFrame would iterate over its header
        return [], [text.to_dict("records")]
    return [], [text]


def _names_a_file(item: object) -> bool:
    return isinstance(item, os.PathLike) or (
        isinstance(item, str) and item.lower().endswith((*TABLE_SUFFIXES, ".text"))
    )
