"""`sea score`: scores a file of captions against references, with no model."""

import argparse

from sea_cli.score_table import add_score_flags, print_scores
from sea_cli.settings_flags import add_data_flags, given
from sea_settings.data import DataOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--predictions",
        required=True,
        metavar="FILE",
        help="COCO results JSON, or `sea caption`'s JSONL or CSV",
    )
    parser.add_argument(
        "--references", required=True, metavar="DATA", help="annotations, in any supported layout"
    )
    parser.add_argument(
        "--split", help="the split to score, or all (default: the one that the predictions cover)"
    )
    parser.add_argument(
        "--subset",
        action="store_true",
        help="score only the images that predictions and references both hold",
    )
    parser.add_argument("--skip_bad", action="store_true", help="leave out references that cannot be read")
    add_score_flags(parser)
    group = parser.add_argument_group("comparing two systems")
    group.add_argument(
        "--baseline", metavar="FILE", help="other predictions, to compare by a paired bootstrap"
    )
    group.add_argument("--resamples", type=int, default=10_000, metavar="N", help="default: %(default)s")
    group.add_argument(
        "--seed", type=int, default=0, metavar="N", help="of the bootstrap (default: %(default)s)"
    )
    add_data_flags(parser)


def run(args: argparse.Namespace) -> None:
    from modeling_sea.data.annotations import read_annotations
    from modeling_sea.data.settings_check import checked
    from modeling_sea.evaluation.matching import score_files
    from modeling_sea.metrics.bootstrap import paired_bootstrap

    annotations = read_annotations(args.references, checked(DataOptions, given(args))).readable(args.skip_bad)
    options = given(args, ["subset", "baseline", "tokenization", "meteor", "spice"])
    scores, split = score_files(args.predictions, annotations, args.split, **options)
    comparisons = (
        paired_bootstrap(scores[0], scores[1], resamples=args.resamples, seed=args.seed)
        if scores[1:]
        else None
    )
    print_scores(scores[0], as_json=args.json, split=split, comparisons=comparisons)
