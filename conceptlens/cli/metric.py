"""Make evaluate.load("scs") work from any folder, or undo that."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("install", "uninstall"),
        help="copy the SCS metric into the module cache of the evaluate library, or remove that copy",
    )


def run(args: argparse.Namespace) -> None:
    from conceptlens.metric import install_metric, uninstall_metric

    if args.action == "install":
        print(f"Copied SCS to {install_metric()}")
        print('evaluate.load("scs") now works from any folder. To undo: conceptlens metric uninstall')
    else:
        print("Removed SCS from evaluate's module cache." if uninstall_metric() else "SCS was not installed.")
