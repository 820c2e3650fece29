"""One backbone under several calibrations, with each photo encoded once into the cache."""

import argparse
from pathlib import Path

from PIL import Image

from benchmarks.chili_common import COCO
from benchmarks.common import work_folder
from conceptlens import calibrate, load_chili
from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from modeling_chili import ChiliModel, ChiliOutput
from modeling_localizer.image_features import ImageFeatures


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
    """One backbone's features of photos, for any of its calibrations."""

    def __init__(self, model: ChiliModel) -> None:
        self.scorer = Scorer(model)

    def image(self, image: Image.Image) -> ImageFeatures:
        return self.scorer.encoder.whole([Sample("", image)])

    def score(self, model: ChiliModel, image: Image.Image, names: list[str]) -> ChiliOutput:
        return model.score(self.image(image), self.scorer.concepts(names))
