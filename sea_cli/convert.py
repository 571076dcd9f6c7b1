"""`sea convert camel`."""

import argparse
from pathlib import Path

from sea_cli.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = "a .pth file saved by CaMEL (Barraco et al., 2022)"
    camel = parser.add_subparsers(dest="kind", required=True).add_parser(
        "camel", help=summary, description=f"Import {summary}."
    )
    camel.add_argument("checkpoint", metavar="CHECKPOINT", type=Path, help="the .pth file")
    camel.add_argument("out", metavar="OUT", type=Path, help="a new folder for the model")
    camel.add_argument(
        "--tower",
        required=True,
        metavar="NAME",
        help="the tower that it was trained with, such as open_clip:RN50x16-quickgelu/openai; "
        "or none, for a model that takes features",
    )
    camel.add_argument(
        "--network", choices=("teacher", "student"), default="teacher", help="which one (default: teacher)"
    )


def run(args: argparse.Namespace) -> int:
    from modeling_sea.hub.camel import convert_camel

    convert_camel(
        args.checkpoint, args.out, None if args.tower.lower() == "none" else args.tower, args.network
    )
    print(printable(args.out))
    return 0
