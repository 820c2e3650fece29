"""Reasons in specialists' photos: visual concepts from labels alone, and words from a few dozen answers."""

import argparse
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.ndimage import maximum_filter

from benchmarks.chili_common import rounded, thinned
from benchmarks.common import cached, cost_of, save_result, work_folder
from benchmarks.judging import pairwise_auc
from conceptlens import Fitted, fit, load_chili, read_data, review, teach
from conceptlens.bottleneck.fitting import stated_reasons
from conceptlens.bottleneck.scoring import concept_scores
from conceptlens.data import Data, Sample
from conceptlens.data.marks import Mark
from conceptlens.encoding import Scorer
from conceptlens.storage.cache import cache_folder
from dataset_scripts.cub import attribute_names, attribute_phrase
from modeling_chili import ChiliClassifier, ChiliModel
from modeling_common.backbone_loading import DEFAULT_BACKBONE

COUNTS, USUAL, WRONG_SHARE, BLANKED, BOXED = (10, 20, 40, 80), 40, 0.1, 30, 10
_PATCHES = 16  # a side, by which nearness to a mask is measured
Figures = dict[str, Any]


def labels_alone(source: Path) -> Data:
    data = read_data(source)
    return replace(data, samples=[replace(sample, captions=[], concepts=None, regions={}) for sample in data])


