"""On C-MNIST `spurious`: worst-group accuracy of plain and object scores, and accuracy as true concepts are set."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common import PAPER_DTYPE, save_result
from conceptlens.bottleneck.choice import ClassifierOptions
from conceptlens.bottleneck.fitting import fit_classifier
from conceptlens.bottleneck.labels import LabelledData, labelled_data
from conceptlens.data import Data, read_data
from conceptlens.encoding import Scorer
from conceptlens.localization.learning.mentions import Mentions
from conceptlens.localization.loading import load_chili
from conceptlens.workflows.building import build_dataset
from modeling_chili import ChiliClassifier
from modeling_common.backbone_loading import DEFAULT_BACKBONE

USUAL_BACKGROUND = {"red": "wood texture", "green": "stone texture", "blue": "tiles texture"}
SET_CONCEPTS = (0, 1, 2, 3, 5, 10, 20)
_ORDERS = 10


def colour_task(folder: Path, most: dict[str, int]) -> LabelledData:
    """The red, green and blue objects, labelled by that colour, and grouped by whether the background is its usual."""
    from datasets import load_dataset

    data, samples = read_data(folder, variant="spurious"), []
    for split, rows in load_dataset(str(folder), "spurious").items():
        for sample, concepts in list(zip(data.split(split), rows["object_concepts"], strict=True))[: most.get(split)]:
            if colours := [colour for colour in USUAL_BACKGROUND if colour in concepts]:
                samples.append(replace(sample, labels=colours))
    return labelled_data(Data(data.name, samples))


def figures(model: ChiliClassifier, photos: Data, inputs: torch.Tensor) -> dict[str, Any]:
    """On the test photos, whose scores are `inputs`."""
    test: list[Any] = list(photos)
    labels = torch.tensor([model.config.classes.index(sample.labels[0]) for sample in test])
    right = (model.classify(inputs).logits.argmax(1) == labels).numpy()
    groups = np.array(
        [f"{s.labels[0]} on {'usual' if USUAL_BACKGROUND[s.labels[0]] in s.concepts else 'other'}" for s in test]
    )
    by_group = {str(name): round(100 * right[groups == name].mean(), 1) for name in np.unique(groups)}

    def accuracy(names: list[str]) -> float:
        answers = [
            model.classify(row[None], {name: name in sample.concepts for name in names}).logits.argmax()
            for row, sample in zip(inputs, test, strict=True)
        ]
        return 100 * (torch.stack(answers) == labels).float().mean().item()

    concepts, draw = np.array(model.config.words), np.random.default_rng(0)
    heaviest = concepts[model.head.weight[:, : len(concepts)].abs().sum(0).argsort(descending=True).numpy()].tolist()
    counts = (*SET_CONCEPTS, len(concepts))
    shuffled = [draw.permutation(concepts).tolist() for _ in range(_ORDERS)]
    return {
        "accuracy": round(100 * right.mean(), 1),
        "worst_group": min(by_group.values()),
        "groups": by_group,
        "group_sizes": {name: int((groups == name).sum()) for name in by_group},
        "heaviest_first": {count: round(accuracy(heaviest[:count]), 1) for count in counts},
        "random_order": {n: round(float(np.mean([accuracy(o[:n]) for o in shuffled])), 1) for n in counts},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks/spurious-4500"), help="built if missing")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    args = parser.parse_args()

    if not (args.data / "README.md").exists():
        build_dataset("c-mnist", args.data, "spurious", size=4500)
    labelled = colour_task(args.data, {"train": 800, "validation": 200})
    concepts = sorted({name for sample in labelled.data for name in sample.concepts or []})
    scorer = Scorer(load_chili(args.backbone, dtype=PAPER_DTYPE))
    test, shares = labelled.where(test=True), [dict.fromkeys(sample.concepts or [], 1.0) for sample in labelled.data]
    results: dict[str, Any] = {"backbone": args.backbone, "concepts": len(concepts)}
    results["photos"] = {split: len(labelled.data.split(split)) for split in sorted(labelled.data.splits)}
    for kind in ("object", "plain"):
        for known in (False, True):
            mentions = Mentions(labelled.data, shares, annotated=True) if known else Mentions([], [])
            model, _ = fit_classifier(scorer, labelled, concepts, concepts, mentions, ClassifierOptions(kind))
            found = figures(model, test, scorer.scores(test, concepts)[kind])
            results[f"{kind}, known concepts" if known else kind] = found
    save_result("interventions", results)


if __name__ == "__main__":
    main()
