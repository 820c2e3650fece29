"""Build a data set with known concepts into a folder that datasets.load_dataset opens."""

import argparse

_BUILDER_OPTIONS = ("config", "encoder", "similarity", "regions", "pairs", "images")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="c-mnist, visual-genome, cub, monumai or coco-parts")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--variant", metavar="V", help="for c-mnist: complex, simple or spurious (default: all)")
    parser.add_argument("--size", type=int, metavar="N", help="rows of a variant, all splits together")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the same seed gives the same rows")
    parser.add_argument(
        "--source",
        metavar="PATH",
        help="the native files, instead of a download; for c-mnist IDX files or ylecun/mnist",
    )
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes (default: 1)")
    parser.add_argument("--device", help="where an LLM or the sentence encoder runs, such as cpu or cuda")
    parser.add_argument("--batch-size", type=int, default=64, metavar="N", help="of the sentence encoder (default: 64)")
    group = parser.add_argument_group("c-mnist")
    group.add_argument("--config", metavar="FILE", help="YAML or JSON settings: transformations, bins, rates")
    group.add_argument("--llm", metavar="MODEL", help="write the captions with this chat model, not the grammar")
    group.add_argument("--llm-url", metavar="URL", help="an OpenAI-compatible endpoint that serves --llm")
    group = parser.add_argument_group("visual-genome")
    group.add_argument("--encoder", metavar="MODEL", help="a sentence-transformers model (default: all-MiniLM-L6-v2)")
    group.add_argument("--similarity", type=float, help="highest cosine between a caption's regions (default: 0.5)")
    group.add_argument("--regions", type=int, metavar="N", help="most regions in a caption (default: 4)")
    group.add_argument("--pairs", type=int, metavar="N", help="most captions for an image (default: 5)")
    group = parser.add_argument_group("coco-parts")
    group.add_argument("--images", metavar="DIR", help="the photos' folder, if it is not inside --source")


def run(args: argparse.Namespace) -> None:
    from conceptlens.building import build_dataset
    from conceptlens.llm import load_chat

    options = {name: value for name in _BUILDER_OPTIONS if (value := getattr(args, name)) is not None}
    if args.llm_url and not args.llm:
        raise ValueError("--llm-url needs --llm, the name of the model that the endpoint serves.")
    if args.llm:
        options["chat"] = load_chat(args.llm, args.llm_url, args.device)
    build_dataset(
        args.name,
        args.out,
        variant=args.variant,
        size=args.size,
        seed=args.seed,
        source=args.source,
        workers=args.workers,
        device=args.device,
        batch_size=args.batch_size,
        **options,
    )
