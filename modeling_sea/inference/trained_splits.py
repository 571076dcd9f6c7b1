"""Keeps a model's test images unseen, by splitting its data the way that its training did."""

import json
import logging
from pathlib import Path
from typing import Any

from modeling_sea.inference.score_records import data_name
from modeling_sea.model.errors import SEAError

logger = logging.getLogger(__name__)

RUN_FILE = "run.json"
_SPLIT_OPTIONS = ("split_column", "group_column", "split_seed", "validation_share", "test_share")


def with_trained_splits(given: dict[str, Any], model: str, data: str) -> dict[str, Any]:
    """`given` data options, completed from the run in the folder `model` if it trained on `data`."""
    path = Path(model, RUN_FILE)
    if not path.is_file():
        return given
    try:
        run = json.loads(path.read_bytes())
        name, trained = (
            run["data"]["name"],
            {key: run["settings"]["data_options"][key] for key in _SPLIT_OPTIONS},
        )
    except (ValueError, KeyError, TypeError) as error:
        raise SEAError(f"{path} is damaged. Restore it, or delete it to use the model alone.") from error
    if name != data_name(data):
        return given
    for key, value in trained.items():
        if given.get(key, value) != value:
            logger.warning(
                f"{model} was trained with --{key} {value}, so with {given[key]} "
                "its training images may be scored as if they were new."
            )
    return trained | given
