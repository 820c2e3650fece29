"""Parts before and after `teach`: from clicks, from unmarked photos and from masks."""

import argparse
import random
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.chili_common import described, rounded, thinned
from benchmarks.common import save_result
from conceptlens import load_chili, read_data, teach
from conceptlens.data import Data
from conceptlens.encoding import Scorer
from conceptlens.evaluation import evaluate_pointing
from conceptlens.evaluation.annotations import held_out
from conceptlens.evaluation.pointing import visible_parts
from modeling_chili import ChiliModel

CLICKED, UNMARKED, MASKED, SCORED, UNRELATED, DRAWS = 5, 100, 10, 100, 50, 3


def drawn_by_lot(data: Data, count: int, seed: int) -> Data:
    return Data(data.name, random.Random(seed).sample(data.samples, count))


def pointing(scorers: dict[str, Scorer], data: Data) -> dict[str, Any]:
    def localizer(image: Image.Image, names: list[str]) -> dict[str, Any]:
        encoded = next(iter(scorers.values())).localizer.encode_image(image)
        return {name: list(each.heatmaps(image, names, features=encoded)) for name, each in scorers.items()}

    figures = evaluate_pointing(data, localizer, split="all")
    methods = {name: {k: v for k, v in row.items() if k != "by_part"} for name, row in figures["methods"].items()}
    return {"pairs": figures["pairs"], "methods": methods}


def claims(model: ChiliModel, names: list[str], data: Data) -> np.ndarray:
    """(photos, concepts): which are called present."""
    concepts = Scorer(model).encode_concepts(names)
    return np.array(
        [model(model.config.preparation.pixels(s.open())[None], concepts=concepts).present[0].cpu() for s in data]
    )


def bird_figures(base: ChiliModel, folder: Path, seeds: range) -> dict[str, Any]:
    birds = read_data(folder / "cub").where(visible_parts)
    train, test, names = birds.split("train"), thinned(birds.split("test"), SCORED), sorted(birds[0].parts())
    models, seconds = {"untaught": base}, []
    for seed in seeds:
        clicks = Data("clicks", [replace(s, regions={}) for s in drawn_by_lot(train, CLICKED, seed)])
        start = time.time()
        models[f"clicks, seed {seed}"] = teach(clicks, model=base)
        seconds.append(time.time() - start)
    bare = Data("unmarked", [replace(sample, regions={}, points={}) for sample in drawn_by_lot(train, UNMARKED, 0)])
    models["unmarked"] = teach(bare, model=base, concepts=names)
    others = thinned(held_out(folder / "coco", None).where(lambda sample: "bird" not in sample.regions), UNRELATED)
    visible, said = np.array([[bool(sample.parts()[name]) for name in names] for sample in test]), {}
    for name in ("clicks, seed 0", "unmarked"):
        own, unrelated = (claims(models[name], names, photos) for photos in (test, others))
        said[name] = {"visible": own[visible].mean(), "hidden": own[~visible].mean(), "no_bird": unrelated.mean()}
    scorers = {name: Scorer(model) for name, model in models.items()}
    return {**pointing(scorers, test), "called_present": said, "seconds_for_clicks": max(seconds)}


def mask_figures(base: ChiliModel, folder: Path, seeds: range) -> dict[str, Any]:
    """The mean over the parts of the IoU of the pipeline's masks, pooled over all photos, also those without it."""
    people = read_data(folder / "person_parts")
    names = sorted({name for sample in people for name in sample.regions})
    scorers = {
        f"seed {seed}": Scorer(teach(drawn_by_lot(people.split("train"), MASKED, seed), model=base)) for seed in seeds
    }
    counts, plain = {name: np.zeros((2, len(names))) for name in scorers}, Scorer(base)
    for sample in held_out(people, None):
        encoded = plain.localizer.encode_image(image := sample.open())
        nothing = np.zeros(image.size[::-1], bool)
        truth = np.stack([sample.mask(name, image.size) if name in sample.regions else nothing for name in names])
        for name, scorer in scorers.items():
            guess = np.stack([mask for _, mask in scorer.heatmaps(image, names, features=encoded)])
            counts[name] += (guess & truth).sum((1, 2)), (guess | truth).sum((1, 2))
    return {name: float((overlap / union).mean()) for name, (overlap, union) in counts.items()}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds coco, cub and person_parts")
    parser.add_argument("--backbone", help="a CLIP or SigLIP")
    args = parser.parse_args()
    base, seeds = load_chili(args.backbone), range(DRAWS)
    figures = {"cub": bird_figures(base, args.data, seeds), "person_parts_miou": mask_figures(base, args.data, seeds)}
    save_result("teaching", {**described(base), **rounded(figures)})


if __name__ == "__main__":
    main()
