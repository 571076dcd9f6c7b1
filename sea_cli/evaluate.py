"""`sea evaluate`: captions a split, scores the captions and writes a report."""

import argparse
import dataclasses
from pathlib import Path

from sea_cli.data_flags import add_data_flags, data_options
from sea_cli.model_flags import add_model_flags, load_model, model_names
from sea_cli.progress import print_note, with_progress
from sea_cli.score_table import add_score_flags, print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", required=True, metavar="DATA", help="annotations, in any supported layout")
    add("--split", default="test", help="the split to caption, or all (default: %(default)s)")
    add("--skip_bad", action="store_true", help="leave out images that are unreadable or have no caption")
    add(
        "--output_dir",
        metavar="DIR",
        help="for predictions.json and report.html (default: a new folder in ./evaluations)",
    )
    add("--overwrite", action="store_true", help="replace those two files if they exist")
    add_model_flags(parser, batches=True)
    add_score_flags(parser)
    add_data_flags(parser)


def run(args: argparse.Namespace) -> None:
    from modeling_sea.data.annotations import read_annotations
    from modeling_sea.data.splits import split_name
    from modeling_sea.inference.evaluation import ScoreKeeper, collect_examples
    from modeling_sea.inference.loading import locate_model
    from modeling_sea.inference.predictions import write_predictions
    from modeling_sea.inference.report import write_report
    from modeling_sea.inference.score_records import ScoreRecord, data_name, weights_fingerprint
    from modeling_sea.inference.streaming import Decoding, caption_images
    from modeling_sea.metrics.endings import bad_ending_share
    from modeling_sea.metrics.scoring import score_captions

    locations = [locate_model(name) for name in model_names(args)]
    annotations = read_annotations(args.data, data_options(args, locations))
    rows = annotations.usable([args.split], args.skip_bad).split(args.split)
    model_name = " + ".join(map(data_name, locations))
    data, split = data_name(args.data), split_name(args.split)
    predictions, report = _result_files(args, [model_name, Path(data).stem, split])
    model, processor = load_model(args)
    keeper = ScoreKeeper(locations[0], model) if len(locations) == 1 else None  # an ensemble has no folder

    decoding = Decoding(args.num_beams, args.max_new_tokens, float32=args.float32)
    results = caption_images(model, processor, list(rows["image"]), decoding, batch_size=args.batch_size)
    examples = collect_examples(rows, with_progress(results, len(rows)), args.skip_bad)
    captions = [example.caption for example in examples]
    write_predictions(predictions, [example.image_id for example in examples], captions)

    references = [example.references for example in examples]
    scores = score_captions(
        captions, references, tokenization=args.tokenization, meteor=args.meteor, spice=args.spice
    )
    record = ScoreRecord(
        weights=weights_fingerprint(model),
        data=data,
        split=split,
        images=len(examples),
        metrics=scores.metrics,
        bad_endings=bad_ending_share(captions),
        tokenization=scores.tokenization,
        decoding=decoding.settings(model),
    )
    if keeper:
        keeper.keep(record)
    endings = {"bad_endings": record.bad_endings} if args.json else {}
    printed = dataclasses.replace(scores, metrics=scores.metrics | endings)
    print_scores(printed, as_json=args.json, split=None if split == "all" else split)
    if not args.json:
        print(f"{record.bad_endings:.1%} of the captions end badly")
    write_report(report, model_name, record, scores, examples)
    print_note(f"Predictions: {predictions}")
    print_note(f"Report: {report}")


def _result_files(args: argparse.Namespace, subject: list[str]) -> list[Path]:
    from modeling_sea.inference.destinations import free_name, prepare

    folder = Path(args.output_dir) if args.output_dir else free_name(Path("evaluations"), subject)
    files = [folder / "predictions.json", folder / "report.html"]
    for file in files:
        prepare(file, "--output_dir", args.overwrite)
    return files
