"""The student and teacher that a run starts from: new ones, those of `model`, or a checkpoint's."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from accelerate.utils import broadcast_object_list
from safetensors.torch import load_file

from modeling_sea.data.vocabulary import clip_tokenizer, learn_tokenizer
from modeling_sea.inference.loading import load_captioner
from modeling_sea.model.adding_names import add_names, respell_names
from modeling_sea.model.fingerprint import weights_fingerprint
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor
from modeling_sea.model.tower_library import DUAL_ENCODER
from modeling_sea.training.inputs import cache_root
from modeling_sea.training.run.folder import OTHER_NETWORK, new_model, read_pair
from modeling_sea.training.teacher import twin
from modeling_sea.training.tower_tuning import merged, start_tuning
from sea_runtime.caption_text import write_in_style
from sea_runtime.errors import SEAError
from sea_runtime.files.prefetch import in_batches
from sea_runtime.images.trained_images import TrainedImages
from sea_runtime.name_list import read_names
from sea_runtime.settings.training import DROPOUTS, Settings

logger = logging.getLogger(__name__)

TEACHER_FILE, UNMERGED_FILE = "teacher.safetensors", "unmerged_tower.safetensors"  # in a checkpoint
_EMBEDDING_CELLS = 8  # that a new model gets unasked, if it is to learn from sentences
_NAME_SLOTS = 16


class Networks(NamedTuple):
    student: SEAForImageCaptioning
    teacher: SEAForImageCaptioning | None
    processor: SEAProcessor
    loaded: str | None = None  # the starting model's fingerprint, before names or positions were added

    @property
    def as_saved(self) -> dict[str, SEAForImageCaptioning]:
        return {role: merged(network) for role, network in self.by_role.items()}

    @property
    def by_role(self) -> dict[str, SEAForImageCaptioning]:
        return {"student": self.student} | ({"teacher": self.teacher} if self.teacher else {})


def resumed_networks(checkpoint: Path, settings: Settings) -> Networks:
    student, processor = load_captioner(checkpoint)
    start_tuning(student, settings)
    if settings.tower_lora_rank and student.tower:
        student.tower.load_state_dict(load_file(checkpoint / UNMERGED_FILE))
    teacher = twin(student) if settings.teacher_decay else None
    if teacher:
        teacher.load_state_dict(load_file(checkpoint / TEACHER_FILE), strict=False)  # all that is not frozen
    return Networks(student, teacher, processor)


def starting_networks(settings: Settings, captions: Callable[[], Iterable[str]], has_text: bool) -> Networks:
    """`captions` gives all that will be learned, each time that it is called."""
    student, teacher, processor, loaded = (
        _continued(settings) if settings.model else _new(settings, captions(), has_text)
    )
    if student.tower is None:
        raise SEAError(f"{settings.model} has no vision tower, so it cannot learn from images.")
    if has_text and student.config.tuned_tower:
        raise SEAError(
            "A tuned tower no longer matches its text half. Learn from `text` first, and tune after."
        )
    if has_text and not student.config.embedding_cells:
        raise SEAError(
            f"{settings.model} does not read the embedding of a tower with a text half, so it cannot learn "
            f"from `text`. Give `model='base'`, or train a new model with `vision_tower='{DUAL_ENCODER}'`."
        )
    if processor.caption_style == "verbatim" and not processor.is_lossless:
        logger.warning("CLIP's tokenizer keeps neither case nor spacing, so captions will not be as typed.")
    limit = _length_limit(settings, processor, captions())
    processor.max_caption_tokens = limit
    if limit != student.config.max_position_embeddings:
        for network in filter(None, (student, teacher)):
            with torch.random.fork_rng(devices=[]):  # so that both draw the same new positions
                network.resize_position_embeddings(limit)
    teacher = (teacher or twin(student)) if settings.teacher_decay else None
    for network in filter(None, (student, teacher)):
        network.generation_config.num_beams = settings.num_beams
    return Networks(student, teacher, processor, loaded)


def _new(settings: Settings, captions: Iterable[str], has_text: bool) -> Networks:
    sizes = new_model(settings) | settings.given(*DROPOUTS, "max_position_embeddings")
    kind, resize_mode, vocab_size = (sizes.pop(name) for name in ("tokenizer", "resize_mode", "vocab_size"))
    style = settings.caption_style or "plain"
    if not sizes["vision_tower"]:
        raise SEAError(f"The recipe {settings.recipe} names no tower. Give `vision_tower`.")
    sizes["embedding_cells"] = sizes["embedding_cells"] or _EMBEDDING_CELLS * (
        has_text or bool(settings.names)
    )
    sizes["name_slots"] = _NAME_SLOTS * bool(settings.names)
    if kind == "clip":
        tokenizer = clip_tokenizer()
    else:
        learned = learn_tokenizer((write_in_style(caption, style) for caption in captions), vocab_size)
        (tokenizer,) = broadcast_object_list([learned])  # every process must number the tokens alike
    sizes |= {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    model = SEAForImageCaptioning.from_tower(vocab_size=len(tokenizer), **sizes)
    processor = SEAProcessor.from_config(
        model.config, tokenizer, resize_mode=resize_mode, caption_style=style
    )
    model.trained_images = TrainedImages(complete=True)
    _add_names(model, processor, settings)
    start_tuning(model, settings)
    return Networks(model, None, processor)


def _continued(settings: Settings) -> Networks:
    """SCST continues both networks of a run. Otherwise the one model starts both."""
    assert settings.model
    model, processor = load_captioner(settings.model, **settings.given(*DROPOUTS))
    weights = weights_fingerprint(model)  # before tuning adds the tower to it
    model.config.demote_repetition = False  # the new captions may be of a kind that repeats
    if settings.caption_style not in (None, processor.caption_style):
        processor.caption_style = settings.caption_style
        respell_names(model, processor)
    _add_names(model, processor, settings)
    start_tuning(model, settings)
    if settings.stage == "scst" and settings.teacher_decay:
        if pair := read_pair(Path(settings.model), model, weights):
            return Networks(pair["student"], pair["teacher"], processor, weights)
        logger.info(f"With no {OTHER_NETWORK} that can be used, {settings.model} starts both networks.")
    return Networks(model, None, processor, weights)


def _add_names(model: SEAForImageCaptioning, processor: SEAProcessor, settings: Settings) -> None:
    if settings.names:
        add_names(model, processor, read_names(settings.names), cache_root(settings))


def _length_limit(settings: Settings, processor: SEAProcessor, captions: Iterable[str]) -> int:
    """The limit that was asked for, or else the model's own, grown to fit the captions."""
    limit = settings.max_position_embeddings or processor.max_caption_tokens
    if settings.stage == "scst":
        return limit
    chunks = in_batches(captions, 2000)
    lengths = Counter(len(tokens) + 1 for chunk in chunks for tokens in processor.tokenize(chunk))
    if settings.max_position_embeddings is None and max(lengths) > limit:
        limit = max(lengths)
        logger.info(f"The length limit grows to {limit} tokens, to fit the captions.")
    if cut := sum(count for length, count in lengths.items() if length > limit):
        logger.warning(
            f"{cut:,} of {lengths.total():,} captions are cut to {limit} tokens. "
            f"To learn them whole, pass `max_position_embeddings={max(lengths)}`."
        )
    return limit
