"""The flags that every command which reads annotations shares."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modeling_sea.data.options import DataOptions


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    """One flag for each field of `DataOptions`. Those not given are None, and take its defaults."""
    add = parser.add_argument_group("reading the annotations").add_argument
    add("--images", metavar="DIR", help="the images' folder (default: the annotation file's folder)")
    add("--encoding", metavar="NAME", help="of text files, such as cp1252 (default: utf-8-sig)")
    add("--image_column", metavar="NAME", help="the column of images, if its name is unusual")
    add("--caption_column", metavar="NAME", help="the column of captions, or several with commas between")
    add("--split_column", metavar="NAME", help="the column of splits, or `none` for a seeded split")
    add("--group_column", metavar="NAME", help="keep images with the same value here in one seeded split")
    add("--split_seed", type=int, metavar="N", help="for data that gives no splits (default: 0)")
    add("--validation_share", type=float, metavar="X", help="of a seeded split (default: 0.1)")
    add("--test_share", type=float, metavar="X", help="of a seeded split (default: 0.1)")
    add("--allow_urls", action="store_true", default=None, help="download images that are named by URL")
    add("--sheet", metavar="NAME", help="the workbook's sheet, if several hold captions")
    add("--dataset_config", metavar="NAME", help="a Hub dataset's configuration")


def data_options(args: argparse.Namespace, models: Sequence[str] = ()) -> "DataOptions":
    """The flags, and for those not given, the way that `models` split this data when they trained."""
    from modeling_sea.data.options import DataOptions
    from modeling_sea.inference.trained_splits import with_trained_splits

    values = {field.name: getattr(args, field.name) for field in dataclasses.fields(DataOptions)}
    given = {name: value for name, value in values.items() if value is not None}
    for model in models:
        given = with_trained_splits(given, model, args.data)
    return DataOptions(**given)
