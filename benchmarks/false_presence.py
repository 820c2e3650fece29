"""What is called present that is not there: look-alikes, POPE, a specialist's photos and nonsense."""

import argparse
import json
import random
import re
import string
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score

from benchmarks import pope
from benchmarks.chili_common import rounded
from benchmarks.common import median_seconds, save_result
from conceptlens import load_chili, read_data
from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from conceptlens.evaluation.annotations import says_presence
from conceptlens.evaluation.segmentation import MIN_AREA
from conceptlens.localization.calibration import kept
from modeling_chili import ChiliModel
from modeling_localizer.presence import PRESENT_FROM

FIRST_SIGLIP = "google/siglip-base-patch16-224"
GROUPS = ("animal", "vehicle", "food")
HEADS = ("probability", "evidence")
# Model-written: the main object of each aerial land use that has one.
MAIN_OBJECTS = {
    "airplane": "airplane", "baseballdiamond": "baseball field", "buildings": "building", "denseresidential": "house",
    "harbor": "boat", "mediumresidential": "house", "mobilehomepark": "mobile home", "parkinglot": "car",
    "sparseresidential": "house", "storagetanks": "storage tank", "tenniscourt": "tennis court", "forest": "tree",
}  # fmt: skip
# Model-written: words that lie near a blank prompt, and that hardly any of COCO's photos shows.
GENERIC_WORDS = [
    "yo-yo", "watermark", "upside-down photo", "blank image", "web page", "icon", "clip art", "collage", "screenshot",
    "velvet", "flip-flops", "sepia photo", "signature", "cartoon", "selfie", "ash", "felt", "go-kart", "subtitles",
]  # fmt: skip


def answers(scorer: Scorer, photos: Sequence[Sample], names: list[str]) -> dict[str, np.ndarray]:
    """Each kind of score, (photos, names). `evidence` knows no sibling and no doubt."""
    concepts, batches = scorer.encode_concepts(names), []
    for batch in scorer.encoder.batches(photos, "Scoring"):
        features = scorer.encoder.whole(batch)
        evidence = scorer.localizer.evidence(features, concepts)[..., 0]
        batches.append({**scorer.model.score(features, concepts), "evidence": evidence})
    return {kind: torch.cat([each[kind] for each in batches]).cpu().numpy() for kind in (*HEADS, "object", "score")}


def present_share(found: dict[str, np.ndarray], cases: Any = ...) -> dict[str, Any]:
    return {
        "cases": found["score"][cases].size,
        **{head: (found[head][cases] >= PRESENT_FROM).mean() for head in HEADS},
    }


def nonsense(count: int = 20) -> list[str]:
    """As many runs of random letters as made-up words that one could say."""
    rng = random.Random(2)
    runs = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(5, 9))) for _ in range(count)]
    onsets = "b br d dr f fl g gl k kr l m n p pl r s sk sn t tr v z".split()  # noqa: SIM905
    return runs + ["".join(rng.choice(onsets) + rng.choice("aeiou") for _ in range(3)) for _ in range(count)]


class Coco:
    """One split's labels, each (photos, categories)."""

    def __init__(self, folder: Path, split: str) -> None:
        self.photos = read_data(folder).split(split).where(says_presence)
        categories = json.loads(next(folder.glob("annotations/instances_*.json")).read_bytes())["categories"]
        self.names = names = [each["name"] for each in categories]
        groups = np.array([each["supercategory"] for each in categories])
        self.truth = np.array([[name in (sample.concepts or ()) for name in names] for sample in self.photos])
        areas = [{name: mask().mean() for name, mask in sample.regions.items()} for sample in self.photos]
        self.large = np.array([[own.get(name, 0) >= MIN_AREA for name in names] for own in areas])
        beside = [self.large[:, groups == group].any(1, keepdims=True) & (groups == group) for group in GROUPS]
        self.look_alikes = np.stack(beside).any(0) & ~self.truth

    def figures(self, probabilities: np.ndarray) -> dict[str, float]:
        said = probabilities >= PRESENT_FROM
        return {
            "look_alikes": said[self.look_alikes].mean(),
            "found": said[self.large].mean(),
            "pooled_ap": average_precision_score(self.truth.ravel(), probabilities.ravel()),
            "precision": self.truth[said].mean(),
        }


def pope_figures(scorer: Scorer, train: Coco, val: Coco) -> dict[str, Any]:
    """Every score gets the threshold that is best on the train split's questions; `verdict` keeps its own."""
    fitting, judged = (answers(scorer, split.photos, split.names) for split in (train, val))
    figures: dict[str, Any] = {}
    for setting in pope.SETTINGS:
        figures[setting] = {"verdict": pope.answered(judged["probability"], val.truth, setting, PRESENT_FROM)}
        for kind, scores in judged.items():
            threshold = pope.best_threshold(fitting[kind], train.truth, setting)
            figures[setting][kind] = pope.answered(scores, val.truth, setting, threshold)
    return figures


