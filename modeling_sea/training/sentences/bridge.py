"""Draws, from a sentence's embedding, one that its photo might have had. Both are `centred`."""

from typing import NamedTuple

import torch
from torch import Tensor

_PENALTIES = torch.logspace(-2, 3, 16, dtype=torch.float64)
_USUAL_COSINE = 0.4  # between a photo and its captions, with SigLIP on COCO


class Bridge(NamedTuple):
    """photo = offset + sentence @ matrix + (standard normal draws) @ scatter"""

    offset: Tensor
    matrix: Tensor
    scatter: Tensor

    def cross(self, sentences: Tensor, draws: Tensor) -> Tensor:
        return self.offset + sentences @ self.matrix + draws @ self.scatter


def noise_bridge(size: int) -> Bridge:
    """For when there are no pairs: the sentence's own direction, and the same noise in every other."""
    identity = torch.eye(size)
    scatter = ((1 - _USUAL_COSINE**2) / size) ** 0.5
    return Bridge(torch.zeros(size), _USUAL_COSINE * identity, scatter * identity)


def fitted_bridge(sentences: Tensor, photos: Tensor) -> Bridge:
    """A ridge regression from the pairs, and noise with the covariance of its errors.

    The penalty pulls toward a multiple of the identity, not toward zero, so that what the pairs never
    show still crosses as the dual encoder aligned it.
    """
    count, size = sentences.shape
    sentence_mean, photo_mean = sentences.double().mean(0), photos.double().mean(0)
    inputs, targets = sentences - sentence_mean, photos - photo_mean
    slope = (inputs * targets).sum() / inputs.square().sum().clamp(min=1e-12)
    rest = targets - slope * inputs
    left, singular, right = torch.linalg.svd(inputs, full_matrices=False)
    rotated = left.T @ rest

    def unseen_errors(penalty: Tensor) -> Tensor:
        """Each pair's error if it had been left out of the fit."""
        kept = singular**2 / (singular**2 + penalty)
        leverage = left.square() @ kept + 1 / count
        return (rest - (left * kept) @ rotated) / (1 - leverage)[:, None]

    penalty = min(_PENALTIES, key=lambda each: float(unseen_errors(each).square().sum()))
    identity = torch.eye(size, dtype=torch.float64)
    matrix = slope * identity + right.T * (singular / (singular**2 + penalty)) @ rotated
    errors = unseen_errors(penalty)
    # Few pairs leave directions with no error at all, which the decoder would learn to trust.
    evenness = size / (size + 0.7 * count)
    covariance = torch.lerp(errors.T @ errors / count, identity * (errors.square().mean() + 1e-12), evenness)
    scatter = torch.linalg.cholesky(covariance).T
    return Bridge((photo_mean - sentence_mean @ matrix).float(), matrix.float(), scatter.float())
