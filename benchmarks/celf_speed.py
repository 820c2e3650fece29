"""CELF's inference as a multiple of the backbone's own: extraction, and retrieval with 500 concepts."""

from functools import partial

import torch

from benchmarks.common import celf_parser, median_seconds, save_result
from benchmarks.random_backbones import untrained_retriever
from conceptlens import read_data
from conceptlens.english import english_lexicon
from modeling_celf import CelfExtractor
from modeling_common.backbone_loading import load_backbone


@torch.no_grad()
def main() -> None:
    args = celf_parser(__doc__).parse_args()
    backbone = load_backbone(args.backbone)
    captions = [caption.text for _, caption in read_data(args.data / "coco").captions()[:8]]
    # Untrained updates cost what trained ones do.
    targets = [f"text.{layer}.{name}_proj" for layer in range(backbone.text_depth) for name in "qk"]
    extractor = CelfExtractor.from_backbone(backbone, lora_targets=targets)
    extractor.lexicon = english_lexicon()
    retriever = untrained_retriever(backbone, list(map(str, range(500))))
    input_ids = backbone.tokenize(backbone.tokenizer, captions, backbone.window)
    pixels = torch.randn(2, 3, *[retriever.config.preparation.size] * 2)
    jobs = {
        "text": partial(backbone.model.get_text_features, input_ids=input_ids),
        "extraction": partial(extractor.extract, captions),
        "image": partial(backbone.model.get_image_features, pixel_values=pixels),
        "retrieval": partial(retriever.forward, pixels),
    }
    seconds = median_seconds(jobs, rounds=7)
    ratios = {
        "extraction": seconds["extraction"] / seconds["text"],
        "retrieval": seconds["retrieval"] / seconds["image"],
    }
    save_result("celf_speed", {"backbone": args.backbone, **{name: round(ratio, 3) for name, ratio in ratios.items()}})


if __name__ == "__main__":
    main()
