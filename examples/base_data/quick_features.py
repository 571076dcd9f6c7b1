"""Caches photos' features as the quick path computes them, which is how most users will run the model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm.auto import tqdm

from modeling_sea.data.features import FeatureCache, Pixels
from modeling_sea.inference.loading import load_models
from sea_runtime.exported.sessions import CPU, run
from sea_runtime.files.prefetch import in_batches
from sea_runtime.quick.tower import open_tower

_TOWER = "siglip-base-patch16-224"


def cache_quick_features(images: Sequence[str], location: Path, root: Path) -> None:
    """They are stored as that model's exact ones would be, so `root` must be a cache of its own."""
    model, processor = load_models([location])
    cache, tower = FeatureCache(root, model.tower, Pixels(processor)), open_tower(_TOWER, CPU)
    cache.announce(len(missing := cache.missing(images)))
    for batch in in_batches(tqdm(missing, "Features"), 128):
        pixels = {cache.digests[image].hex(): processor.pixels(image)[None].numpy() for image in batch}
        found = {key: run(tower, {"pixels": each})["features"][0] for key, each in pixels.items()}
        cache.store({key: torch.from_numpy(each).half() for key, each in found.items()})
