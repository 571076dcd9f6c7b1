"""Finds English captions that say one thing twice, as "a bathroom with a sink and a sink" does."""

import re
from itertools import pairwise

# A pair of words that ends in one of these may well come twice: "in a hat in a park".
_FUNCTION_WORD = re.compile(
    "a|an|the|his|her|its|their|some|and|or|is|are|to|of|in|on|at|with|by|for|from|it|them|up|down|next"
)
_WORD = re.compile(r"\w+(?:['’-]\w+)*")


def repeats_itself(caption: str) -> bool:
    """Whether a pair of words comes twice, or a word follows itself, directly or after "and"."""
    words = _WORD.findall(caption.lower())
    pairs = [pair for pair in pairwise(words) if not _FUNCTION_WORD.fullmatch(pair[1])]
    listed = [word for word in words if word != "and"]
    return len(set(pairs)) < len(pairs) or any(first == second for first, second in pairwise(listed))
