"""Captions any number of images, a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from modeling_sea.files.prefetch import in_batches, map_ahead, usable_cores
from modeling_sea.inference.devices import enough_memory, fast_precision
from modeling_sea.model.captioning import Caption, caption_batch
from modeling_sea.model.errors import SEAError
from modeling_sea.model.generation_sea_caption import default_generation_config
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor


@dataclass(frozen=True)
class Decoding:
    """How captions are searched for. What is None is left to the model's generation config."""

    num_beams: int | None = None
    max_new_tokens: int | None = None
    prefix: str | None = None  # words to continue
    top: int | None = None  # this many captions of each image, with their scores
    float32: bool = False  # even on a GPU
    sentence_case: bool = False
    prepend: str | None = None  # added to each caption, unseen by the model
    append: str | None = None

    def __post_init__(self) -> None:
        for name in ("num_beams", "max_new_tokens", "top"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int) and value > 0):
                raise SEAError(f"`{name}` must be a whole number above 0, not {value!r}.")
        if self.top and self.num_beams and self.top > self.num_beams:
            raise SEAError(f"`top={self.top}` needs as many beams. Raise `num_beams`, or leave it out.")

    def settings(self, model: SEAForImageCaptioning) -> dict[str, Any]:
        """What is in force, whether it was asked for or saved with the model."""
        saved, limit = model.generation_config.to_diff_dict(), model.config.max_position_embeddings
        own_limit = saved.get("max_new_tokens") or saved.get("max_length", limit + 1) - 1
        settings = {"num_beams": model.generation_config.num_beams, "max_new_tokens": min(own_limit, limit)}
        usual = default_generation_config(model.config).to_diff_dict()
        for name, value in saved.items():
            if name not in (*settings, "max_length", "_from_model_config") and value != usual.get(name):
                settings[name] = value
        demotion = {"demote_repetition": True} if model.config.demote_repetition else {}
        return settings | demotion | self._given(model)

    def options(self, model: SEAForImageCaptioning) -> dict[str, Any]:
        """For `caption_batch`."""
        options = self._given(model)
        options.pop("float32", None)
        if options.pop("top", None):
            options |= {"num_return_sequences": self.top, "with_scores": True}
        return options

    def _given(self, model: SEAForImageCaptioning) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value}
        if self.top and self.top > (model.generation_config.num_beams or 1):
            given.setdefault("num_beams", self.top)
        return given


class Result(NamedTuple):
    image: str
    captions: list[Caption]  # best first; none if the image could not be read
    error: str | None = None


Decoded = tuple[str, Tensor | str]  # an image's name, and its pixels or why there are none


def caption_images(
    model: SEAForImageCaptioning,
    processor: SEAProcessor,
    images: Iterable[str],
    decoding: Decoding = Decoding(),
    *,
    batch_size: int | None = None,
    allow_urls: bool = False,
) -> Iterator[Result]:
    """One result for each path, in order, computed on the model's device as they are asked for."""
    size = batch_size or (16 if model.device.type == "cpu" else 64)

    def decode(image: str) -> Decoded:
        # Shrunk in the thread that decoded it, so only one full-size photo for each thread exists.
        try:
            return image, processor.pixels(image, allow_url=allow_urls)
        except SEAError as error:
            return image, str(error)

    if _model_fills_the_cores(model.device):
        batches: Iterator[list[Decoded]] = (
            list(map_ahead(decode, names, size)) for names in in_batches(images, size)
        )
    else:
        batches = in_batches(map_ahead(decode, images, 2 * size), size)
    for batch in batches:
        readable = [pixels for _, pixels in batch if isinstance(pixels, Tensor)]
        captions = iter(_caption(model, processor, readable, decoding) if readable else ())
        for image, pixels in batch:
            yield Result(image, [], pixels) if isinstance(pixels, str) else Result(image, next(captions))


def _model_fills_the_cores(device: torch.device) -> bool:
    """If so, decoding takes turns with it: OpenMP's threads all wait for any one that lost its core."""
    return device.type == "cpu" and torch.get_num_threads() >= usable_cores()


def _caption(
    model: SEAForImageCaptioning, processor: SEAProcessor, pixels: list[Tensor], decoding: Decoding
) -> list[list[Caption]]:
    batch = torch.empty(len(pixels), *pixels[0].shape, pin_memory=model.device.type == "cuda")
    torch.stack(pixels, out=batch)
    with enough_memory(model.device, f"Lower `batch_size`, from {len(pixels)}."):
        return caption_inputs(model, processor, {"pixel_values": batch}, decoding)


def caption_inputs(
    model: SEAForImageCaptioning, processor: SEAProcessor, inputs: Mapping[str, Tensor], decoding: Decoding
) -> list[list[Caption]]:
    """One batch of pixels or features, without dropout and at the device's precision."""
    was_training = model.training
    try:
        with fast_precision(model.eval().device, decoding.float32):
            return caption_batch(model, processor, inputs, **decoding.options(model))
    finally:
        model.train(was_training)
