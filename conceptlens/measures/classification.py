"""Figures for a classifier's answers, with 95% intervals."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest

from conceptlens.data import Sample
from conceptlens.measures.detection import detection_figures, judgeable
from conceptlens.messages import logger

_CONFUSIONS, _BINS, _DRAWS = 20, 10, 2000


def label_matrix(samples: Sequence[Sample], classes: Sequence[str]) -> np.ndarray:
    """A boolean (samples, classes)."""
    return np.array([[name in sample.labels for name in classes] for sample in samples], dtype=bool)


def unknown_matrix(samples: Sequence[Sample], classes: Sequence[str]) -> np.ndarray:
    """A boolean (samples, classes): where DATA says neither yes nor no."""
    unknown = np.zeros((len(samples), len(classes)), dtype=bool)
    for row, sample in enumerate(samples):
        if sample.unknown_labels:  # most data has none
            unknown[row] = [name in sample.unknown_labels for name in classes]
    return unknown


def _rate(hits: int, count: int) -> tuple[float | None, list[float] | None]:
    """A share with its Wilson interval."""
    if not count:
        return None, None
    return hits / count, [float(end) for end in binomtest(hits, count).proportion_ci(method="wilson")]


def _mean_of_rates(hits: np.ndarray, counts: np.ndarray) -> tuple[float, list[float]]:
    """The mean of several shares, with an interval from resampling each one's photos."""
    hits, counts = hits[counts > 0], counts[counts > 0]
    # Half a pseudo-count over all shares, so that a perfect result on a few photos still gets an interval.
    prior = 0.5 / len(counts)
    draws = np.random.default_rng(0).beta(hits + prior, counts - hits + prior, (_DRAWS, len(counts))).mean(1)
    mean, (low, high) = float((hits / counts).mean()), np.quantile(draws, [0.025, 0.975])
    return mean, [min(float(low), mean), max(float(high), mean)]


def _calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(bins))


def classification_figures(
    classes: Sequence[str], samples: Sequence[Sample], probabilities: np.ndarray, predicted: np.ndarray, multi: bool
) -> dict[str, Any]:
    """`probabilities` and the boolean `predicted` are (samples, classes). A label that the model lacks is missed."""
    unknown = sorted({label for sample in samples for label in sample.labels} - set(classes))
    if unknown:
        logger.warning("The classifier has no class %s, so these count as missed.", ", ".join(unknown))
    names = [*classes, *unknown]
    truth = label_matrix(samples, names)
    probabilities, predicted = (np.pad(matrix, ((0, 0), (0, len(unknown)))) for matrix in (probabilities, predicted))
    known = ~unknown_matrix(samples, names)
    predicted = predicted & known if multi else predicted
    hits, counts, said = (truth & predicted).sum(0), truth.sum(0), predicted.sum(0)
    per_class = {}
    for name, hit, count, times in zip(names, hits.tolist(), counts.tolist(), said.tolist(), strict=True):
        row: dict[str, Any] = {"images": count, "predicted": times, "right": hit}
        row["recall"], row["recall_interval"] = _rate(hit, count)
        row["precision"], row["precision_interval"] = _rate(hit, times)
        per_class[name] = row

    figures: dict[str, Any] = {"images": len(samples)}
    right = (truth == predicted).all(1) if multi else (truth & predicted).any(1)
    figures["accuracy"], figures["accuracy_interval"] = _rate(int(right.sum()), len(right))
    if multi:
        absent = known & ~truth
        hits, counts = np.append(hits, (absent & ~predicted).sum(0)), np.append(counts, absent.sum(0))
        figures["calibration_error"] = _calibration_error(probabilities[known], truth[known])
        if len(judgeable(truth, known)):
            detection = detection_figures(names, truth, probabilities, predicted, stated=known)
            figures.update(auc=detection["auc"], f1=detection["f1"])
    else:
        figures["calibration_error"] = _calibration_error(probabilities.max(1), right)
        wrong = Counter(
            (sample.labels[0], names[answer.argmax()])
            for sample, answer, is_right in zip(samples, predicted, right, strict=True)
            if not is_right
        )
        figures["confusions"] = [
            {"label": label, "predicted": answer, "images": count}
            for (label, answer), count in wrong.most_common(_CONFUSIONS)
        ]
    figures["balanced_accuracy"], figures["balanced_accuracy_interval"] = _mean_of_rates(hits, counts)
    return {**figures, "classes": per_class}
