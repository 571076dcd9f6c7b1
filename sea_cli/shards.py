"""The value of `--shard`."""

import argparse
import re


def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]+)/([1-9][0-9]*)", text)
    if not found or int(found[1]) > int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a part such as 1/4, 2/4, 3/4 or 4/4")
    return int(found[1]), int(found[2])
