"""The flags that publish a run when it finishes. They are no part of its settings."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from sea_cli.train_flags import parsing

if TYPE_CHECKING:
    from modeling_sea.model.hub_upload import Publication

LICENSE_HELP = "the licence's id on the Hub, such as apache-2.0 (default: the model's own, or unknown)"
REVISION_HELP = "the branch to commit to; it is created if need be (default: main)"

_FLAGS = {
    "push_to_hub": (bool, "publish the best model when the run finishes, as `sea publish` does"),
    "hub_model_id": (str, "OWNER/NAME (default: the name of --output_dir, under your account)"),
    "hub_private_repo": (bool, "publish only to a private repository"),
    "hub_revision": (str, REVISION_HELP),
    "hub_license": (str, LICENSE_HELP),
}


def add_hub_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("publishing")
    for name, (kind, text) in _FLAGS.items():
        group.add_argument(f"--{name}", help=text, **parsing(kind))


def has_hub_flags(args: argparse.Namespace) -> bool:
    return any(getattr(args, name) for name in _FLAGS)


def checked_publication(args: argparse.Namespace, output_dir: str) -> "Publication | None":
    """Where this process is to publish the run, once the Hub has agreed to it."""
    from modeling_sea import SEAError
    from modeling_sea.model.hub_upload import Publication, open_repository

    if args.push_to_hub is None and has_hub_flags(args):
        raise SEAError("The --hub_ flags do nothing alone. Add --push_to_hub.")
    if not args.push_to_hub or os.environ.get("RANK", "0") != "0":
        return None
    repo_id = args.hub_model_id or Path(output_dir).resolve().name
    return open_repository(Publication(repo_id, args.hub_private_repo, args.hub_revision, args.hub_license))
