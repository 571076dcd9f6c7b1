"""Writes a model out for others: to the Hub, or as the models in the package are stored."""

import logging
import os
from dataclasses import asdict
from pathlib import Path

import torch
from transformers import PreTrainedConfig

from modeling_sea.files.atomic import check_unused, new_folder
from modeling_sea.inference.loading import load_captioner, locate_model
from modeling_sea.model.hub_export import export, find_processor
from modeling_sea.model.hub_upload import Publication
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor

logger = logging.getLogger(__name__)


def publish(name: str | os.PathLike[str], publication: Publication) -> str:
    """Upload a model, and return its address."""
    model, processor = _load(name)
    logger.info(f"Checking the files, and uploading them to {publication.repo_id}.")
    address = str(model.push_to_hub(processor=processor, **asdict(publication)).repo_url)
    return f"{address}/tree/{publication.revision}" if publication.revision else address


def rehearse(name: str | os.PathLike[str], publication: Publication, folder: Path) -> None:
    """Write to `folder` what `publish` would upload."""
    check_unused(folder)
    model, processor = _load(name)
    with new_folder(folder) as partial:
        export(model, processor, partial, publication)


def _load(name: str | os.PathLike[str]) -> tuple[SEAForImageCaptioning, SEAProcessor | None]:
    location = locate_model(name)
    if PreTrainedConfig.get_config_dict(location)[0].get("vision_tower"):
        return load_captioner(location)
    model = SEAForImageCaptioning.from_pretrained(location, dtype=torch.float32)
    return model, find_processor(model, token=None)


def round_weights(run: Path, out: Path, demote_repetition: bool = False) -> None:
    """In float16, with the tower only named."""
    model, processor = load_captioner(run)
    model.config.demote_repetition = demote_repetition
    rounded = {name: weight.half() for name, weight in model.state_dict().items()}
    model.save_pretrained(out, store_tower=False, processor=processor, state_dict=rounded)
    for code in out.glob("*.py"):  # it ships inside the package that this code is from
        code.unlink()
