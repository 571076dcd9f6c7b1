"""Scores a network on the validation split, with the work shared among processes."""

from dataclasses import dataclass

from accelerate import PartialState
from accelerate.utils import gather_object
from tqdm.auto import tqdm

from modeling_sea.data.features import ImageInputs
from modeling_sea.data.prefetch import in_batches, map_ahead
from modeling_sea.inference.devices import fast_precision
from modeling_sea.inference.score_records import (
    ScoreRecord,
    data_name,
    decoding_settings,
    weights_fingerprint,
)
from modeling_sea.metrics.endings import bad_ending_share
from modeling_sea.metrics.scoring import score_captions
from modeling_sea.model.captioning import Caption, caption_batch
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor
from modeling_sea.training.settings import Settings


@dataclass
class Validation:
    images: list[str]
    references: list[list[str]]
    inputs: ImageInputs
    processor: SEAProcessor
    settings: Settings
    name: str | None = None  # of data that the settings do not name

    def score(self, model: SEAForImageCaptioning) -> ScoreRecord:
        captions = [caption.text for caption in self.caption(model)]
        scores = score_captions(captions, self.references, tokenization=self.settings.tokenization)
        return ScoreRecord(
            weights=weights_fingerprint(model),
            data=self.name or data_name(self.settings.data),
            split="validation",
            images=len(captions),
            metrics=scores.metrics,
            bad_endings=bad_ending_share(captions),
            tokenization=scores.tokenization,
            decoding=decoding_settings(model),
        )

    def caption(self, model: SEAForImageCaptioning) -> list[Caption]:
        """Whole batches are dealt out, so each is computed just as one process would compute it."""
        state = PartialState()
        batches = list(in_batches(self.images, self.settings.per_device_eval_batch_size))
        own = batches[state.process_index :: state.num_processes]
        hidden = self.settings.disable_tqdm or not state.is_main_process
        loaded = tqdm(
            map_ahead(self.inputs.load, own, 4), "Validation", len(own), leave=False, disable=hidden
        )

        was_training = model.training
        model.eval()
        found = []
        with fast_precision(model.device, float32=self.settings.mixed_precision == "no"):
            for images, inputs in zip(own, loaded, strict=True):
                captions = caption_batch(model, self.processor, inputs)
                found += [(image, best) for image, (best, *_) in zip(images, captions, strict=True)]
        model.train(was_training)
        by_image = dict(gather_object(found))
        return [by_image[image] for image in self.images]
