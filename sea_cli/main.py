"""Chooses the command, and turns a user's mistake into a short message."""

import argparse
import difflib
import importlib
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from sea_cli.terminal import printable

# Each is a module of this package with `add_arguments(parser)` and `run(args)`.
COMMANDS = {
    "caption": "caption photos, folders or URLs",
    "inspect": "show what is read from a set of annotations",
    "train": "train a captioner with cross-entropy (xe) or self-critical training (scst)",
    "evaluate": "caption a split and score the captions",
    "score": "score a file of captions against references",
    "explain": "draw where the decoder looked for each word",
    "demo": "caption photos in a browser",
    "publish": "upload a model to the Hugging Face Hub",
    "convert": "import a checkpoint from another implementation",
}


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, which later flags would make ambiguous, and keeps errors short."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **{**kwargs, "allow_abbrev": False})  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}\nSee `{self.prog} --help`.\n")

    def parse_known_args(self, args=None, namespace=None):  # type: ignore[no-untyped-def]
        # Refused here, not by the top parser, so that the suggestion comes from this command's flags.
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flag = next((word for word in unknown if word.startswith("-")), unknown[0]).split("=")[0]
            close = difflib.get_close_matches(flag, self._option_string_actions, n=1, cutoff=0.75)
            self.error(f"{flag} is not supported" + (f"; did you mean {close[0]}?" if close else "."))
        return parsed, unknown


def build_parser(chosen: str | None) -> Parser:
    parser = Parser(prog="sea", description="Train, score, publish and run SEA image captioners.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if name == chosen:
            module = importlib.import_module(f"sea_cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _log_to_standard_error() -> None:
    logger = logging.getLogger("modeling_sea")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def _hide_library_progress() -> None:
    """Transformers draws a bar for every load and save, however brief. Downloads keep theirs."""
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    args = build_parser(words[0] if words else None).parse_args(words)
    return run_command(f"sea {args.command}", lambda: args.run(args))


def run_command(name: str, work: Callable[[], int | None]) -> int:
    """Returns the exit status."""
    _log_to_standard_error()
    # Without huge pages, faulting in new tensors takes over a tenth of a CPU's time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        from modeling_sea.model.errors import SEAError
    except KeyboardInterrupt:
        return 130
    _hide_library_progress()
    try:
        return work() or 0
    except BrokenPipeError:  # as in `sea caption photos | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (SEAError, OSError) as error:
        lines = [printable(line) for line in str(error).splitlines()]
        print(f"{name}: " + "\n".join(lines), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
