"""Macro figures of multi-label answers in percent, with 95% intervals from resampling the test images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.common import percent
from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.evaluation.fitted import against_known_concepts
from conceptlens.measures.auroc import Contrast, macro_aurocs
from conceptlens.measures.detection import detection_figures, judgeable
from conceptlens.measures.resampling import intervals

_FIGURES = ("recall", "precision", "f1", "auc")


def _macro_f1(sums: np.ndarray) -> dict[str, float]:
    hits, said, known = sums[:, sums[2] > 0]
    return {"f1": float(np.mean(2 * hits / (said + known)))}


def _intervals(truth: np.ndarray, scores: np.ndarray, said: np.ndarray) -> dict[str, list[float]]:
    columns = judgeable(truth)
    contrasts = [Contrast(str(at), np.flatnonzero(truth[:, at]), np.flatnonzero(~truth[:, at])) for at in columns]
    aurocs, _ = macro_aurocs({"auc": {str(at): scores[:, at] for at in columns}}, len(truth), contrasts, seed=0)
    counts = np.stack([truth * said, said, truth], 1)[..., columns]
    found = {**intervals(counts, _macro_f1), "auc": aurocs["auc"]["interval"]}
    return {name: [round(100 * end, 1) for end in ends] for name, ends in found.items()}


def pairwise_auc(truth: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> float:
    """The mean over concepts of the share of (present, absent) pairs from one group that are ranked rightly."""
    same, shares = groups[:, None] == groups, []
    for known, values in zip(truth.T, scores.T, strict=True):
        if (pairs := same & known[:, None] & ~known).any():
            shares.append((np.sign(values[:, None] - values)[pairs].mean() + 1) / 2)
    return float(np.mean(shares))


def judged(labels: Sequence[str], truth: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> dict[str, Any]:
    figures = detection_figures(labels, truth, scores, said := scores >= thresholds)
    return {**percent(figures, _FIGURES), "intervals": _intervals(truth, scores, said)}


def judged_by_entries(
    vocabulary: Vocabulary, known: list[list[str]], scores: np.ndarray, thresholds: np.ndarray
) -> dict[str, Any]:
    """Each known concept through its nearest entry. One without is at chance: tied scores, said as often as true."""
    figures = against_known_concepts(vocabulary, known, scores, said := scores >= thresholds)
    entries = [row["entry"] for row in figures["concepts"].values()]
    truth = np.array([[name in concepts for name in figures["concepts"]] for concepts in known])
    matched = np.array([entry is not None for entry in entries])
    columns = [vocabulary.names.index(entry) if entry else 0 for entry in entries]
    ends = _intervals(truth, scores[:, columns] * matched, np.where(matched, said[:, columns], truth.mean(0)))
    counts = {"entries": len(vocabulary), "true_concepts_with_own_entry": len(set(entries) - {None})}
    return {**percent(figures, _FIGURES), "intervals": ends, **counts}