def blanking(model: ChiliClassifier, test: Data, stated: list[list[int]]) -> Figures:
    """The mean fall of a first reason's probability when its mask is blanked, and when that mask is moved elsewhere."""
    falls = []
    for sample, columns in [pair for pair in zip(test, stated, strict=True) if pair[1]][
        :: max(len(test) // BLANKED, 1)
    ]:
        image = sample.open()
        [(_, mask)] = model.heatmaps(image, model.localizer.encode_image(image), columns[:1])
        own = maximum_filter(mask, [2 * side // _PATCHES + 1 for side in mask.shape])
        shifts = [(len(own) * down // 4, own.shape[1] * across // 4) for down in range(4) for across in range(4)]
        other = min((np.roll(own, shift, (0, 1)) for shift in shifts), key=lambda moved: (moved & own).sum())
        pixels = np.array(image)
        edits = [np.where(each[..., None], pixels.mean((0, 1)).astype(np.uint8), pixels) for each in (own, other)]
        batch = torch.stack([model.config.preparation.pixels(each) for each in (image, *map(Image.fromarray, edits))])
        before, *after = model(batch).concept_scores[:, columns[0]].tolist()
        falls.append([before - each for each in after])
    return dict(zip(("own", "other"), np.mean(falls, 0).tolist(), strict=True))


def _classifier_figures(result: Fitted, test: Data) -> tuple[Figures, torch.Tensor, list[list[int]]]:
    model, facts = result.classifier, result.metrics["classifier"]
    assert model is not None
    scores = concept_scores(model, Scorer(load_chili(model)), test)
    figures = {
        "accuracy": facts["test"]["accuracy"],
        "probe": facts["linear_probe"]["accuracy"],
        "test_photos": len(test),
        **facts["stated"],
        "most_concepts_in_a_class": int(model.head.weight.count_nonzero(1).max()),
        "visual_concepts": len(facts["visual_concepts"]),
        "dropped": facts["visual_concepts_dropped"],
        "worded": [name for name, about in facts["visual_concepts"].items() if about["word"]],
    }
    return figures, scores, stated_reasons(model, scores)


def _defect(masks: Path, sample: Sample) -> np.ndarray | None:
    path = masks / f"{Path(sample.name).stem}.png"
    return mask if path.exists() and (mask := np.array(Image.open(path).convert("L")) > 0).any() else None


def _on_the_defect(model: ChiliClassifier, test: Data, stated: list[list[int]], masks: Path) -> Figures:
    """Of the reasons in photos of a defect, the share that peak within a patch of its mask."""
    hits: dict[bool, list[bool]] = {True: [], False: []}
    areas = []
    for sample, columns in zip(test, stated, strict=True):
        if (mask := _defect(masks, sample)) is not None and columns:
            image, near = sample.open(), maximum_filter(mask, [2 * side // _PATCHES + 1 for side in mask.shape])
            features = model.localizer.encode_image(image)
            is_right = model.config.classes[int(model.classify_images(features).logits.argmax())] in sample.labels
            hits[is_right] += [bool(near.flat[heat.argmax()]) for heat, _ in model.heatmaps(image, features, columns)]
            areas.append(near.mean())
    every = hits[True] + hits[False]
    return {
        "all": np.mean(every),
        "in_right_answers": np.mean(hits[True]),
        "judged": len(every),
        "chance": np.mean(areas),
    }


def from_labels(source: Path, work: Path, backbone: ChiliModel, masks: Path | None = None, **options: Any) -> Figures:
    data = labels_alone(source)
    result, test = fit(data, work, backbone=backbone, **options), data.split("test")
    assert result.classifier is not None
    figures, _, stated = _classifier_figures(result, test)
    figures["blanking"] = blanking(result.classifier, test, stated)
    return figures | ({"on_the_defect": _on_the_defect(result.classifier, test, stated, masks)} if masks else {})


def _detector_figures(truth: pd.DataFrame, test: Data, scores: np.ndarray) -> Figures:
    known, classes = truth.loc[[sample.name for sample in test]].to_numpy() > 0, np.array([s.labels[0] for s in test])
    aucs = {"auc": np.zeros(len(test)), "auc_within_a_class": classes}
    return {name: pairwise_auc(known, scores, groups) for name, groups in aucs.items()}


def broken_answers(
    model: ChiliClassifier, test: Data, scores: torch.Tensor, is_untrue: Callable[[Sample, str], bool]
) -> Figures:
    """How often a right answer turns wrong when one of its untrue reasons is marked absent."""
    broken = []
    for sample, row, columns in zip(test, scores, stated_reasons(model, scores), strict=True):
        label = model.classify(row[None]).logits.argmax()
        if model.config.classes[int(label)] in sample.labels:
            names = [name for at in columns if is_untrue(sample, name := model.config.concepts[at])]
            broken += [bool(model.classify(row[None], {name: False}).logits.argmax() != label) for name in names]
    return {"marked": len(broken), "broken": float(np.mean(broken)) if broken else None}


def _answered(table: Path, truth: pd.DataFrame, wrong_share: float = 0) -> Path:
    """Fill `review`'s table in from the truth, for its rows alone."""
    answers, draw = truth.loc[pd.read_csv(table).image], random.Random(0)
    answers = answers.map(lambda cell: 1 - cell if draw.random() < wrong_share else cell)
    answers.to_csv(filled := table.with_name(f"filled-{wrong_share}.csv"))
    return filled


def _from_answers(data: Data, truth: pd.DataFrame, answers: Path, work: Path, backbone: ChiliModel) -> Figures:
    result, test = fit(data, work, backbone=backbone, answers=answers), data.split("test")
    model, words = result.classifier, list(truth.columns)
    assert model is not None
    figures, scores, stated = _classifier_figures(result, test)
    pairs = [(s.name, model.config.concepts[at]) for s, columns in zip(test, stated, strict=True) for at in columns]
    judged = [truth.loc[pair] for pair in pairs if pair[1] in words]
    return figures | {
        **_detector_figures(truth, test, scores[:, [model.config.concepts.index(name) for name in words]].numpy()),
        "true_reasons": float(np.mean(judged)) if judged else None,
        "corrections": broken_answers(
            model, test, scores, lambda s, name: name in words and not truth.loc[s.name, name]
        ),
        "blanking": blanking(model, test, [[at for at in columns if at < len(words)] for columns in stated]),
    }


def cells(folder: Path, work: Path, backbone: ChiliModel) -> Figures:
    data, truth = (
        read_data(folder / "blood_cells/photos.csv"),
        pd.read_csv(folder / "blood_cells_truth.csv", index_col=0),
    )
    words, figures, test = list(truth.columns), {}, data.split("test")
    fitted = partial(_from_answers, data, truth, backbone=backbone)
    figures["words alone"] = _classifier_figures(fit(data, work / "0", backbone=backbone, concepts=words), test)[0]
    for count in COUNTS:
        table = (
            review(data, work / f"review-{count}", concepts=words, count=count, model=backbone).folder / "answers.csv"
        )
        figures[str(count)] = fitted(_answered(table, truth), work / str(count))
    table = work / f"review-{USUAL}" / "answers.csv"
    figures["a tenth wrong"] = fitted(_answered(table, truth, WRONG_SHARE), work / "wrong")
    second = review(data, work / "second", model=work / str(USUAL)).folder / "answers.csv"
    figures["two rounds"] = fitted(_answered(second, truth), work / "two")
    taught = Scorer(teach(data, answers=_answered(table, truth), model=backbone))
    figures["teach"] = _detector_figures(truth, test, taught.evidence(test, words)[..., 0].float().numpy())
    return figures


def refit(folder: Path, work: Path, backbone: ChiliModel) -> Figures:
    """The whole command on all 550 cells, and the function, each after a fit from other answers."""
    source, truth = folder / "blood_cells/photos.csv", pd.read_csv(folder / "blood_cells_truth.csv", index_col=0)
    table = review(source, work / "review", concepts=list(truth.columns), model=backbone).folder / "answers.csv"
    command = partial(cost_of, "-m", "conceptlens", "fit", source, "--out", work / "fit", cache=cache_folder())
    command("--answers", _answered(table, truth, WRONG_SHARE))
    seconds = command("--answers", _answered(table, truth)).waited
    fit(source, work / "fit", backbone=backbone, answers=_answered(table, truth, WRONG_SHARE))
    start = time.perf_counter()
    fit(source, work / "fit", backbone=backbone, answers=_answered(table, truth))
    return {"command_seconds": seconds, "function_seconds": time.perf_counter() - start}


def _boxed(samples: Sequence[Sample], masks: Path) -> list[Sample]:
    boxed = []
    for sample in samples:
        rows, columns = np.nonzero(mask) if (mask := _defect(masks, sample)) is not None else ((), ())
        if len(rows):
            box = np.min(columns), np.min(rows), np.max(columns) + 1, np.max(rows) + 1
            boxed.append(replace(sample, marks=[Mark(sample.labels[0], ("x1", "y1", "x2", "y2"), box, sample.name)]))
    return boxed


def boxes(folder: Path, work: Path, backbone: ChiliModel) -> Figures:
    """Defects taught from boxes in photos that have them: one at a time, all at once, and with unmarked sound tiles."""
    data = read_data(folder / "tiles/photos.csv")
    train, test, figures = data.split("train"), data.split("test"), {}
    boxed = _boxed(train, folder / "tiles_masks")
    names = sorted({sample.labels[0] for sample in boxed})
    each = [thinned(Data(name, [sample for sample in boxed if name in sample.labels]), BOXED).samples for name in names]
    every, sound = list(chain(*each)), [sample for sample in train if sample.labels[0] not in names]
    for case, tables in {"one at a time": each, "all at once": [every], "with sound tiles": [every + sound]}.items():
        scorers = [Scorer(teach(Data(case, samples), model=backbone)) for samples in tables]
        said = torch.cat([one.evidence(test, one.localizer.taught)[..., 0].float().exp() >= 0.5 for one in scorers], 1)
        truth = torch.tensor([[name in sample.labels for name in names] for sample in test])
        figures[case] = {"found": said[truth].float().mean().item(), "false_alarms": said[~truth].float().mean().item()}
    return figures


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="holds the cells, tiles, cub and aerial"
    )
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for fitted models and steps")
    parser.add_argument("--only", nargs="+", help="run these cases alone")
    args = parser.parse_args()
    data, attributes = args.data, list(map(attribute_phrase, attribute_names(args.data / "cub").values()))
    cases: dict[str, Callable[..., Figures]] = {
        "blood_cells": partial(from_labels, data / "blood_cells/photos.csv"),
        "tiles": partial(from_labels, data / "tiles/photos.csv", masks=data / "tiles_masks"),
        "cub": partial(from_labels, data / "cub"),
        "cub_attribute_names": partial(from_labels, data / "cub", concepts=attributes),
        "aerial": partial(from_labels, data / "aerial/photos.jsonl"),
        "answers": partial(cells, data),
        "refit": partial(refit, data),
        "boxes": partial(boxes, data),
    }
    work, results, backbone = work_folder(args.work, args.backbone, data), {}, load_chili(args.backbone)
    for name in args.only or cases:
        compute = partial(cases[name], work=work / f"specialist {name}", backbone=backbone)
        results[name] = rounded(cached(work / f"specialist {name}.json", compute))
        print(name, results[name], flush=True)
    save_result("specialist", {"backbone": args.backbone, "dtype": "fast", **results})


if __name__ == "__main__":
    main()
