"""The losses. Each is a sum, which a trainer divides by its count over the whole step."""

from torch import Tensor
from torch.nn import functional as F

from modeling_sea.model.processing_sea_caption import IGNORED


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Eq. 9, on (tokens, vocabulary) and (tokens,)."""
    return F.cross_entropy(
        logits.float(), labels, ignore_index=IGNORED, reduction="sum", label_smoothing=smoothing
    )


def distillation(student_logits: Tensor, teacher_logits: Tensor, on: str = "logits") -> Tensor:
    """Eq. 11 for each token: the mean over the vocabulary for logits, and the sum for probabilities."""
    student, teacher = student_logits.float(), teacher_logits.detach().float()
    if on == "probs":
        return F.mse_loss(student.softmax(-1), teacher.softmax(-1), reduction="none").sum(-1)
    return F.mse_loss(student, teacher, reduction="none").mean(-1)


def self_critical(log_probabilities: Tensor, real: Tensor, rewards: Tensor) -> Tensor:
    """Eq. 10, with the mean reward of an image's captions as their baseline.

    Args:
        log_probabilities: Of each token, (images, captions, length).
        real: False for padding, of the same shape.
        rewards: (images, captions)
    """
    advantages = rewards - rewards.mean(1, keepdim=True)
    mean_log_probabilities = log_probabilities.masked_fill(~real, 0).sum(-1) / real.sum(-1)
    return -(advantages * mean_log_probabilities).sum()
