"""Figures of heatmaps and masks against true masks."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from conceptlens.measures.resampling import intervals

SIDE = 224  # both protocols compare at this size, whatever the backbone's
_LEVELS = 20


def squared(values: np.ndarray, resample: Image.Resampling, side: int = SIDE) -> np.ndarray:
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize((side, side), resample))


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """scikit-learn's figure, ties included, from two plain sorts. Its own routine would dominate a run."""
    everything, positives = np.sort(scores, axis=None), np.sort(scores[truth])
    found, fired = (len(ranked) - np.searchsorted(ranked, positives) for ranked in (positives, everything))
    return float((found / fired).mean())


def peak(heatmap: np.ndarray) -> tuple[int, int]:
    """The row and column of the maximum. Of a plateau, which a median filter leaves, the first despite rounding."""
    return divmod(int((heatmap >= heatmap.max() - 1e-5 * np.ptp(heatmap)).argmax()), heatmap.shape[1])


def _miou(confusion: np.ndarray) -> float:
    """Over background and foreground, from pixel counts by (truth, guess)."""
    right = confusion.diagonal()
    unions = confusion.sum(0) + confusion.sum(1) - right
    return float((right[unions > 0] / unions[unions > 0]).mean())


def scaled(heatmap: np.ndarray) -> np.ndarray:
    return (heatmap - heatmap.min()) / (np.ptp(heatmap) or 1)


def _figures(sums: np.ndarray) -> dict[str, float]:
    confusion, means = sums[:4].reshape(2, 2), (sums[5:] / sums[4]).tolist()
    pooled = {"pixel_accuracy": float(confusion.trace() / confusion.sum()), "miou": _miou(confusion)}
    return pooled | dict(zip(("map", "foreground_ap", "pointing"), means, strict=True))


@dataclass
class PixelTally:
    """Accuracy and IoU are pooled over all pixels; the APs and pointing are means over the maps."""

    levels: np.ndarray = field(default_factory=lambda: np.zeros((2, _LEVELS), dtype=np.int64))
    # By photo: the four counts of pixels, the number of maps, and the sums of their two APs and of their hits.
    sums: dict[int, np.ndarray] = field(default_factory=lambda: defaultdict(partial(np.zeros, 8)))

    def add(self, heatmap: np.ndarray, mask: np.ndarray, truth: np.ndarray, photo: int) -> None:
        unit = scaled(heatmap)
        level = np.minimum(unit * _LEVELS, _LEVELS - 1).astype(int)
        self.levels += np.bincount((_LEVELS * truth + level).ravel(), minlength=2 * _LEVELS).reshape(2, -1)
        confusion = np.bincount((2 * truth + mask).ravel(), minlength=4)
        joined = average_precision(np.stack([~truth, truth]), np.stack([1 - unit, unit]))
        self.sums[photo] += np.array([*confusion, 1, joined, average_precision(truth, heatmap), truth[peak(heatmap)]])

    def __add__(self, other: "PixelTally") -> "PixelTally":
        both = PixelTally(self.levels + other.levels)
        for photo, sums in (*self.sums.items(), *other.sums.items()):
            both.sums[photo] += sums
        return both

    def _mious(self) -> dict[float, float]:
        return {cut / _LEVELS: _miou(np.add.reduceat(self.levels, [0, cut], axis=1)) for cut in range(1, _LEVELS)}

    def figures(self) -> dict[str, float]:
        return {**_figures(np.sum([*self.sums.values()], 0)), "miou_at_best_threshold": max(self._mious().values())}

    def whole_figures(self, seed: int) -> dict[str, Any]:
        mious, photos = self._mious(), np.array([self.sums[photo] for photo in sorted(self.sums)])
        best = max(mious, key=mious.__getitem__)
        return {**self.figures(), "best_threshold": best, "intervals": intervals(photos, _figures, seed)}