def elsewhere(scorer: Scorer, data: Path, coco: Coco) -> dict[str, Any]:
    """On test splits. COCO's categories are the unrelated words."""
    tables = {"blood_cells": "photos.csv", "tiles": "photos.csv", "aerial": "photos.jsonl"}
    cells, tiles, aerial = (read_data(data / name / table).split("test") for name, table in tables.items())
    marked = pd.read_csv(data / "blood_cells_truth.csv", index_col="image").loc[[sample.name for sample in cells]]
    attributes = answers(scorer, cells, list(marked))
    defects = sorted({sample.labels[0] for sample in tiles} - {"free", "sound"})
    lacks = np.array([[name not in sample.labels for name in defects] for sample in tiles])
    objects = sorted(set(MAIN_OBJECTS.values()))
    uses = [re.sub("[^a-z]", "", sample.labels[0].lower()) for sample in aerial]
    is_main = np.array([[MAIN_OBJECTS.get(use) == name for name in objects] for use in uses])
    cats = [sample for sample, large in zip(coco.photos, coco.large[:, coco.names.index("cat")], strict=True) if large]
    of_cats = answers(scorer, [sample for sample in cats if "dog" not in (sample.concepts or ())], ["dog", "tiger"])
    return {
        "cells_absent": present_share(attributes, marked.to_numpy() == 0),
        "cells_true": present_share(attributes, marked.to_numpy() == 1),
        "cells_unrelated": present_share(answers(scorer, cells, coco.names)),
        "tiles_absent": {"names": defects, **present_share(answers(scorer, tiles, defects), lacks)},
        "tiles_unrelated": present_share(answers(scorer, tiles, coco.names)),
        "aerial_main": present_share(answers(scorer, aerial, objects), is_main),
        "nonsense": present_share(answers(scorer, coco.photos, nonsense())),
        "generic": present_share(answers(scorer, coco.photos, GENERIC_WORDS)),
        "cat_as_dog": present_share(of_cats, np.s_[:, 0]),
        "cat_as_tiger": present_share(of_cats, np.s_[:, 1]),
    }


def first_use(val: Coco, nowhere: Path) -> dict[str, Any]:
    """The first SigLIP with its calibration, with that withheld, and with the constants alone."""
    shipped = load_chili(FIRST_SIGLIP)
    with patch.object(kept, "SHIPPED", nowhere):
        withheld = load_chili(FIRST_SIGLIP)
    models = {"shipped": shipped, "first_use": withheld, "none": ChiliModel.from_backbone(shipped.backbone)}
    return {name: val.figures(answers(Scorer(m), val.photos, val.names)["probability"]) for name, m in models.items()}


def cost(scorer: Scorer, val: Coco) -> dict[str, float]:
    """Encoding eight photos and judging them, against the same with the evidence alone.

    Each step is timed apart, as the encoder's own spread is larger than the difference.
    """
    localizer, pixels, ratios = scorer.localizer, scorer.encoder.pixels(val.photos.samples[:8]), {}
    features = localizer.encode_images(pixels)
    for count in (8, len(val.names)):
        concepts = scorer.parsed(val.names[:count])
        jobs = {head.__name__: partial(head, features, concepts) for head in (localizer.judge, localizer.evidence)}
        seconds = median_seconds({**jobs, "encode": partial(localizer.encode_images, pixels)}, 9)
        ratios[str(count)] = (seconds["encode"] + seconds["judge"]) / (seconds["encode"] + seconds["evidence"])
    return ratios


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds coco and the other sets")
    parser.add_argument("--backbone", help="a CLIP or SigLIP")
    args = parser.parse_args()
    scorer = Scorer(load_chili(args.backbone))
    train, val = (Coco(args.data / "coco", split) for split in ("train", "validation"))
    found = answers(scorer, val.photos, val.names)
    figures = {
        "backbone": scorer.model.config.backbone_id,
        "cases": {"look_alikes": int(val.look_alikes.sum()), "large": int(val.large.sum())},
        "coco": {head: val.figures(found[head]) for head in HEADS},
        "pope": pope_figures(scorer, train, val),
        "elsewhere": elsewhere(scorer, args.data, val),
        "cost": cost(scorer, val),
        "first_siglip": first_use(val, args.data / "no calibrations"),
    }
    save_result("false_presence", rounded(figures))


if __name__ == "__main__":
    main()
