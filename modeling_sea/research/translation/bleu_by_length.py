"""sacreBLEU, overall and by the length of the source."""

from collections.abc import Sequence
from typing import NamedTuple

from sacrebleu import BLEU

_LENGTHS = {"1-8": range(1, 9), "9-12": range(9, 13), "13-16": range(13, 17), "17+": range(17, 2**31)}


class Bleu(NamedTuple):
    source_words: str
    sentences: int
    score: float


def bleu_by_length(
    sources: Sequence[str], translations: Sequence[str], references: Sequence[str]
) -> tuple[list[Bleu], str]:
    """The score of all sentences first, and sacreBLEU's signature."""
    metric, scores = BLEU(), []
    for name, lengths in ({"all": range(2**31)} | _LENGTHS).items():
        if chosen := [n for n, source in enumerate(sources) if len(source.split()) in lengths]:
            found = metric.corpus_score([translations[n] for n in chosen], [[references[n] for n in chosen]])
            scores.append(Bleu(name, len(chosen), found.score))
    return scores, str(metric.get_signature())
