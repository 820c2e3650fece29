"""What `fit` costs with labels alone, after encoding. Each class is random crops of one ImageNet photo."""

import argparse
import json
import random
import shutil
from pathlib import Path

import torch
from PIL import ImageEnhance, ImageOps

from benchmarks.common import cost_of, save_result
from conceptlens import load_chili, read_data
from conceptlens.encoding import Scorer
from conceptlens.storage.cache import cache_folder

_FIT = "import sys, torch; torch.set_num_threads(2); from conceptlens.cli import main; sys.exit(main(sys.argv[1:]))"


def save_crops(source: Path, folder: Path, classes: int, each: int) -> None:
    draw = random.Random(0)
    for label, sample in enumerate(read_data(source).samples[:classes]):
        (folder / f"kind{label}").mkdir(parents=True, exist_ok=True)
        image = sample.open()
        for number in range(each):
            width, height = (round(side * draw.uniform(0.4, 0.8)) for side in image.size)
            left, top = draw.randint(0, image.width - width), draw.randint(0, image.height - height)
            crop = image.rotate(draw.uniform(-20, 20)).crop((left, top, left + width, top + height))
            crop = ImageEnhance.Brightness(ImageOps.mirror(crop) if number % 2 else crop).enhance(
                draw.uniform(0.7, 1.3)
            )
            crop.save(folder / f"kind{label}" / f"{number}.jpg")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/imagenet"))
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for the crops and the fit")
    parser.add_argument("--classes", type=int, default=200)
    parser.add_argument("--each", type=int, default=30)
    args = parser.parse_args()
    photos, out = args.work / f"crops-{args.classes}-{args.each}", args.work / "crops-fit"
    save_crops(args.data, photos, args.classes, args.each)
    scorer = Scorer(load_chili())
    scorer.photo_features(read_data(photos))
    shutil.rmtree(out, ignore_errors=True)
    seed = random.randrange(2**31)  # so that the visual concepts of an earlier run are not in the cache
    cost = cost_of("-c", _FIT, "fit", photos, "--out", out, "--seed", seed, cache=cache_folder())
    facts = json.loads((out / "metrics.json").read_bytes())["classifier"]
    figures = {
        "backbone": scorer.model.config.backbone_id,
        "classes": args.classes,
        "photos": args.classes * args.each,
        "threads": 2,
        "seconds": round(cost.waited),
        "peak_gb": round(cost.peak_gb, 2),
        "visual_concepts": len(facts["visual_concepts"]),
        "accuracy": round(facts["test"]["accuracy"], 3),
    }
    save_result("visual_scale", figures)


if __name__ == "__main__":
    main()
