"""Finds many integer keys at once in a large, fixed set."""

import numpy as np

_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two keys are scrambled alike


class KeyIndex:
    """A binary search would miss the CPU's cache at most of its steps, one after another.

    Scrambled keys are spread evenly, so their top bits say where to start, a few rows short at most.
    """

    def __init__(self, keys: np.ndarray) -> None:
        scrambled = _scramble(keys)
        order = scrambled.argsort()
        # The last row stops every search.
        self._keys = np.append(scrambled[order], np.uint64(np.iinfo(np.uint64).max))
        self._positions = np.append(order, -1).astype(np.int32)
        bits = len(keys).bit_length() + 1
        self._shift = np.uint64(64 - bits)
        lowest = np.arange(1 << bits, dtype=np.uint64) << self._shift
        self._starts = self._keys.searchsorted(lowest).astype(np.int32)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's position among those that the index was made from, or -1."""
        wanted = _scramble(keys)
        row = self._starts[wanted >> self._shift].astype(np.int64)
        while (short := (found := self._keys[row]) < wanted).any():
            row += short
        return np.where(found == wanted, self._positions[row], -1)


def _scramble(keys: np.ndarray) -> np.ndarray:
    return keys.astype(np.uint64) * _SCRAMBLER
