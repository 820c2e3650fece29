"""How a command is declared, and the options that several share."""

import argparse
from collections.abc import Callable
from typing import Any

import conceptlens
from conceptlens.messages import InputError, logger

ANY_BACKBONE = "a CLIP, SigLIP or OpenCLIP, or what calibrate, teach or fit wrote (default: SigLIP 2 B/16)"
_ROLES = ("image", "caption", "label", "split", "concept", "mask", "group")


# From the options given, to what to print. `conceptlens` imports the heavy libraries only when it is called.
Run = Callable[[dict[str, Any]], object]
Command = Callable[[argparse.ArgumentParser], Run]
COMMANDS: dict[str, Command] = {}


def command(declare: Command) -> Command:
    """Its name and docstring are the sub-command's. It adds the flags to a parser, and returns what runs."""
    COMMANDS[declare.__name__] = declare
    return declare


def encoding_option(group: argparse._ActionsContainer) -> None:
    group.add_argument("--encoding", metavar="NAME", help="of text that is not Unicode, as cp1251 (default: cp1252)")


def data_options(
    parser: argparse.ArgumentParser, holding: str, uses: str, images: bool = True, optional: bool = False
) -> None:
    """`uses` are the roles that the command has a use for. Any other column can only be left unread."""
    forms = f"{holding}: a file, a folder, a table or a Hub data set"
    parser.add_argument("data", metavar="DATA", nargs="?" if optional else None, help=forms)
    group = parser.add_argument_group("reading DATA")
    group.add_argument("--variant", metavar="V", help="the configuration of a data set that has several")
    encoding_option(group)
    for role in _ROLES:
        text = "rows that belong together, such as a patient's" if role == "group" else "its unusual name, or none"
        group.add_argument(
            f"--{role}-column", metavar="NAME", help=text if role in uses else "none, to leave it unread"
        )
    parser.set_defaults(unused=[role for role in _ROLES if role not in uses])
    if images:
        group.add_argument("--strict", action="store_true", help="stop at an unreadable image instead of skipping it")


def running_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running")
    group.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: the best available)")
    group.add_argument(
        "--dtype",
        choices=("fast", "float32", "float16", "bfloat16"),
        help="the backbone's precision (default: fast)",
    )
    group.add_argument("--batch-size", type=int, metavar="N", help="items per forward pass")


def caption_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("concepts from captions")
    group.add_argument("--labeller", help="default, given (the concept column), none, or a chat model's name")
    group.add_argument("--labeller-url", metavar="URL", help="an OpenAI-compatible endpoint that serves that model")
    group.add_argument("--region-words", metavar="LIST", help='further words that are never concepts, as "bird,sky"')
    group.add_argument("--min-images", type=int, metavar="N", help="the images that a phrase needs (default: 2)")
    group.add_argument("--coverage", type=float, help="the share of mentions that the vocabulary keeps (default: 0.97)")
    group.add_argument("--blocklist", metavar="LIST_OR_FILE", help="words and phrases to keep out of the vocabulary")
    group.add_argument("--encoder", metavar="MODEL", help="the sentence-transformers model that clusters phrases")
    group.add_argument("--seed", type=int, metavar="S", help="the same seed gives the same result (default: 0)")


def _say_what_was_read(data: Any, args: argparse.Namespace) -> None:
    from conceptlens.data.overview import overview
    from conceptlens.data.predictions import find_headings

    audited = []
    if "prediction_column" in args:
        found = find_headings(data, args.prediction_column, args.confidence_column)
        audited = [found.truth, found.prediction, found.confidence]
    logger.info("%s", overview(data, args.data, audited))


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The options given, as keyword arguments, with DATA read. Defaults live in the functions alone."""
    given = {name: value for name, value in vars(args).items() if value is not None and name not in ("run", "debug")}
    columns = {role: given.pop(f"{role}_column") for role in _ROLES if f"{role}_column" in given}
    for role in given.pop("unused", ()):
        if columns.get(role, "none") != "none":
            logger.warning("This command has no use for a %s column, so --%s-column changes no result.", role, role)
    if "data" in given:
        given["data"] = conceptlens.read_data(args.data, variant=given.pop("variant", None), columns=columns)
        _say_what_was_read(given["data"], args)
    elif "data" in args and (columns or "variant" in given):
        raise InputError("--variant and the column options describe DATA. Name DATA, or leave them out.")
    return given
