"""Options that several commands share."""

import argparse
from typing import Any


def add_running_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: the best available)")
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), help="the backbone's precision")
    parser.add_argument("--batch-size", type=int, help="items per forward pass")


def add_strict_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="stop at an unreadable image instead of skipping it")


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The options given, as keyword arguments. Defaults live in the functions alone."""
    return {name: value for name, value in vars(args).items() if value is not None and name not in ("run", "debug")}
