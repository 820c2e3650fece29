"""The presence verdict: ranking, calibration and hard cases."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from benchmarks.calibrations import Encodings, compared_models, comparing_parser
from benchmarks.chili_common import rounded
from benchmarks.common import save_result
from benchmarks.context_edits import edits
from conceptlens.data import Data
from conceptlens.evaluation.annotations import Presence, held_out, says_presence
from conceptlens.evaluation.answers import ScoreTable
from conceptlens.evaluation.detection import detection_aurocs
from conceptlens.evaluation.hallucination import probe_figures
from conceptlens.evaluation.segmentation import MIN_AREA
from conceptlens.measures.auroc import Contrast, macro_aurocs
from modeling_chili import ChiliModel

SCORED_EDITS = 100
KINDS = ("removed", "swapped", "unrelated")
Scorer = Callable[[Image.Image, list[str]], dict[str, torch.Tensor]]


def scores(encodings: Encodings, models: dict[str, ChiliModel], image: Image.Image, names: list[str]) -> dict:
    outputs = {name: encodings.score(model, image, names) for name, model in models.items()}
    found = {"plain": outputs["masks"].score[0], "object": outputs["masks"].object[0]}
    return found | {f"probability, {name}": output.probability[0] for name, output in outputs.items()}


def calibration_figures(truth: np.ndarray, reported: np.ndarray, present_from: float) -> dict[str, Any]:
    """The error is the mean gap between probability and frequency over ten equal ranges.

    The probabilities are first taken back to the calibration set's prior, by which `present_from` is a half.
    """
    probability = reported * present_from / (reported * present_from + (1 - reported) * (1 - present_from))
    bins = np.minimum(probability * 10, 9).astype(int)
    ranges = [
        {"pairs": int(inside.sum()), "probability": probability[inside].mean(), "frequency": truth[inside].mean()}
        for inside in (bins == index for index in np.unique(bins))
    ]
    verdict = precision_recall_fscore_support(truth, probability >= present_from, average="binary", zero_division=0)
    return {
        "calibration_error": sum(r["pairs"] * abs(r["probability"] - r["frequency"]) for r in ranges) / len(truth),
        "brier": np.mean((probability - truth) ** 2),
        "brier_of_a_constant": truth.var(),
        "precision": verdict[0],
        "recall": verdict[1],
        "ranges": ranges,
    }


def small_objects(table: ScoreTable, presence: Presence) -> dict[str, Any]:
    """Photos in which a category covers less than 2%, against those without it."""
    contrasts = []
    for name, absent in zip(presence.names, presence.absent.T, strict=True):
        areas = np.array([sample.regions[name]().mean() if name in sample.regions else 1 for sample in table.samples])
        if len(small := np.flatnonzero(areas < MIN_AREA)) >= 3 and absent.any():
            contrasts.append(Contrast(name, small, np.flatnonzero(absent)))
    return {
        "concepts": len(contrasts),
        "methods": macro_aurocs(table.scores(), len(table.samples), contrasts, 0)[0] if contrasts else {},
    }


def edit_scores(data: Data, count: int, scorer: Scorer) -> np.ndarray:
    """The plain score and the probability, as (2, kinds, edits)."""
    rows = [[scorer(getattr(edit, kind), [edit.concept]) for kind in KINDS] for edit in islice(edits(data), count)]
    return np.array([[[float(one[key]) for key in ("plain", "probability, masks")] for one in row] for row in rows]).T


def object_against_context(scored: np.ndarray) -> dict[str, Any]:
    """Whether the object on another photo outscores its own photo with it removed."""
    count = scored.shape[-1]
    resamples = np.random.default_rng(0).integers(count, size=(1000, count))

    def interval(statistic: Callable[[np.ndarray], float]) -> list[float]:
        return np.percentile([statistic(rows) for rows in resamples], [2.5, 97.5]).tolist()

    def object_over_context(values: np.ndarray, rows: Any) -> float:
        return float(roc_auc_score(np.repeat([0, 1], count), values[:2, rows].ravel()))

    return {
        "edits": count,
        "swapped_against_removed": {
            name: {
                "auroc": object_over_context(values, ...),
                "interval": interval(partial(object_over_context, values)),
            }
            for name, values in zip(("plain", "probability"), scored, strict=True)
        },
    }


@torch.no_grad()
def main() -> None:
    args = comparing_parser(__doc__).parse_args()
    data, models = held_out(args.data, args.split).where(says_presence), compared_models(args)
    scorer = partial(scores, Encodings(models["masks"]), models)
    presence = Presence(data)
    table = ScoreTable(presence.names)
    for sample in data:
        table.add(sample, sample.open(), scorer)
    found = {name: np.stack(list(columns.values()), 1).ravel() for name, columns in table.scores().items()}
    detection, probe = detection_aurocs(table), probe_figures(table, None)
    figures = {
        "backbone": models["masks"].config.backbone_id,
        "data": data.name,
        "detection": {"concepts": len(detection["concepts"]), "methods": detection["methods"]},
        "calibration": {
            name: calibration_figures(
                presence.present.ravel(), found[f"probability, {name}"], m.config.fitted.present_from
            )
            for name, m in models.items()
        },
        "small_objects": small_objects(table, presence),
        "usual_scene": {"triplets": len(probe["triplets"]), "methods": probe["methods"]},
        "context_only": object_against_context(edit_scores(data, SCORED_EDITS, scorer)),
    }
    save_result("presence", rounded(figures))


if __name__ == "__main__":
    main()
