"""How far a run has come. It is saved with each checkpoint."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    step: int = 0
    start: dict[str, Any] | None = None  # the validation of --model, before any step
    best: dict[str, Any] | None = None  # {"step", "network", "cider", "record"}
    validations_since_best: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
