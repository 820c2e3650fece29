"""The default classifier: its accuracy, and whether its reasons are true of the photos and in the right place."""

import argparse
import csv
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.chili_common import rounded, thinned
from benchmarks.common import built_cmnist, cached, save_result, work_folder
from benchmarks.interventions import colour_task
from benchmarks.interventions import figures as intervention_figures
from benchmarks.judging import pairwise_auc
from benchmarks.specialist import broken_answers
from benchmarks.teaching import CLICKED, UNMARKED, drawn_by_lot
from conceptlens import fit, load_chili, read_data, teach
from conceptlens.bottleneck.fitting import stated_reasons
from conceptlens.bottleneck.scoring import classified
from conceptlens.data import Data
from conceptlens.encoding import Scorer
from conceptlens.evaluation.annotations import held_out
from conceptlens.evaluation.pointing import peak_place, visible_parts
from conceptlens.evaluation.reasons import placed_reasons, reason_heatmaps, true_reasons
from conceptlens.measures.detection import judgeable
from dataset_scripts.cub import attribute_names, attribute_phrase
from modeling_chili import ChiliClassifier, ChiliModel
from modeling_common.backbone_loading import DEFAULT_BACKBONE

DRAWN = 100  # test photos whose maps are judged
# Model-written, from the names of the actions and their usual places alone.
PLACES = [
    "rock wall", "cliff", "underwater", "coral reef", "lake", "river", "paved track", "asphalt", "grass field",
    "stadium", "blue sky", "clouds",
]  # fmt: skip
GEAR = [
    "rope", "harness", "helmet", "ice axe", "person hanging by the hands", "wetsuit", "swimsuit", "flippers",
    "oxygen tank", "person upside down", "rod", "fish", "net", "reel", "car", "motorcycle", "wheel", "ball", "javelin",
    "raised arm", "glove", "long pole", "crossbar", "athlete in mid-air",
]  # fmt: skip


def _scores(model: ChiliClassifier, data: Data) -> tuple[torch.Tensor, torch.Tensor]:
    """The detectors' probabilities, and which photos are unfamiliar, through the cache."""
    scorer = Scorer(load_chili(model))
    outputs = [classified(model, scorer, batch)[1] for batch in scorer.encoder.batches(data, "Classifying")]
    return torch.cat([each.concept_scores for each in outputs]), torch.cat([each.unfamiliar for each in outputs])


def _fitted(data: Data, out: Path, backbone: ChiliModel, **options: Any) -> tuple[ChiliClassifier, dict[str, Any]]:
    result = fit(data, out, backbone=backbone, stage="classifier", **options)
    facts = result.metrics["classifier"]
    assert result.classifier is not None
    figures = {
        "accuracy": facts["test"]["accuracy"],
        "probe": facts["linear_probe"]["accuracy"],
        "test_photos": facts["test"]["images"],
        "concepts_per_class": result.classifier.head.weight.count_nonzero(1).float().mean().item(),
        "by_captions": facts["reasons"],
        "per_photo": facts["stated"]["per_photo"],
    }
    if "auc" in facts["test"]:
        figures |= {"auc": facts["test"]["auc"], "probe_auc": facts["linear_probe"]["auc"]}
    return result.classifier, figures


def _truth(model: ChiliClassifier, test: Data) -> dict[str, Any] | None:
    return true_reasons(test, model.config.concepts, stated_reasons(model, _scores(model, test)[0]))


def birds(folder: Path, work: Path, backbone: ChiliModel, parts: str = "") -> dict[str, Any]:
    """`fit` never sees the attribute labels. The `parts` are taught by "clicks", or on "unmarked" photos."""
    names = {number: attribute_phrase(name) for number, name in attribute_names(folder / "cub").items()}
    data = read_data(folder / "cub")
    data.samples = [sample for sample in data if sample.captions]
    # The attributes say "bill" where the part points say "beak".
    data.samples = [replace(s, points={k.replace("beak", "bill"): v for k, v in s.points.items()}) for s in data]
    if parts == "clicks":
        clicked = drawn_by_lot(data.split("train").where(visible_parts), CLICKED, 0)
        backbone = teach(Data("clicks", [replace(sample, regions={}) for sample in clicked]), model=backbone)
    elif parts:
        bare = [replace(sample, regions={}, points={}) for sample in drawn_by_lot(data.split("train"), UNMARKED, 0)]
        backbone = teach(Data(parts, bare), model=backbone, concepts=sorted(data[0].parts()))
    model, figures = _fitted(data, work, backbone, concepts=list(names.values()))

    with (folder / "cub" / "image_attributes.csv").open(encoding="utf-8") as file:
        marked = {Path(row["image"]).name: row["attribute_ids"].split() for row in csv.DictReader(file)}
    test = data.split("test")
    test.samples = [replace(s, regions={}, concepts=[names[int(n)] for n in marked[Path(s.name).name]]) for s in test]
    scores, unfamiliar = _scores(model, test)
    truth = np.array([[name in (s.concepts or ()) for name in model.config.concepts] for s in test])
    learnt = [at for at in judgeable(truth) if model.config.concepts[at] not in model.config.unchecked_concepts]
    truth, values, species = truth[:, learnt], scores.numpy()[:, learnt], np.array([s.labels[0] for s in test])
    drawn, words = thinned(test, DRAWN), set(model.config.words)
    return {
        **figures,
        "reasons": _truth(model, test),
        "corrections": broken_answers(
            model, test, scores, lambda s, name: name in words and name not in (s.concepts or ())
        ),
        "detectors": len(learnt),
        "detector_auc": pairwise_auc(truth, values, np.zeros(len(test))),
        "detector_auc_within_species": pairwise_auc(truth, values, species),
        "maps": placed_reasons(model, drawn, stated_reasons(model, _scores(model, drawn)[0])),
        "unfamiliar_test": unfamiliar.float().mean().item(),
        "unfamiliar_coco": _scores(model, held_out(folder / "coco", None))[1].float().mean().item(),
    }


