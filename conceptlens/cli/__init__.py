"""The `conceptlens` command: flags to calls."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from conceptlens.cli import modelling, tools  # noqa: F401 (they declare the commands)
from conceptlens.cli.options import COMMANDS, keywords
from conceptlens.messages import enough_memory, logger
from dataset_scripts.text import reading


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="conceptlens", description="Concept-based explanations of image-text models.", allow_abbrev=False
    )
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, declare in COMMANDS.items():
        command = commands.add_parser(name, help=declare.__doc__, description=declare.__doc__, allow_abbrev=False)
        command.set_defaults(run=declare(command))
    return parser


@contextmanager
def _few_collections() -> Iterator[None]:
    """torch and transformers hold a million objects. Searching those for garbage, at the exit too, takes seconds."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 100 * old)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


@_few_collections()
def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows code page lacks most of users' letters
    args = _parser().parse_args(argv)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # they would fill a log file
    handler, level = logging.StreamHandler(), logger.level
    logger.addHandler(handler)
    with_source, warnings.formatwarning = warnings.formatwarning, lambda message, *_, **__: f"{message}\n"
    logger.setLevel(logging.INFO)
    try:
        with enough_memory(), reading(vars(args).pop("encoding", None)):  # here, so that it holds for lists too
            if (said := args.run(keywords(args))) is not None:
                print(said)
    except (ValueError, OSError) as error:
        if args.debug:
            raise
        print(f"conceptlens: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("conceptlens: interrupted; earlier results are unchanged.", file=sys.stderr)
        return 130
    finally:
        warnings.formatwarning = with_source
        logger.removeHandler(handler)
        logger.setLevel(level)
    return 0
