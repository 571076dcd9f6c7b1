"""`sea calibrate`."""

import argparse

from sea_cli.settings_flags import add_data_flags, given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's folder, which gets a confidence.json")
    add(
        "--data", required=True, metavar="DATA", help="annotations, with a validation split that is new to it"
    )
    add("--skip_bad", action="store_true", help="leave out images that are unreadable or have no caption")
    add("--device", metavar="NAME", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add_data_flags(parser)


def run(args: argparse.Namespace) -> None:
    from modeling_sea import calibrate

    fitted = calibrate(args.model, args.data, skip_bad=args.skip_bad, device=args.device, **given(args))
    print(
        f"Confidence is the chance of CIDEr-D {fitted.good_cider:.0f} or more. It is in the model's folder."
    )
