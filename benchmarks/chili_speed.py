"""CHILI's cost as a multiple of transformers' own image encoding, on B/16 shapes with random weights."""

import argparse
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.common import median_seconds, save_result
from benchmarks.random_backbones import random_b16
from modeling_chili import ChiliModel, ChiliOutput
from modeling_chili.decomposition import EncodedConcepts, fold
from modeling_common.backbone import Backbone
from modeling_common.backbone_loading import load_backbone
from modeling_localizer.concept_parser import ParsedConcepts


def finished(job: Callable[[], object], device: str) -> None:
    job()
    if device != "cpu":
        torch.accelerator.synchronize()


@torch.no_grad()
def measure(backbone: Backbone, device: str, batch_size: int, rounds: int) -> dict[str, float]:
    model = ChiliModel.from_backbone(backbone).to(device)
    side = model.config.preparation.size
    pixels = torch.randn(batch_size, 3, side, side, device=device, dtype=model.dtype)
    width = model.backbone.trace(pixels).embedding.shape[1]
    jobs = {"plain": partial(model.backbone.model.get_image_features, pixel_values=pixels)}

    def decomposed(concepts: EncodedConcepts) -> ChiliOutput:
        return model.decompose(model.backbone.trace(pixels), concepts)

    for count in (10, 312):
        concepts = fold(
            backbone,
            ParsedConcepts.literal(torch.nn.functional.normalize(torch.randn(count, width, device=device), dim=-1)),
        )
        jobs[f"{count}_concepts"] = partial(decomposed, concepts)
    seconds = median_seconds({name: partial(finished, job, device) for name, job in jobs.items()}, rounds)
    plain = seconds.pop("plain")
    ratios = {name: round(value / plain, 3) for name, value in seconds.items()}
    return {"plain_ms_per_image": round(1000 * plain / batch_size, 2), **ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", help="time this one instead")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    dtype = getattr(torch, args.dtype)
    make: Callable[[str, torch.dtype], Backbone]
    make, names = (load_backbone, [args.backbone]) if args.backbone else (random_b16, ["siglip", "clip"])
    figures = {name: measure(make(name, dtype), args.device, args.batch_size, args.rounds) for name in names}
    device = torch.cuda.get_device_name() if args.device == "cuda" else args.device
    about = {"backbone": args.backbone or "B/16 with random weights", "device": device, "batch_size": args.batch_size}
    save_result(f"chili_speed_{args.device}_{args.dtype}", {**about, **figures})


if __name__ == "__main__":
    main()
