"""CIDEr-D (Vedantam et al., 2015), on pycocoevalcap's scale: from 0 to 10."""

from collections.abc import Iterator, Sequence

import numpy as np

from modeling_sea.metrics.ngrams import MAX_ORDER, NGrams, Overlap, Sentences

_SIGMA = 6.0  # the width of the length penalty, in tokens


def cider_d(overlap: Overlap, frequencies: "DocumentFrequencies | None" = None) -> np.ndarray:
    """Each candidate's score. Without `frequencies`, the scored images are the documents."""
    weights = frequencies.weights(overlap) if frequencies else _own_weights(overlap)
    # pycocoevalcap measures a sentence in bigrams, which differs from words for an empty one.
    lengths = np.maximum(overlap.sentences.lengths - 1.0, 0)
    total = np.zeros(overlap.candidates)
    for matches, weight in zip(overlap.orders, weights, strict=True):
        value = matches.count * weight[matches.gram]
        norm = np.sqrt(np.bincount(matches.sentence, value**2, minlength=len(lengths)))
        norm[norm == 0] = 1
        candidate, reference = matches.sentence[matches.in_candidate], matches.sentence[matches.in_reference]
        clipped = np.minimum(value[matches.in_candidate], value[matches.in_reference])
        cosine = clipped * value[matches.in_reference] / (norm[candidate] * norm[reference])
        penalty = np.exp(-((lengths[candidate] - lengths[reference]) ** 2) / (2 * _SIGMA**2))
        total += np.bincount(candidate, cosine * penalty, minlength=overlap.candidates)
    return 10 * total / MAX_ORDER / overlap.references_per_image[overlap.candidate_image]


def _own_weights(overlap: Overlap) -> Iterator[np.ndarray]:
    images = len(overlap.references_per_image)
    for matches in overlap.orders:
        held = matches.sentence >= overlap.candidates
        counts = _count_documents(matches.gram[held], overlap.image[matches.sentence[held]], matches.ngrams)
        yield np.log(images / np.maximum(counts, 1))


def _count_documents(gram: np.ndarray, document: np.ndarray, ngrams: NGrams) -> np.ndarray:
    """How many documents hold each of `ngrams`, given where each occurs."""
    pairs = gram.astype(np.int64) << 32
    pairs |= document
    pairs.sort()
    first = np.ones(len(pairs), dtype=bool)
    first[1:] = pairs[1:] != pairs[:-1]
    pairs >>= 32
    return np.bincount(pairs[first], minlength=len(ngrams))


class DocumentFrequencies:
    """How many documents of a corpus hold each n-gram. Counted once; scoring adds nothing to it."""

    def __init__(self, sentences: Sentences, sentences_per_document: Sequence[int]) -> None:
        self._documents = len(sentences_per_document)
        self._words = {word: index for index, word in enumerate(sentences.words)}
        self._tables = []
        document = np.repeat(np.arange(self._documents, dtype=np.int32), sentences_per_document)
        for ngrams in sentences.ngrams():
            counts = _count_documents(ngrams.gram, document[ngrams.sentence], ngrams)
            # Most n-grams are in one document, and weigh the same as those in none.
            kept = np.flatnonzero(counts > 1)
            keys = self._key(ngrams.prefix[kept], ngrams.word[kept])
            # A last row that matches nothing gives every search a row to land on.
            self._tables.append(
                (np.append(keys, np.iinfo(np.int64).max), np.append(kept, -1), np.append(counts[kept], 1))
            )

    def weights(self, overlap: Overlap) -> Iterator[np.ndarray]:
        """For each order, the inverse document frequency of each n-gram in `overlap`."""
        word = np.array([self._words.get(word, -1) for word in overlap.sentences.words], dtype=np.int64)
        number = np.zeros(1, dtype=np.int64)  # the corpus's numbers for the order below; -1 if it has none
        for matches, (keys, numbers, counts) in zip(overlap.orders, self._tables, strict=True):
            wanted = self._key(number[matches.ngrams.prefix], word[matches.ngrams.word])
            row = np.searchsorted(keys, wanted)
            row[keys[row] != wanted] = -1
            number = numbers[row]
            yield np.log(self._documents / counts[row])

    @staticmethod
    def _key(prefix: np.ndarray, word: np.ndarray) -> np.ndarray:
        """Sorts as (prefix, word) does, and is negative, so in no table, if either is -1."""
        return prefix.astype(np.int64) << 32 | word
