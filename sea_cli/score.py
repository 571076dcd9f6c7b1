"""`sea score`: scores a file of captions against references, with no model."""

import argparse

from sea_cli.data_flags import add_data_flags, data_options
from sea_cli.score_table import add_score_flags, print_scores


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
    from modeling_sea.inference.matching import check_same_images, match_predictions
    from modeling_sea.inference.predictions import read_predictions
    from modeling_sea.metrics.bootstrap import paired_bootstrap
    from modeling_sea.metrics.scoring import score_captions

    files = [read_predictions(path) for path in (args.predictions, args.baseline) if path is not None]
    annotations = read_annotations(args.references, data_options(args))
    systems = [match_predictions(file, annotations, args.split, subset=args.subset) for file in files]
    check_same_images(systems[0], systems[-1])
    scores, *baseline = (
        score_captions(
            system.captions,
            system.references,
            tokenization=args.tokenization,
            meteor=args.meteor,
            spice=args.spice,
        )
        for system in systems
    )
    comparisons = None
    if baseline:
        comparisons = paired_bootstrap(scores, baseline[0], resamples=args.resamples, seed=args.seed)
    print_scores(scores, as_json=args.json, split=systems[0].split, comparisons=comparisons)
