"""What a reward must know of a model's names, or it would teach "dog" in place of "beagle"."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from modeling_sea.model.name_bank import NameBank
from modeling_sea.model.processing_sea_caption import SEAProcessor

Texts = list[list[str]]  # each image's captions


class Naming:
    def __init__(self, bank: NameBank, processor: SEAProcessor, weight: float, broadens: bool) -> None:
        """
        Args:
            weight: Of the chances of the offered names that a caption has, by name or by kind.
            broadens: Whether a caption may also be scored with its names' kinds in their place.
        """
        self.bank, self.weight, self.broadens = bank, weight, broadens
        self.forms = [processor.decode(forms) for forms in bank.spelled()]
        self.kinds, self.takes_an = bank.kinds.tolist(), bank.traits[:, 1].tolist()

    def rewards(self, reward: Callable[[Texts], np.ndarray], texts: Texts, embeddings: Tensor) -> np.ndarray:
        rows, chances, _ = (each.tolist() for each in self.bank.offer(embeddings))
        broad = [
            [self._broadened(text, own) for text in group] for group, own in zip(texts, rows, strict=True)
        ]
        rewards = np.maximum(reward(texts), reward(broad)) if self.broadens else reward(texts)
        named = [
            [self._named(text, *offer) for text in group]
            for group, *offer in zip(broad, rows, chances, strict=True)
        ]
        # A caption that earns nothing, such as one that repeats itself, earns nothing by its names either.
        return rewards + self.weight * np.array(named, np.float32) * (rewards > 0)

    def _broadened(self, text: str, rows: Sequence[int]) -> str:
        for row in rows:
            if (kind := self.kinds[row]) == row:
                continue
            (one, many), (kind_one, kind_many) = self.forms[row], self.forms[kind]
            if one in text or many in text:
                article = "an" if self.takes_an[kind] else "a"
                text = _replaced(text, f"an? {re.escape(one)}", f"{article} {kind_one}")
                text = _replaced(_replaced(text, re.escape(one), kind_one), re.escape(many), kind_many)
        return text

    def _named(self, broad: str, rows: Sequence[int], chances: Sequence[float]) -> float:
        words = f" {re.sub(r'[.,]', '', broad)} "
        return sum(
            chance
            for row, chance in zip(rows, chances, strict=True)
            if any(f" {form} " in words for form in self.forms[self.kinds[row]])
        )


def _replaced(text: str, pattern: str, words: str) -> str:
    return re.sub(rf"(?<!\w){pattern}(?!\w)", lambda _: words, text, flags=re.IGNORECASE)
