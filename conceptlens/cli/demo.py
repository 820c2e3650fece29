"""Explain a few bundled photos; needs no data."""

import argparse

from conceptlens.cli.options import add_running_options, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="demo-output", metavar="DIR", help="where results go (default: demo-output)")
    add_running_options(parser)


def run(args: argparse.Namespace) -> None:
    from conceptlens.demo import run_demo

    print(run_demo(**keywords(args)).folder / "report.html")
