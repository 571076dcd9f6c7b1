"""`sea caption`: captions files, folders or URLs."""

from __future__ import annotations

import argparse
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from sea_cli.model_flags import add_model_flags, load_model, positive
from sea_cli.progress import print_note, print_result, with_progress
from sea_cli.shards import shard

if TYPE_CHECKING:
    from modeling_sea.inference.streaming import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="images, folders of them, or URLs (default: a sample photo)")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--output", metavar="FILE", help="write or continue a .jsonl, .csv or .json (COCO results) file")
    where("--txt", action="store_true", help="write a .txt beside each image that has none")
    add("--shard", type=shard, default=(0, 1), metavar="I/N", help="caption only the I-th of N parts")
    add("--top", type=positive, metavar="N", help="give the N best captions, with their log-probabilities")
    add("--prefix", metavar="TEXT", help="words that every caption starts with")
    add("--sentence_case", action="store_true", help="start with a capital, and end with a full stop")
    add_model_flags(parser, batches=True)


def run(args: argparse.Namespace) -> int:
    from modeling_sea.inference.caption_file import CaptionFile
    from modeling_sea.inference.image_files import sample_photo
    from modeling_sea.inference.loading import STARTER
    from modeling_sea.inference.streaming import Decoding, caption_images
    from modeling_sea.inference.text_beside import has_text, write_text
    from modeling_sea.inference.worklist import Worklist
    from modeling_sea.model.download import is_url
    from modeling_sea.model.errors import SEAError

    if args.txt and (not args.paths or any(map(is_url, args.paths))):
        raise SEAError("--txt writes beside your own files, so give files or folders, and no URL.")
    decoding = Decoding(
        args.num_beams, args.max_new_tokens, args.prefix, args.top, args.float32, args.sentence_case
    )
    with ExitStack() as stack:
        work = stack.enter_context(closing(Worklist(args.paths or [sample_photo()], args.shard)))
        output = None if args.output is None else stack.enter_context(CaptionFile(args.output, decoding))
        if output and not args.model and output.was_begun_by(STARTER):
            print_note(f"The starter began {args.output}, so it continues. A new --output would use base.")
            args.model = ["starter"]
        model, processor = load_model(args)
        total = len(work)
        if output:
            output.resume(work, model, processor)
        elif args.txt:
            work.discard_if(has_text)
        waiting, failed = len(work), 0
        results = caption_images(
            model, processor, work, decoding, batch_size=args.batch_size, allow_urls=True
        )
        for result in with_progress(results, waiting):
            if output:
                output.add(result)
            elif args.txt:
                write_text(result)
            failed += bool(result.error)
            _print(result)

    if not args.paths:
        print_note("That is a sample photo. For your own: sea caption photo.jpg, or sea caption FOLDER")
    elif total != 1 or output or args.txt:
        print_note(f"{waiting - failed:,} captioned, {failed:,} failed, {total - waiting:,} already done.")
    return 1 if 0 < failed == total else 0


def _print(result: Result) -> None:
    if result.error:
        print_note(result.error)
    for caption in result.captions:
        score = [] if caption.score is None else [f"{caption.score:.4f}"]
        print_result(result.image, caption.text, *score)
