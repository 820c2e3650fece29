"""One backbone under several calibrations, with each photo encoded once into the cache."""

import argparse
from functools import cache
from pathlib import Path

import torch
from PIL import Image

from benchmarks.chili_common import COCO
from benchmarks.common import work_folder
from conceptlens import calibrate, load_chili
from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from conceptlens.storage.keys import code_version
from modeling_chili import ChiliModel, ChiliOutput
from modeling_chili.refinement import EncodedImages
from modeling_common.backbone import ImageTrace


def comparing_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", default=COCO, help="photos with masks and a train split (default: the COCO slice)")
    parser.add_argument("--split", help="default: test, then validation")
    parser.add_argument("--backbone", help="a CLIP or SigLIP")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="keeps the calibrations")
    return parser


def compared_models(args: argparse.Namespace) -> dict[str, ChiliModel]:
    """Calibrated on the train split's masks, on collages, and not at all, which leaves the median filter alone."""
    base, models = load_chili(args.backbone), {}
    work = work_folder(args.work, args.backbone, args.data)
    for name, data in (("masks", args.data), ("collages", None)):
        if not (folder := work / f"chili-{name}").exists():
            calibrate(data, folder, backbone=base)
        models[name] = ChiliModel.from_pretrained(folder, backbone=base.backbone).to(base.device)
    return {**models, "none": ChiliModel.from_backbone(base.backbone)}


class Encodings:
    def __init__(self, model: ChiliModel) -> None:
        self.model, self.scorer = model, Scorer(model)

    def image(self, image: Image.Image) -> EncodedImages:
        @cache
        def parts() -> dict[str, torch.Tensor]:
            found = dict(vars(self.scorer.encoded(image)))
            return {**vars(found.pop("trace")), **found}

        def part(name: str) -> torch.Tensor:
            kept = self.scorer.encoder.remembered(f"{name} {code_version()}", [content], lambda _: parts()[name])
            return kept.to(self.model.device)

        content, views = Sample("", image).content_hash(), ("patches", "regions", "likeness", "plainness", "rgb")
        return EncodedImages(ImageTrace(part("embedding"), part("messages")), **{name: part(name) for name in views})  # type: ignore[arg-type]

    def locate(self, model: ChiliModel, image: Image.Image, names: list[str]) -> ChiliOutput:
        return model.locate(self.image(image), self.scorer.concepts(names))
