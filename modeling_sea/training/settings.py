"""Everything that describes a training run. `sea train xe --help` explains each setting."""

import copy
import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from modeling_sea.data.options import DataOptions
from modeling_sea.model.configuration_sea_caption import SEACaptionConfig
from modeling_sea.model.errors import SEAError
from modeling_sea.model.pixels import RESIZE_MODES

# The config's own, and then those that choose the tokenizer and the processor.
ARCHITECTURE = (
    *("vision_tower", "image_size", "grid_pooling", "vocab_size", "tie_word_embeddings", "learn_positions"),
    *("decoder_type", "d_model", "encoder_layers", "decoder_layers", "num_attention_heads", "head_dim"),
    *("context", "ffn_dim", "memory_slots", "sea_placement", "sea_suppression", "sea_gain"),
    *("embedding_cells", "tokenizer", "resize_mode"),
)
# What a new model has where neither its recipe nor a flag says.
_NEW_MODEL = {name: getattr(SEACaptionConfig(), name, None) for name in ARCHITECTURE} | {
    "vocab_size": 10_000,
    "tokenizer": "learned",
    "resize_mode": "stretch",
}
DROPOUTS = ("dropout", "feature_dropout", "word_dropout")
_CHOICES = {
    "stage": ("xe", "scst"),
    "lr_scheduler_type": ("constant", "linear", "cosine", "inverse_sqrt"),
    "distill_on": ("logits", "probs"),
    "keep": ("best", "teacher", "student"),
    "search": ("beam", "sample"),
    "optim": ("adamw", "muon"),
    "text_bridge": ("fitted", "noise"),
    "mixed_precision": ("auto", "no", "bf16", "fp16"),
    "tokenizer": ("clip", "learned"),
    "resize_mode": RESIZE_MODES,
}
_POSITIVE = (
    *("batch_size", "per_device_train_batch_size", "gradient_accumulation_steps", "captions_per_image"),
    *(
        "num_train_epochs",
        "max_steps",
        "patience",
        "learning_rate",
        "adam_epsilon",
        "num_beams",
        "eval_steps",
    ),
    *("save_steps", "logging_steps", "save_total_limit", "per_device_eval_batch_size", "ddp_timeout"),
)
_NOT_NEGATIVE = (
    "warmup_steps",
    "weight_decay",
    "max_grad_norm",
    "distillation_weight",
    "seed",
    "dataloader_num_workers",
    "text_noise",
)
_BELOW_ONE = ("teacher_decay", "label_smoothing_factor", "adam_beta1", "adam_beta2", *DROPOUTS)


def _harmless(default: Any = None) -> Any:
    """A setting that leaves the weights as they would be, so that a run may resume under another value."""
    return field(default=default, metadata={"harmless": True})


@dataclass(frozen=True)
class Settings:
    stage: str
    data: str = _harmless()  # what is in it is compared instead
    output_dir: str = _harmless()
    recipe: str = _harmless("small")
    # Of a shipped recipe, which a later release may retune.
    recipe_sections: dict[str, Any] | None = field(default=None, metadata={"harmless": True})
    data_options: DataOptions = field(default=DataOptions(), metadata={"harmless": True})
    skip_bad: bool = _harmless(False)

    model: str | None = None
    architecture: dict[str, Any] = field(default_factory=dict)  # of a new model
    max_position_embeddings: int | None = None
    caption_style: str | None = None
    dropout: float | None = None
    feature_dropout: float | None = None
    word_dropout: float | None = None

    batch_size: int = 20
    per_device_train_batch_size: int | None = None
    gradient_accumulation_steps: int = 1
    captions_per_image: int | None = None
    num_train_epochs: float = 10
    max_steps: int | None = None
    seed: int = 42
    mixed_precision: str = "auto"
    cache_features: bool = True
    mirror_images: bool = False

    learning_rate: float = 1e-4
    lr_scheduler_type: str = "constant"
    warmup_steps: float = 0
    weight_decay: float = 0.0
    adam_beta1: float = 0.9
    adam_beta2: float = 0.98
    adam_epsilon: float = 1e-8
    max_grad_norm: float = 0.0
    label_smoothing_factor: float = 0.0

    teacher_decay: float = 0.999
    teacher_warmup: bool = True
    distillation_weight: float = 0.0
    distill_on: str = "logits"

    reward: str = "eos"
    search: str = "beam"
    num_candidates: int = 5

    eval_steps: int | None = None
    num_beams: int = 5
    tokenization: str = "auto"
    keep: str = "best"
    patience: int = 5

    save_steps: int = _harmless(1000)
    save_total_limit: int = _harmless(1)
    store_tower: bool = True
    logging_steps: int = _harmless(50)
    report_to: tuple[str, ...] = _harmless(())
    run_name: str | None = _harmless()
    disable_tqdm: bool = _harmless(False)
    feature_cache_dir: str | None = _harmless()
    per_device_eval_batch_size: int = _harmless(50)
    dataloader_num_workers: int | None = _harmless()
    use_cpu: bool = _harmless(False)
    torch_compile: bool = _harmless(False)
    ddp_timeout: int = _harmless(7200)

    text: tuple[str, ...] = _harmless(())  # what is in them is compared instead
    text_share: float | None = None
    text_bridge: str = "fitted"
    text_noise: float = 1.0
    optim: str = "adamw"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            self._require([name], choices.__contains__, f"one of {', '.join(choices)}")
        self._require(_POSITIVE, lambda value: 0 < value < math.inf, "above 0")
        self._require(_NOT_NEGATIVE, lambda value: 0 <= value < math.inf, "0 or more")
        self._require(_BELOW_ONE, lambda value: 0 <= value < 1, "at least 0 and below 1")
        self._require(["num_candidates"], lambda value: value >= 2, "2 or more, to have a baseline")
        self._require(["seed"], lambda value: value < 2**32, "below 2^32")
        self._require(["text_share"], lambda value: 0 < value <= 1, "above 0 and at most 1")
        if self.lr_scheduler_type == "inverse_sqrt" and not self.warmup_steps:
            raise SEAError("--lr_scheduler_type inverse_sqrt needs --warmup_steps above 0.")
        if not self.teacher_decay and (self.distillation_weight or self.keep == "teacher"):
            raise SEAError("--teacher_decay 0 means no teacher. Add --distillation_weight 0 --keep student.")

    def _require(self, names: Any, holds: Any, wanted: str) -> None:
        values = vars(self) | self.architecture
        for name in names:
            if (value := values.get(name)) is not None and not holds(value):
                raise SEAError(f"--{name} must be {wanted}, not {value!r}.")

    @property
    def new_model(self) -> dict[str, Any]:
        """All of `ARCHITECTURE`."""
        return copy.deepcopy(_NEW_MODEL | self.architecture)

    def given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def decisive(self) -> dict[str, Any]:
        """The settings that the result depends on."""
        names = [each.name for each in fields(self) if not each.metadata.get("harmless")]
        # A schedule that does not look ahead is the same however long the run is made.
        if self.lr_scheduler_type in ("constant", "inverse_sqrt") and not 0 < self.warmup_steps < 1:
            names = [name for name in names if name not in ("num_train_epochs", "max_steps")]
        return self.new_model | {name: getattr(self, name) for name in names if name != "architecture"}
