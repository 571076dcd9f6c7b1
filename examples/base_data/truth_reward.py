"""A reward under which a detail is worth saying only if it is likely to be true.

CIDEr pays for a right guess and charges almost nothing for a wrong one, so it teaches "sitting on a table".
"""

import re
from collections.abc import Sequence

import numpy as np

from base_data.sentences import Group
from modeling_sea.training.rewards import CiderReward

_COCO_SHARE, _WIDER_SHARE = 0.05, 0.15  # with more, captions shrink to a bare name, and CIDEr falls
_CLAIMS_NOTHING = re.compile(
    "an?|the|is|are|of|in|on|at|to|with|and|it|its|his|her|their|that|some|up|top|next|near|by|for|close"
)
# It asks for no capital, which a caption loses when it is scored with a name's kind in its place.
_WELL_FORMED = re.compile(r"(?!.*\b[Aa] (?!one|eu|ew)[aeio])[^.]*\w\.")
_IMPLIED = {  # by any of these words in a reference
    "person": "man woman boy girl child player lady guy people",
    "people": "men women boys girls children players crowd couple",
    "group": "several many some three four herd bunch crowd",
}


def _stem(word: str) -> str:
    return re.sub(r"(.)\1$", r"\1", re.sub(r"(?<=...)(?:ing|ed|es|s|e)$", "", word))


def unsupported_words(caption: str, references: Sequence[str]) -> int:
    """How many of its words say something that no reference says."""
    said, known = (re.findall(r"[a-z]+", text.lower()) for text in (caption, " ".join(references)))
    known += [word for word, others in _IMPLIED.items() if {*others.split()} & {*known}]
    return len({_stem(word) for word in said if not _CLAIMS_NOTHING.fullmatch(word)} - {*map(_stem, known)})


class TruthReward(CiderReward):
    """Each unsupported word takes a share of the reward, and more of it outside COCO."""

    def __init__(self, of_coco: Sequence[Group], wider: Sequence[Group]) -> None:
        super().__init__([*of_coco, *wider], "clean")
        self.wider = {*map(tuple, wider)}

    def __call__(
        self, captions: Sequence[Group], references: Sequence[Group], finished: Sequence[Sequence[bool]]
    ) -> np.ndarray:
        ciders = super().__call__(captions, references, finished)
        ciders *= [[bool(_WELL_FORMED.fullmatch(caption)) for caption in own] for own in captions]
        is_wider = np.array([[tuple(group) in self.wider] for group in references])
        counts = [
            [unsupported_words(caption, group) for caption in own]
            for own, group in zip(captions, references, strict=True)
        ]
        # Short references that agree give three times COCO's scores. A bare, true name must earn something.
        worth = np.where(is_wider, (ciders + 1) / 3 * (ciders > 0), ciders)
        return worth * (1 - np.where(is_wider, _WIDER_SHARE, _COCO_SHARE)) ** counts
