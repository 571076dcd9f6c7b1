"""`sea train xe` and `sea train scst`."""

import argparse
import logging
from typing import TYPE_CHECKING

from sea_cli.data_flags import data_options
from sea_cli.hub_flags import add_hub_flags, checked_publication, has_hub_flags
from sea_cli.terminal import printable
from sea_cli.train_flags import add_train_flags, given_flags

if TYPE_CHECKING:
    from modeling_sea.model.hub_upload import Publication
    from modeling_sea.training.run import Run

_STAGES = {
    "xe": "train with cross-entropy; with no flags, a short demonstration",
    "scst": "continue a model with self-critical training, which raises CIDEr",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stages = parser.add_subparsers(dest="stage", required=True)
    for stage, summary in _STAGES.items():
        usage = f"sea train {stage} {'--model RUN ' * (stage == 'scst')}--data DATA --output_dir RUN [flags]"
        command = stages.add_parser(stage, help=summary, description=summary, usage=usage)
        add_train_flags(command, stage)
        add_hub_flags(command)


def run(args: argparse.Namespace) -> int:
    from modeling_sea import SEAError
    from modeling_sea.training.recipe_files import resolve_settings
    from modeling_sea.training.train import train

    flags = given_flags(args)
    if args.stage == "xe" and not flags and not has_hub_flags(args):
        from sea_cli.train_demonstration import demonstrate

        return demonstrate()
    options = data_options(args, [args.model] if args.model and args.data else [])
    settings = resolve_settings(args.stage, flags | {"data_options": options})
    if not (settings.data or settings.text) or not settings.output_dir:
        raise SEAError("Give both --data, the annotations, and --output_dir, a folder for the run.")
    publication = checked_publication(args, settings.output_dir)
    finished = train(settings)
    if not finished.finished:
        step = finished.progress.step
        logging.getLogger("modeling_sea").warning(
            f"Stopped and saved at step {step}. Repeat the command to go on."
        )
        return 128 + finished.stop_signal
    if finished.processes.is_main_process:
        print(_summary(finished), flush=True)
        if publication:
            _publish(finished, publication)
    return 0


def _publish(run: "Run", publication: "Publication") -> None:
    from modeling_sea import SEAError
    from modeling_sea.hub.publishing import publish

    try:
        print(f"It is published at {printable(publish(run.folder.path, publication))}")
    except SEAError as error:
        raise SEAError(f"{error}\nThe run is saved. Repeat the command to publish it.") from None


def _summary(run: "Run") -> str:
    start, best, folder = run.progress.start, run.progress.best, printable(run.folder.path)
    assert best
    if best["step"] == 0:
        return f"No epoch beat validation CIDEr {best['cider']:.1f}, so {folder} holds the starting model."
    before = f"{start['cider']:.1f} before training, and " if start else ""
    which = f"the {best['network']}, at epoch {best['step'] / run.plan.steps_per_epoch:.3g}"
    lines = [
        f"Validation CIDEr: {before}{best['cider']:.1f} at best ({which}).",
        f"That model is in {folder}.",
    ]
    if start and start["cider"] > best["cider"]:
        lines.append("It scores below its starting model. Try more images, or a lower --learning_rate.")
    return "\n".join(lines)
