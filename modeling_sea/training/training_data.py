"""The images and captions that a run learns from, checked and with their features cached."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from accelerate import PartialState
from accelerate.utils import gather_object

from modeling_sea.data.annotations import read_annotations
from modeling_sea.data.cache_folder import cache_folder
from modeling_sea.data.features import FeatureCache, ImageInputs, Pixels
from modeling_sea.data.prefetch import map_ahead
from modeling_sea.inference.devices import has_bf16
from modeling_sea.model.errors import SEAError
from modeling_sea.model.processing_sea_caption import SEAProcessor
from modeling_sea.model.vision_tower import VisionTower
from modeling_sea.training.settings import Settings

logger = logging.getLogger(__name__)


class Split(NamedTuple):
    images: list[str]
    captions: list[list[str]]

    def without(self, unreadable: set[str]) -> "Split":
        kept = [index for index, image in enumerate(self.images) if image not in unreadable]
        if not kept:
            raise SEAError("No image of one split can be decoded. `sea inspect` lists them.")
        return Split([self.images[index] for index in kept], [self.captions[index] for index in kept])


class TrainingData(NamedTuple):
    train: Split
    validation: Split
    digest: str  # of names and captions, so that the files may move


def read_training_data(settings: Settings) -> TrainingData:
    names = ["train", "validation"]
    annotations = read_annotations(settings.data, settings.data_options).usable(names, settings.skip_bad)
    train, validation = (annotations.split(name).to_dict() for name in names)
    if len(validation["image"]) == 1:
        logger.warning("CIDEr is 0 on one validation image, so it cannot choose the best epoch.")
    return TrainingData(
        Split(train["image"], train["captions"]),
        Split(validation["image"], validation["captions"]),
        digest_of([train, validation]),
    )


def digest_of(splits: Sequence[dict[str, list[Any]]]) -> str:
    content = [[split["image_id"], split["captions"]] for split in splits]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def prepare_inputs(
    data: TrainingData, tower: VisionTower, processor: SEAProcessor, settings: Settings
) -> tuple[TrainingData, Sequence[ImageInputs]]:
    """Fill the cache, if it is on, and deal with images whose damage shows only when they are decoded.

    Returns the images that are left, and their views: as they are, and then mirrored if that is asked for.
    """
    inputs, faults = _inputs(data.train.images + data.validation.images, tower, Pixels(processor), settings)
    data = TrainingData(data.train.without(faults), data.validation.without(faults), data.digest)
    if not settings.mirror_images:
        return data, [inputs]
    return data, [inputs, _inputs(data.train.images, tower, Pixels(processor, mirrored=True), settings)[0]]


def prepare_split(
    split: Split, tower: VisionTower, processor: SEAProcessor, settings: Settings
) -> tuple[Split, ImageInputs]:
    """The same for a split that is only captioned."""
    inputs, faults = _inputs(split.images, tower, Pixels(processor), settings)
    return split.without(faults), inputs


def _inputs(
    images: list[str], tower: VisionTower, pixels: Pixels, settings: Settings
) -> tuple[ImageInputs, set[str]]:
    """Also returns the images that --skip_bad leaves out."""
    inputs: ImageInputs = pixels
    if settings.cache_features:
        root = Path(settings.feature_cache_dir or cache_folder("features"))
        bf16 = settings.mixed_precision != "no" and has_bf16(PartialState().device)
        inputs = cache = FeatureCache(root, tower, pixels, bf16)
        faults = _fill(cache, images, settings)
    else:
        faults = _faults(images if settings.skip_bad else [], pixels)
    if faults:
        first = f"{len(faults):,} of the images cannot be decoded. The first: {faults[min(faults)]}"
        if not settings.skip_bad:
            raise SEAError(f"{first}\n`sea inspect` lists them, and --skip_bad leaves them out.")
        logger.warning(f"{first}\n--skip_bad leaves them out.")
    return inputs, set(faults)


def _faults(images: list[str], pixels: Pixels) -> dict[str, str]:
    def fault(image: str) -> str | None:
        try:
            pixels.of(image)
        except SEAError as error:
            return str(error)
        return None

    return {image: why for image, why in zip(images, map_ahead(fault, images, 64), strict=True) if why}


def _fill(cache: FeatureCache, images: list[str], settings: Settings) -> dict[str, str]:
    """Returns the images that cannot be decoded, and why."""
    state = PartialState()
    faults: dict[str, str] = {}
    missing = cache.missing(images)
    # All processes share the work. If each node turns out to have its own cache, it then completes that.
    local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", state.num_processes))
    rounds = {state.num_processes: state.process_index, local_processes: state.local_process_index}
    with cache.filled_alone() if missing and state.is_main_process else nullcontext():
        state.wait_for_everyone()
        if missing := missing and cache.missing(missing):  # another run may have had the lock
            cache.announce(len(missing))
        for count, index in rounds.items():
            state.wait_for_everyone()
            own = sorted(set(missing).intersection(images[index::count]) - faults.keys())
            shown = bool(own) and state.is_main_process and not settings.disable_tqdm
            faults |= dict(gather_object(list(cache.fill(own, shown).items())))
            missing = missing and cache.missing(missing)
    return faults
