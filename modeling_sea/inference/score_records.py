"""Scores kept beside a model, each tied to the very weights that earned it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from modeling_sea.data.atomic_files import write_json
from modeling_sea.model.errors import SEAError
from modeling_sea.model.fingerprint import fingerprint
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning

SCORES_FILE = "scores.json"


@dataclass(frozen=True)
class ScoreRecord:
    weights: str  # `weights_fingerprint`
    data: str  # `data_name`
    split: str
    images: int
    metrics: dict[str, float]  # ×100
    bad_endings: float  # a share, from 0 to 1
    tokenization: str
    decoding: dict[str, Any]


def weights_fingerprint(model: SEAForImageCaptioning) -> str:
    """Of the trained weights, so that it is the same whether the tower is stored or named."""
    return fingerprint(model.encoder, model.decoder)


def data_name(source: str) -> str:
    """A Hub id, or the last part of a path: the rest is no one else's business."""
    return Path(source).resolve().name if Path(source).exists() else source


def decoding_settings(model: SEAForImageCaptioning, **overrides: Any) -> dict[str, Any]:
    saved = model.generation_config
    return {"num_beams": saved.num_beams, "max_new_tokens": model.config.max_position_embeddings} | overrides


def holds_scores_of(folder: Path, weights: str) -> bool:
    scores = folder / SCORES_FILE
    return scores.is_file() and f'"{weights}"' in scores.read_text(encoding="utf-8")


def read_records(folder: Path, model: SEAForImageCaptioning) -> list[ScoreRecord]:
    """The folder's scores, if they are those of `model`."""
    path = folder / SCORES_FILE
    if not path.is_file():
        return []
    try:
        records = [ScoreRecord(**fields) for fields in json.loads(path.read_bytes())]
    except (ValueError, TypeError) as error:
        raise SEAError(f"{path} is damaged. Delete it, and evaluate the model again.") from error
    weights = weights_fingerprint(model)
    return [record for record in records if record.weights == weights]


def add_record(folder: Path, model: SEAForImageCaptioning, record: ScoreRecord) -> None:
    """Keep a score, in place of any for other weights, or for the same data and decoding."""
    subject = record.data, record.split, record.decoding
    kept = [old for old in read_records(folder, model) if (old.data, old.split, old.decoding) != subject]
    write_json(folder / SCORES_FILE, [asdict(each) for each in (*kept, record)])
