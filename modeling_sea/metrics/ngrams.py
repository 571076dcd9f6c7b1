"""Sentences as integer arrays, and the counts of their n-grams, which BLEU and CIDEr-D share."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

MAX_ORDER = 4


class Sentences:
    """Tokenized sentences laid end to end, each word replaced by its index in `words`."""

    def __init__(self, sentences: Iterable[Sequence[str]]) -> None:
        index: dict[str, int] = defaultdict(count().__next__)
        tokens, lengths = array("i"), array("i")
        for sentence in sentences:
            tokens.extend(map(index.__getitem__, sentence))
            lengths.append(len(sentence))
        self.words = list(index)
        self.tokens = np.asarray(tokens)
        self.lengths = np.asarray(lengths)

    def ngrams(self) -> Iterator["NGrams"]:
        """Orders 1 to 4. An n-gram is a shorter one plus a word, so its number is exact, not a hash."""
        size = max(len(self.words), 1)
        sentence = np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)
        ends = np.cumsum(self.lengths, dtype=np.int32)
        start = np.arange(len(self.tokens), dtype=np.int32)
        gram = np.zeros_like(start)
        for offset in range(MAX_ORDER):
            fits = start + offset < ends[sentence]
            sentence, start, gram = sentence[fits], start[fits], gram[fits]
            keys, gram = _number(gram.astype(np.int64) * size + self.tokens[start + offset])
            prefix, word = (part.astype(np.int32) for part in np.divmod(keys, size))
            yield NGrams(prefix, word, sentence, gram)


def _number(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(keys, return_inverse=True)` in half the memory, which counts at COCO's size."""
    order = keys.argsort()
    keys = keys[order]
    first = np.ones(len(keys), dtype=bool)
    first[1:] = keys[1:] != keys[:-1]
    numbers = np.empty(len(keys), dtype=np.int32)
    numbers[order] = np.cumsum(first, dtype=np.int32) - 1
    return keys[first], numbers


@dataclass(frozen=True)
class NGrams:
    """The n-grams of one order, numbered from 0 in the order of (prefix, word)."""

    # One entry for each distinct n-gram: its number in the order below (0 for unigrams), and last word.
    prefix: np.ndarray
    word: np.ndarray
    # One entry for each occurrence.
    sentence: np.ndarray
    gram: np.ndarray

    def __len__(self) -> int:
        return len(self.word)


@dataclass(frozen=True)
class Matches:
    """For one order: how often each sentence holds each n-gram, and which of those entries pair up."""

    ngrams: NGrams
    # One entry for each n-gram that a sentence holds.
    sentence: np.ndarray
    gram: np.ndarray
    count: np.ndarray
    # Indices of entries: a candidate's n-gram, and the same n-gram in a reference of its image.
    in_candidate: np.ndarray
    in_reference: np.ndarray


class Overlap:
    """The n-grams that candidates share with their images' references. Both are grouped by image.

    Sentences are numbered candidates first, then references.
    """

    def __init__(
        self, candidates: Sequence[Sequence[Sequence[str]]], references: Sequence[Sequence[Sequence[str]]]
    ) -> None:
        images = np.arange(len(references))
        self.references_per_image = np.array([len(group) for group in references])
        self.candidate_image = np.repeat(images, [len(group) for group in candidates])
        self.reference_image = np.repeat(images, self.references_per_image)
        self.image = np.concatenate([self.candidate_image, self.reference_image])
        self.candidates = len(self.candidate_image)
        self.sentences = Sentences(chain(*candidates, *references))
        self.orders = [self._match(ngrams) for ngrams in self.sentences.ngrams()]

    def _match(self, ngrams: NGrams) -> Matches:
        total = len(self.image)
        entries, counts = np.unique(
            ngrams.gram.astype(np.int64) * total + ngrams.sentence, return_counts=True
        )
        gram, sentence = np.divmod(entries, total)
        candidate = np.flatnonzero(sentence < self.candidates)
        reference = np.flatnonzero(sentence >= self.candidates)
        # Entries are sorted by n-gram, then sentence, so each side's keys are sorted too.
        key = gram * len(self.references_per_image) + self.image[sentence]
        first = np.searchsorted(key[reference], key[candidate], side="left")
        found = np.searchsorted(key[reference], key[candidate], side="right") - first
        runs = np.arange(found.sum()) + np.repeat(first - (np.cumsum(found) - found), found)
        return Matches(ngrams, sentence, gram, counts, np.repeat(candidate, found), reference[runs])
