"""Learn concepts from captioned photos, and train a model that finds them in new ones."""

import argparse

from conceptlens.cli.options import add_caption_options, add_data_options, add_running_options, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser, "captioned photos")
    parser.add_argument("--out", required=True, metavar="DIR", help="where the models, metrics and report go")
    parser.add_argument("--concepts", metavar="LIST_OR_FILE", help="your own list instead of the learnt vocabulary")
    parser.add_argument("--known-concepts", action="store_true", help="train on DATA's concepts, not its captions")
    parser.add_argument("--max-concepts", type=int, metavar="N", help="keep the commonest entries (default: 1000)")
    parser.add_argument("--backbone", metavar="ID_OR_DIR", help="a CLIP or SigLIP (default: SigLIP B/16)")
    parser.add_argument("--preset", choices=("quick", "paper"), help="the training schedule (default: quick)")
    parser.add_argument("--until", choices=("extractor", "vocabulary", "retriever"), help="stop after this stage")
    parser.add_argument("--full", action="store_true", help="fine-tune the whole backbone instead of using LoRA")
    parser.add_argument("--registers", type=int, metavar="N", help="register tokens while training the extractor")
    parser.add_argument("--self-contained", action="store_true", help="save the backbone with each model")
    add_caption_options(parser)
    add_running_options(parser)


def run(args: argparse.Namespace) -> None:
    from conceptlens.fitting.fit import fit

    print(fit(**keywords(args)).folder / "report.html")
