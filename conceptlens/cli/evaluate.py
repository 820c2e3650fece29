"""Score a fitted model against DATA's annotations, and print the figures as JSON."""

import argparse
import json

from conceptlens.cli.options import add_data_options, add_running_options, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser, "annotated photos or captions")
    parser.add_argument("--model", required=True, metavar="DIR", help="an extractor, a retriever, or fit's folder")
    parser.add_argument("--split", help='the split to score, or "all" (default: test, then validation)')
    add_running_options(parser)


def run(args: argparse.Namespace) -> None:
    from conceptlens.evaluation.evaluating import evaluate

    print(json.dumps(evaluate(**keywords(args)), indent=1))
