"""What CHILI's benchmarks share: their options, the model, and the form of their results."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.common import PAPER_DTYPE
from conceptlens import calibrate, load_chili
from conceptlens.data import Data
from modeling_chili import ChiliModel

COCO, CUB = Path("../shared/data/coco"), Path("../shared/data/cub")


def chili_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", default=COCO, help="any form of DATA (default: the COCO slice)")
    parser.add_argument("--split", help="default: test, then validation")
    parser.add_argument("--limit", type=int, help="the most photos to score")
    parser.add_argument("--backbone", help="a CLIP, SigLIP or OpenCLIP ViT, or a calibrated CHILI model")
    return parser


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--calibrate-on", metavar="DATA", help="masks to calibrate on, instead of the model's weights")
    parser.add_argument("--template", help="the prompt (default: the model's, and a bird's own for CUB's parts)")


def parts_template(data: Data) -> str | None:
    """Part points come from CUB, whose "back" and "crown" mean little without the bird."""
    return "a photo of a bird's {}." if any(sample.points for sample in data) else None


def calibrated_model(args: argparse.Namespace) -> ChiliModel:
    """A backbone that has no weights is calibrated first, without masks unless `--calibrate-on` names some."""
    model = load_chili(args.backbone, dtype=PAPER_DTYPE)
    return calibrate(args.calibrate_on, backbone=model) if args.calibrate_on or not model.config.calibration else model


def described(model: ChiliModel) -> dict[str, str]:
    return {"backbone": model.config.backbone_id, "note": model.config.calibration_note}


def thinned(data: Data, limit: int | None) -> Data:
    """At most `limit` samples, evenly spaced so that sorted classes all take part."""
    if not limit or limit >= len(data):
        return data
    return Data(f"{data.name}, {limit} photos", [data[index * len(data) // limit] for index in range(limit)])


def rounded(figures: Any, digits: int = 4) -> Any:
    if isinstance(figures, dict):
        return {key: rounded(value, digits) for key, value in figures.items()}
    if isinstance(figures, list):
        return [rounded(value, digits) for value in figures]
    return round(figures, digits) if isinstance(figures, float) else figures
