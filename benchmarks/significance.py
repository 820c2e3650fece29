"""Whether one extractor surely leads another in SCS F1 (the CELF paper's appendix F.2.1)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conceptlens.measures.resampling import intervals


def match_counts(matches: Sequence[Mapping[str, Any]], found: Sequence[str], true: Sequence[str]) -> list[int]:
    """Of one caption: the found phrases that match and all of them, then the same for the true ones."""
    right, met = ({match[side] for match in matches} for side in ("prediction", "reference"))
    return [sum(phrase in right for phrase in found), len(found), sum(phrase in met for phrase in true), len(true)]


def f1(counts: np.ndarray) -> float:
    precision, recall = counts[::2] / np.maximum(counts[1::2], 1)
    return float(2 * precision * recall / (precision + recall or 1))


def lead(ours: list[list[int]], theirs: list[list[int]]) -> list[float]:
    """The 95% interval of the difference in points, from resampling the captions alike for both."""
    found = intervals(np.hstack([ours, theirs]), lambda sums: {"lead": f1(sums[:4]) - f1(sums[4:])})
    return [round(100 * bound, 1) for bound in found["lead"]]
