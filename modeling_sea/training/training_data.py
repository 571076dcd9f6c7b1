"""The images and captions that a run learns from, checked and with their features cached."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from accelerate import PartialState
from accelerate.utils import gather_object
from datasets import Dataset, DatasetDict

from modeling_sea.data.annotations import read_annotations
from modeling_sea.data.cache_folder import cache_folder
from modeling_sea.data.features import FeatureCache, ImageInputs, Pixels, filled_alone
from modeling_sea.data.prefetch import map_ahead
from modeling_sea.data.sentence_groups import SentenceGroups, read_sentence_groups
from modeling_sea.data.sentence_sources import SentenceSource
from modeling_sea.inference.devices import has_bf16
from modeling_sea.model.errors import SEAError
from modeling_sea.model.processing_sea_caption import SEAProcessor
from modeling_sea.model.vision_tower import VisionTower
from modeling_sea.training.settings import Settings

logger = logging.getLogger(__name__)

_MOST_HELD_OUT = 500  # groups of sentences, for a validation without photos
_MOST_DOCUMENTS = 20_000  # groups of sentences, in a reward's counts of how common each phrase is

IN_MEMORY = "a dataset"  # what a run calls data that has no path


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
    text: Sequence[list[str]] = ()  # the sentences of each unseen photo

    def captions(self) -> Iterator[str]:
        return chain.from_iterable(chain(self.train.captions, self.text))

    def documents(self) -> list[list[str]]:
        return self.train.captions + [self.text[row] for row in some_rows(len(self.text), _MOST_DOCUMENTS)]


def some_rows(count: int, most: int | None = None) -> list[int]:
    """In a fixed random order, since files are often sorted by subject."""
    return np.random.default_rng(0).permutation(count)[:most].tolist()


def read_training_data(
    settings: Settings, data: Dataset | DatasetDict | None = None, text: Sequence[SentenceSource] = ()
) -> TrainingData:
    """`data` and `text` are for what is in memory, and so has no name that the settings could hold."""
    sources, options = [*settings.text, *text], settings.data_options
    if sources and not settings.cache_features:
        raise SEAError("--text needs the feature cache. Leave out --cache_features false.")
    if not sources and settings.text_share:
        raise SEAError("--text_share is the share of sentences without photos. Give them with --text.")
    if sources and data is None and not settings.data:
        return _sentences_alone(read_sentence_groups(sources, options, (), settings.skip_bad), settings)

    names = ["train", "validation"]
    listed = read_annotations(settings.data if data is None else data, options)
    annotations = listed.usable(names, settings.skip_bad)
    train, validation = (annotations.split(name).to_dict() for name in names)
    if len(validation["image"]) == 1:
        logger.warning("CIDEr is 0 on one validation image, so it cannot choose the best epoch.")
    pairs = TrainingData(
        Split(train["image"], train["captions"]),
        Split(validation["image"], validation["captions"]),
        digest_of([train, validation]),
    )
    if not sources:
        return pairs
    groups = read_sentence_groups(
        sources, options, listed.held_out_names(), settings.skip_bad, listed.held_out_captions()
    )
    return pairs._replace(digest=f"{pairs.digest}+{groups.digest}", text=groups)


def _sentences_alone(groups: SentenceGroups, settings: Settings) -> TrainingData:
    count = min(max(2, round(len(groups) * settings.data_options.validation_share)), _MOST_HELD_OUT)
    if len(groups) < 2 * count:
        raise SEAError(f"--text has {len(groups)} groups of sentences, too few to hold some out. Add more.")
    logger.warning(
        f"With no --data, {count} groups of sentences are held out for validation. Their CIDEr chooses the "
        "best epoch, but is far above what photos would score."
    )
    held = set(some_rows(len(groups), count))
    validation = Split([str(number) for number in range(count)], [groups[row] for row in sorted(held)])
    rest = SentenceGroups(group for row, group in enumerate(groups) if row not in held)
    return TrainingData(Split([], []), validation, rest.digest, rest)


def digest_of(splits: Sequence[dict[str, list[Any]]]) -> str:
    content = [[split["image_id"], split["captions"]] for split in splits]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def prepare_inputs(
    data: TrainingData, tower: VisionTower, processor: SEAProcessor, settings: Settings
) -> tuple[TrainingData, Sequence[ImageInputs]]:
    """Fill the cache, if it is on, and deal with images whose damage shows only when they are decoded.

    Returns the images that are left, and their views: as they are, and then mirrored if that is asked for.
    """
    if not data.train.images:
        return data, [Pixels(processor)]
    inputs, faults = _inputs(data.train.images + data.validation.images, tower, Pixels(processor), settings)
    data = data._replace(train=data.train.without(faults), validation=data.validation.without(faults))
    if not settings.mirror_images:
        return data, [inputs]
    return data, [inputs, _inputs(data.train.images, tower, Pixels(processor, mirrored=True), settings)[0]]


def prepare_split(
    split: Split, tower: VisionTower, processor: SEAProcessor, settings: Settings
) -> tuple[Split, ImageInputs]:
    """The same for a split that is only captioned."""
    inputs, faults = _inputs(split.images, tower, Pixels(processor), settings)
    return split.without(faults), inputs


def cache_options(settings: Settings) -> tuple[Path, bool]:
    """Where the tower's outputs are kept, and whether it computes them in bfloat16."""
    root = Path(settings.feature_cache_dir or cache_folder("features"))
    return root, settings.mixed_precision != "no" and has_bf16(PartialState().device)


def _inputs(
    images: list[str], tower: VisionTower, pixels: Pixels, settings: Settings
) -> tuple[ImageInputs, set[str]]:
    """Also returns the images that --skip_bad leaves out."""
    inputs: ImageInputs = pixels
    if settings.cache_features:
        root, bf16 = cache_options(settings)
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
    with filled_alone(cache.folder) if missing and state.is_main_process else nullcontext():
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
