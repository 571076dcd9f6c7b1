"""Which images each process gets at each step, and the tensors made of them."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from modeling_sea.data.features import ImageInputs
from modeling_sea.model.processing_sea_caption import IGNORED, SEAProcessor, pad_labels


class Share(NamedTuple):
    """One process's images for one forward pass. It is empty if an epoch's last step is too small."""

    epoch: int
    rows: list[int]


@dataclass
class BatchPlan:
    """The order of the data depends on the seed and the epoch alone, so resuming needs only the step."""

    rows: int
    images_per_step: int  # over all processes and accumulation steps
    accumulation: int = 1
    processes: int = 1
    process: int = 0
    seed: int = 0
    epoch: int = 0
    first_step: int = 0  # within the epoch

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.rows / self.images_per_step)

    def __len__(self) -> int:
        return (self.steps_per_epoch - self.first_step) * self.accumulation

    def __iter__(self) -> Iterator[Share]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.rows)
        for start in range(self.first_step * self.images_per_step, self.rows, self.images_per_step):
            shares = np.array_split(
                order[start : start + self.images_per_step], self.accumulation * self.processes
            )
            for share in shares[self.process :: self.processes]:
                yield Share(self.epoch, share.tolist())


class ReferenceBatches(torch.utils.data.Dataset):
    """Images and their references, as text. An empty share gets a stand-in image, marked as `unused`.

    Every process must take part in every backward pass, whether or not it has anything to add.
    """

    def __init__(self, images: Sequence[str], captions: Sequence[list[str]], inputs: ImageInputs) -> None:
        self.images, self.captions, self.inputs = images, captions, inputs

    def __len__(self) -> int:
        return len(self.images)

    def __getitems__(self, share: Share) -> dict[str, Any]:
        rows = share.rows or [0]
        return {
            "images": self.inputs.load([self.images[row] for row in rows]),
            "references": [self.captions[row] for row in rows],
            "unused": not share.rows,
        }


class LabelBatches(torch.utils.data.Dataset):
    """The model's arguments for teacher forcing, and `labels` for the real positions only."""

    def __init__(
        self, source: ReferenceBatches, processor: SEAProcessor, captions_per_image: int | None, seed: int
    ) -> None:
        self.source, self.processor = source, processor
        self.captions_per_image, self.seed = captions_per_image, seed

    def __len__(self) -> int:
        return len(self.source)

    def __getitems__(self, share: Share) -> dict[str, torch.Tensor]:
        batch = self.source.__getitems__(share)
        chosen = [self._choose(row, share.epoch) for row in share.rows or [0]]
        targets = iter(self.processor.targets([caption for captions in chosen for caption in captions]))
        labels = pad_labels([[next(targets) for _ in captions] for captions in chosen])
        tokenizer = self.processor.tokenizer
        shifted = torch.nn.functional.pad(labels[..., :-1], (1, 0), value=tokenizer.bos_token_id)
        # Found here, since on a GPU `nonzero` would wait for the device.
        real_positions = (labels.flatten() != IGNORED).nonzero()[:, 0]
        real_labels = labels.flatten()[real_positions]
        return batch["images"] | {
            "decoder_input_ids": shifted.masked_fill(shifted == IGNORED, tokenizer.pad_token_id),
            "real_positions": real_positions,
            "labels": real_labels.fill_(IGNORED) if batch["unused"] else real_labels,
        }

    def _choose(self, row: int, epoch: int) -> list[str]:
        captions, wanted = self.source.captions[row], self.captions_per_image
        if wanted is None or wanted >= len(captions):
            return captions
        # In turn, in an order of the image's own, so that every caption is used as often.
        order = np.random.default_rng([self.seed, row]).permutation(len(captions))
        return [captions[order[(epoch * wanted + offset) % len(captions)]] for offset in range(wanted)]


def make_loader(batches: torch.utils.data.Dataset, plan: BatchPlan, workers: int, pin: bool) -> DataLoader:
    return DataLoader(
        batches,
        batch_sampler=plan,  # type: ignore[arg-type]  # a batch is a Share, not a list
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_leave_process_group,
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_process_group(worker: int) -> None:
    """Ctrl-C goes to the whole group, and a dead worker would end the run before it has saved."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()
