"""The flags that every command which runs a model shares."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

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


def model_names(args: argparse.Namespace) -> list[str]:
    from modeling_sea.inference.loading import BASE

    return args.model or [str(BASE)]


def load_model(args: argparse.Namespace) -> tuple[SEAForImageCaptioning, SEAProcessor]:
    from modeling_sea.ensemble.ensemble import make_ensemble
    from modeling_sea.inference.devices import choose_device
    from modeling_sea.inference.loading import load_captioner
    from modeling_sea.model.errors import SEAError

    device, names = choose_device(args.device), model_names(args)
    if len(names) > 1 and not args.takes_ensemble:
        raise SEAError("Give --model once. Only `sea caption` and `sea evaluate` take an ensemble.")
    captioners = [load_captioner(name) for name in names]
    for name, (model, _) in zip(names, captioners, strict=True):
        if model.tower is None:
            raise SEAError(f"{name} has no vision tower: it takes image features, from Python, not images.")
    model, processor = make_ensemble(captioners, names) if len(names) > 1 else captioners[0]
    return model.to(device), processor
