"""Figures for scores of shape (images, concepts). A concept with one kind of case only has none, and is named."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.metrics import precision_recall_curve, roc_auc_score

from conceptlens.messages import InputError

LEAST_CASES = 5
_LEAST_AUC = 0.6
_DENIAL = 10


def judgeable(truth: np.ndarray, stated: np.ndarray | bool = True) -> np.ndarray:
    """The columns that have both present and absent cases."""
    return np.flatnonzero(truth.any(0) & (~truth & stated).any(0))


def often_enough(truth: Any) -> Any:
    """Which columns of an array or a tensor have enough photos with the concept and without, to learn or check it."""
    return (truth.sum(0) >= LEAST_CASES) & ((~truth).sum(0) >= LEAST_CASES)


def evidence_weights(truth: Any, denied: Any) -> Any:
    """What each (photo, concept) weighs in training: a denial ten times as much as silence, both together as before.

    Silence cannot weigh nothing, since most concepts are never denied. Takes arrays or tensors.
    """
    against = ~truth * (1 + (_DENIAL - 1) * denied)
    return truth + against * ((~truth).sum(0) + 1e-9) / (against.sum(0) + 1e-9)


def per_concept(metric: Callable[..., float], truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.array([metric(truth[:, column], scores[:, column]) for column in judgeable(truth)])


def concept_check(present: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """How well one concept's scores tell the photos that have it. It is `weak` unless they do so well and surely."""
    having, lacking = scores[present], scores[~present]
    test = mannwhitneyu(having, lacking, alternative="greater", method="asymptotic")
    auc = float(test.statistic / (len(having) * len(lacking)))
    return {"auc": auc, "images": len(having), "weak": not (auc >= _LEAST_AUC and test.pvalue < 0.05)}


def balanced_accuracy(truth: Any, said: Any) -> float | None:
    """Of one concept's yes and no, as arrays or tensors. None unless there are two cases of each kind."""
    having, lacking = int(truth.sum()), int((~truth).sum())
    if min(having, lacking) < 2:
        return None
    return round((int((truth & said).sum()) / having + int((~truth & ~said).sum()) / lacking) / 2, 4)


def fit_thresholds(truth: np.ndarray, scores: np.ndarray, prevalence: np.ndarray) -> np.ndarray:
    """Each concept's best-F1 threshold. With too few positives, the one that fires as often as in training."""
    thresholds = np.zeros(truth.shape[1], dtype=np.float32)
    for column, (known, values) in enumerate(zip(truth.T, scores.T, strict=True)):
        if known.sum() >= LEAST_CASES:
            precision, recall, cuts = precision_recall_curve(known, values)
            best = int((precision * recall / np.maximum(precision + recall, 1e-9))[:-1].argmax())
            # Halfway to the next score, so that no validation image sits on the edge.
            thresholds[column] = (cuts[best] + cuts[best - 1]) / 2 if best else cuts[0] - 1
        elif prevalence[column]:
            thresholds[column] = np.quantile(values, 1 - prevalence[column])
    return thresholds


def detection_figures(
    names: Sequence[str],
    truth: np.ndarray,
    scores: np.ndarray,
    present: np.ndarray,
    matched: Sequence[bool] | None = None,
    stated: np.ndarray | None = None,
) -> dict[str, Any]:
    """Macro and per-concept AUC, precision, recall and F1. A concept that is not `matched` counts at chance.

    Where `stated` is given, only the truths that it marks are judged.
    """
    stated = np.ones_like(truth, dtype=bool) if stated is None else stated
    columns = judgeable(truth, stated)
    if not len(columns):
        raise InputError("No concept is present in some images and absent in others. Give more varied annotations.")
    figures = {}
    for column in columns:
        rows = stated[:, column]
        known, said = truth[rows, column], present[rows, column]
        hits = int((known & said).sum())
        row = {
            "auc": roc_auc_score(known, scores[rows, column]),
            "precision": hits / max(said.sum(), 1),
            "recall": hits / known.sum(),
            "f1": 2 * hits / (said.sum() + known.sum()),
        }
        if matched is not None and not matched[column]:
            row = {"auc": 0.5, "precision": known.mean(), "recall": known.mean(), "f1": known.mean()}
        figures[names[column]] = {**{key: float(value) for key, value in row.items()}, "positives": int(known.sum())}
    macro = {
        key: float(np.mean([row[key] for row in figures.values()])) for key in ("auc", "precision", "recall", "f1")
    }
    return {**macro, "concepts": figures, "not_judged": [name for name in names if name not in figures]}
