"""Rewards for self-critical training: CIDEr-D in three conventions, or a function of the user's own."""

import importlib
import inspect
import re
import runpy
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modeling_sea.evaluation.clip_score import Matcher
from sea_runtime.caption_text import repeats_itself
from sea_runtime.errors import SEAError
from sea_runtime.metrics.cider import DocumentFrequencies, cider_d
from sea_runtime.metrics.endings import ends_badly
from sea_runtime.metrics.ngrams import Overlap, Sentences
from sea_runtime.metrics.scoring import check_references
from sea_runtime.metrics.tokenization import choose_tokenizer

# reward(captions, references, finished) -> (images, k). captions[i] holds image i's k captions, and
# finished[i] says of each whether it ended with the end token, not at the length limit.
# One that has a parameter named `images` also gets their paths, with None for an unseen photo.
Reward = Callable[..., ArrayLike]

CIDER_KINDS = ("eos", "camel", "clean")
_END = "<end of caption>"  # no token holds a space, so no caption can spell this


class CiderReward:
    """CIDEr-D, from 0 to 10, with document frequencies counted once from the training references.

    "eos" counts the end token as a word, and an image's references as one document. "camel" leaves
    the end token out, which rewards endings like "with a", and counts each reference as a document.
    "clean" is "eos", but pays nothing for a caption that ends badly, repeats itself or doubles a mark.
    """

    def __init__(
        self, training_references: Iterable[Sequence[str]], kind: str = "eos", tokenization: str = "auto"
    ) -> None:
        if kind not in CIDER_KINDS:
            raise SEAError(f"There is no CIDEr reward {kind!r}. Choose {' or '.join(CIDER_KINDS)}.")
        references = list(training_references)
        check_references(references)
        sizes = [len(captions) for captions in references]
        if kind == "camel":
            sizes = [1] * sum(sizes)
        if len(sizes) < 2:
            raise SEAError("The CIDEr reward is always 0 on fewer than two images. Train on more images.")
        self.kind = kind
        self.tokenization, self._tokenize = choose_tokenizer(tokenization, references)
        # Kept for the steps. Interned, a word takes a pointer and not a string.
        self._known = {text: tuple(map(sys.intern, self._tokens(text))) for text in chain(*references)}
        sentences = Sentences(self._known[text] for text in chain(*references))
        self._frequencies = DocumentFrequencies(sentences, sizes)

    def __call__(
        self,
        captions: Sequence[Sequence[str]],
        references: Sequence[Sequence[str]],
        finished: Sequence[Sequence[bool]],
    ) -> np.ndarray:
        check_references(references)
        candidates, truths = [], []
        for group, ends, truth in zip(captions, finished, references, strict=True):
            candidates.append([self._tokens(caption, end) for caption, end in zip(group, ends, strict=True)])
            truths.append([self._known.get(text) or self._tokens(text) for text in truth])
        if len({len(group) for group in candidates}) != 1:
            raise SEAError("The reward needs at least one image, and the same number of captions for each.")
        rewards = cider_d(Overlap(candidates, truths), self._frequencies).reshape(len(candidates), -1)
        if self.kind == "clean":
            return rewards * [[*map(_is_clean, group)] for group in captions]
        return rewards

    def _tokens(self, caption: str, finished: bool = True) -> list[str]:
        tokens = self._tokenize(caption)
        if finished and self.kind != "camel":
            tokens.append(_END)
        return tokens


def _is_clean(caption: str) -> bool:
    """CIDEr sees no punctuation, so a search's "A dog.." would earn as much as "A dog.", and be learned."""
    return not (ends_badly(caption) or repeats_itself(caption) or re.search(r"[.,;:!?] ?[.,;:!?]", caption))


def call_reward(reward: Reward, images: Sequence[str | None], *arguments: Any) -> np.ndarray:
    more = {"images": list(images)} if "images" in inspect.signature(reward).parameters else {}
    return np.asarray(reward(*arguments, **more), dtype=np.float32)


def with_match(reward: Reward, weight: float, matcher: Matcher) -> Reward:
    def mixed(captions: list[list[str]], references: Any, finished: Any, images: list[str]) -> np.ndarray:
        repeated = [image for image, own in zip(images, captions, strict=True) for _ in own]
        match = matcher.of_new_captions(repeated, [*chain(*captions)]).reshape(len(captions), -1)
        return call_reward(reward, images, captions, references, finished) + weight * match

    return mixed


def load_reward(
    name: str, training_references: Iterable[Sequence[str]], tokenization: str = "auto"
) -> Reward:
    """The reward named "eos", "camel", "clean", "module:function" or "file.py:function"."""
    if name in CIDER_KINDS:
        return CiderReward(training_references, name, tokenization)
    source, _, function = name.rpartition(":")
    if not source or not function:
        raise SEAError(
            f"There is no reward {name!r}. Give eos, camel, clean, module:function or file.py:function."
        )
    reward = _names_in(source).get(function)
    if not callable(reward):
        raise SEAError(f"The reward {name!r} is not there: {source} has no function {function!r}.")
    return reward


def _names_in(source: str) -> dict[str, object]:
    if source.endswith(".py"):
        path = Path(source).expanduser()
        if not path.is_file():
            raise SEAError(f"The reward's file {source} does not exist. Check the path before the colon.")
        return runpy.run_path(str(path))
    if all(part.isidentifier() for part in source.split(".")):
        try:
            return vars(importlib.import_module(source))
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):  # a fault inside the module keeps its traceback
                raise
    raise SEAError(f"The reward's module {source} is not installed. For a file, write file.py:function.")
