"""Lets groups of sentences stand in for photos: their features, and their places in an epoch."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from accelerate import PartialState
from torch import Tensor

from modeling_sea.data.batches import ReferenceBatches
from modeling_sea.data.features import ImageInputs
from modeling_sea.data.sentence_embeddings import EmbeddingCache
from modeling_sea.model.embedding_cells import centred
from modeling_sea.training.bridge import Bridge, fitted_bridge, noise_bridge
from modeling_sea.training.centres import set_centre
from modeling_sea.training.networks import Networks
from modeling_sea.training.settings import Settings
from modeling_sea.training.training_data import TrainingData, cache_options, some_rows

logger = logging.getLogger(__name__)

_FEWEST_PAIRS, _MOST_PAIRS = 20, 4000  # that a bridge is fitted to


@dataclass(frozen=True)
class UnseenPhotos:
    cache: EmbeddingCache
    bridge: Bridge
    photo_centre: Tensor
    sentence_centre: Tensor
    cells: int

    def features(self, groups: Sequence[Sequence[str]], draws: Tensor | None = None) -> Tensor:
        """As the tower would give them, with a grid of zeros. Without `draws`, the likeliest."""
        sentences = centred(self.cache.load(groups), self.sentence_centre)
        crossed = self.bridge.cross(sentences, torch.zeros_like(sentences) if draws is None else draws)
        features = sentences.new_zeros(len(groups), self.cells, sentences.shape[1])
        features[:, 0] = self.photo_centre + crossed
        return features


@dataclass(frozen=True)
class HeldOutSentences:
    """The inputs of a validation that has no photos. An image's name is its group's number."""

    photos: UnseenPhotos
    groups: Sequence[Sequence[str]]

    def load(self, images: Sequence[str]) -> dict[str, Tensor]:
        return {"image_features": self.photos.features([self.groups[int(image)] for image in images])}


def prepare_unseen_photos(
    data: TrainingData, inputs: ImageInputs, networks: Networks, settings: Settings
) -> UnseenPhotos:
    """Embed the sentences, and fit the bridge to the photos that have the most captions."""
    model, train = networks.student, data.train
    assert model.tower and model.encoder.embedding
    pairs = sorted(some_rows(len(train.images)), key=lambda row: -len(train.captions[row]))[:_MOST_PAIRS]
    if len(pairs) < _FEWEST_PAIRS or settings.text_bridge == "noise":
        pairs = []
    paired = [train.captions[row] for row in pairs]

    root, bf16 = cache_options(settings)
    cache = EmbeddingCache(root, model, bf16)
    shown = PartialState().is_main_process and not settings.disable_tqdm
    cache.fill(paired, data.text, [] if train.images else data.validation.captions, progress=shown)
    if not model.encoder.embedding.sentence_centre.any():
        sample = cache.load(data.text[row] for row in some_rows(len(data.text), _MOST_PAIRS))
        set_centre(networks, "sentence_centre", sample.mean(0))
    photo_centre, sentence_centre = (
        centre.to("cpu", torch.float32)
        for centre in (model.encoder.embedding.photo_centre, model.encoder.embedding.sentence_centre)
    )

    if pairs:
        logger.info(f"Fitting the bridge from sentences to photos on {len(pairs):,} pairs.")
        photos = [inputs.load([train.images[row]])["image_features"][0, 0].clone() for row in pairs]
        bridge = fitted_bridge(
            centred(cache.load(paired), sentence_centre), centred(torch.stack(photos), photo_centre)
        )
    else:
        bridge = noise_bridge(model.config.feature_size)
    return UnseenPhotos(cache, bridge, photo_centre, sentence_centre, model.tower.cells)


class MixedBatches(ReferenceBatches):
    """An epoch's first rows are the photos. The rest are slots, which the groups take in turn."""

    def __init__(
        self, data: TrainingData, views: Sequence[ImageInputs], unseen: UnseenPhotos, settings: Settings
    ) -> None:
        share = settings.text_share if data.train.images else 1
        super().__init__(*(([], []) if share == 1 else data.train), views)
        self.groups, self.unseen = data.text, unseen
        self.seed, self.noise = settings.seed, settings.text_noise
        self.slots = len(self.groups)
        if share is not None and share < 1:
            self.slots = max(1, round(len(self.images) * share / (1 - share)))
        self._turns = np.random.default_rng(self.seed).permutation(len(self.groups))

    def __len__(self) -> int:
        return len(self.images) + self.slots

    def describe(self) -> str:
        return f"{super().describe()} and {self.slots:,} groups of sentences an epoch"

    def all_captions(self) -> Iterator[str]:
        groups: Iterable[list[str]] = chain(self.captions, self.groups)
        return chain.from_iterable(groups)

    def example(self, row: int, epoch: int) -> tuple[dict[str, Tensor], list[str]]:
        if row < len(self.images):
            inputs, captions = super().example(row, epoch)
            return {"image_features": inputs["image_features"].float()}, captions
        turn = epoch * self.slots + row - len(self.images)
        group = self.groups[int(self._turns[turn % len(self._turns)])]
        # From the row's own seed, so that loading ahead, in any process, draws the same.
        draws = np.random.default_rng([self.seed, epoch, row]).standard_normal(
            (1, len(self.unseen.photo_centre)), np.float32
        )
        return {"image_features": self.unseen.features([group], self.noise * torch.from_numpy(draws))}, group