def _in_place(model: ChiliClassifier, test: Data, folder: Path, variant: str) -> dict[str, Any]:
    """Of the stated reasons that are true of the object alone, or of the background, the share that peak there."""
    from datasets import load_dataset

    rows = load_dataset(str(folder), variant)["test"].select_columns(["object_concepts", "background_concepts"])
    pairs = zip(read_data(folder, variant=variant).split("test"), rows, strict=True)
    sides = {sample.name: ({*row["object_concepts"]}, {*row["background_concepts"]}) for sample, row in pairs}
    test, names = thinned(test, DRAWN), model.config.concepts
    hits: dict[str, list[bool]] = {"object": [], "background": []}
    for sample, stated in zip(test, stated_reasons(model, _scores(model, test)[0]), strict=True):
        image, (own, behind) = sample.open(), sides[sample.name]
        mask = sample.mask(next(iter(sample.regions)), image.size)
        columns = [at for at in stated if names[at] in own ^ behind]
        for at, heatmap in zip(columns, reason_heatmaps(model, image, columns), strict=True):
            x, y = peak_place(heatmap, image.size).astype(int)
            hits["object" if names[at] in own else "background"].append(mask[y, x] == (names[at] in own))
    return {side: {"judged": len(found), "pointing": float(np.mean(found))} for side, found in hits.items()}


def digits(work: Path, backbone: ChiliModel, variant: str) -> dict[str, Any]:
    """`spurious` by its object's colour, or `complex` by its ten labels, from captions and the true concepts' names."""
    size = 4500 if variant == "spurious" else 3000
    folder = built_cmnist(work.parent / f"{variant}-{size}", variant, size)
    colours = colour_task(folder, {"train": 800, "validation": 200}) if variant == "spurious" else None
    data = colours.data if colours else read_data(folder, variant=variant)
    concepts, test = sorted({name for sample in data for name in sample.concepts or []}), data.split("test")
    model, figures = _fitted(data, work, backbone, concepts=concepts, keep_class_names=True)
    if colours:
        figures["in_percent"] = intervention_figures(model, test, _scores(model, test)[0])
    return {**figures, "reasons": _truth(model, test), "maps": _in_place(model, test, folder, variant)}


def aerial(folder: Path, work: Path, backbone: ChiliModel) -> dict[str, Any]:
    return _fitted(read_data(folder / "aerial" / "photos.jsonl"), work, backbone)[1]


def actions(folder: Path, work: Path, backbone: ChiliModel) -> dict[str, Any]:
    fitted = partial(_fitted, read_data(folder / "bar"), backbone=backbone, concepts=PLACES + GEAR)
    return {"with_places": fitted(work / "with")[1], "without_places": fitted(work / "without", drop=PLACES)[1]}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds cub, coco, aerial and bar")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for fitted models and steps")
    parser.add_argument("--only", nargs="+", help="run these cases alone")
    parser.add_argument("--dtype", default="fast")
    args = parser.parse_args()
    cases: dict[str, Callable[..., dict[str, Any]]] = {
        "cub_captions": partial(birds, args.data),
        "cub_captions_clicks": partial(birds, args.data, parts="clicks"),
        "cub_captions_unmarked": partial(birds, args.data, parts="unmarked"),
        "spurious": partial(digits, variant="spurious"),
        "complex": partial(digits, variant="complex"),
        "bar": partial(actions, args.data),
        "aerial": partial(aerial, args.data),
    }
    work, results = work_folder(args.work, args.backbone, args.data), {}
    for name in args.only or cases:
        compute = partial(cases[name], work=args.work / name, backbone=load_chili(args.backbone, dtype=args.dtype))
        results[name] = {"dtype": args.dtype, **rounded(cached(work / f"{name} {args.dtype}.json", compute))}
        print(name, results[name], flush=True)
    save_result("reasons", {"backbone": args.backbone, **results})


if __name__ == "__main__":
    main()
