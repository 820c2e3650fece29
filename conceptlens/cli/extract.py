"""Find the concepts in captions, and cluster them into a vocabulary."""

import argparse

from conceptlens.cli.options import add_caption_options, add_data_options, add_running_options, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser, "captions", images=False)
    parser.add_argument("--out", required=True, metavar="DIR", help="where concepts.jsonl and vocabulary.json go")
    parser.add_argument("--model", metavar="DIR", help="a fitted extractor (default: the labeller alone)")
    add_caption_options(parser)
    add_running_options(parser)


def run(args: argparse.Namespace) -> None:
    from conceptlens.extracting import extract

    extract(**keywords(args))
    print(args.out)
