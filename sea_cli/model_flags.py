"""The flags that every command which runs a model shares."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING


def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]+)/([1-9][0-9]*)", text)
    if not found or int(found[1]) > int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a part such as 1/4, 2/4, 3/4 or 4/4")
    return int(found[1]), int(found[2])


if TYPE_CHECKING:
    from modeling_sea import SEAForImageCaptioning, SEAProcessor


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_model_flags(parser: argparse.ArgumentParser, *, batches: bool) -> None:
    add = parser.add_argument_group("the model").add_argument
    several = "; repeat the flag for an ensemble" * batches
    add(
        "--model",
        action="append",
        metavar="M",
        help=f"a folder, a Hub id, base (the default), base-flickr8k or starter{several}",
    )
    parser.set_defaults(takes_ensemble=batches)
    add("--device", metavar="NAME", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add("--num_beams", type=positive, metavar="N", help="1 is greedy (default: the model's, usually 5)")
    add("--max_new_tokens", type=positive, metavar="N", help="the length limit (default: the model's)")
    add("--float32", action="store_true", help="on a GPU too, which otherwise runs in bfloat16")
    if batches:
        add("--batch_size", type=positive, metavar="N", help="images at once (default: 16, or 64 on a GPU)")


def load_model(args: argparse.Namespace) -> tuple[SEAForImageCaptioning, SEAProcessor]:
    from modeling_sea.inference.loading import load_models
    from modeling_sea.model.errors import SEAError

    if len(args.model or ()) > 1 and not args.takes_ensemble:
        raise SEAError("Give --model once. Only `sea caption` and `sea evaluate` take an ensemble.")
    return load_models(args.model or (), args.device)
