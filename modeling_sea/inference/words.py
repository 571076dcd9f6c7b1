"""Joins a caption's tokens into the words that a reader sees."""

import os
from collections.abc import Callable

import regex

# After a space, or beside a character of a script that has none, but never before a mark or a full stop.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_BOUNDARY = regex.compile(rf"(?=\s)|(?<=\s)|(?={_UNSPACED})(?!\p{{M}})|(?<={_UNSPACED})(?![\p{{M}}\p{{P}}])")


def group_tokens(tokens: list[int], decode: Callable[[list[int]], str]) -> list[tuple[str, slice]]:
    """Each word, and which tokens wrote it.

    Found by decoding ever more tokens, which holds for any tokenizer, and for tokens that are only a
    part of a letter's bytes.
    """
    text = decode(tokens)
    words = []
    first = start = 0  # of the word so far: its first token, and its place in the text
    for count in range(1, len(tokens) + 1):
        end = len(os.path.commonprefix([decode(tokens[:count]), text]))  # noqa: RUF071 (not paths)
        if (word := text[start:end].strip()) and (end == len(text) or _BOUNDARY.match(text, end)):
            words.append((word, slice(first, count)))
            first, start = count, end
    return words
