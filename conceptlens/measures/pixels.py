"""Figures of heatmaps and masks against true masks."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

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


@dataclass
class PixelTally:
    """Accuracy and IoU are pooled over all pixels; the APs and pointing are means over the maps."""

    confusion: np.ndarray = field(default_factory=lambda: np.zeros((2, 2), dtype=np.int64))
    levels: np.ndarray = field(default_factory=lambda: np.zeros((2, _LEVELS), dtype=np.int64))
    rows: list[tuple[float, float, float]] = field(default_factory=list)

    def add(self, heatmap: np.ndarray, mask: np.ndarray, truth: np.ndarray) -> None:
        unit = (heatmap - heatmap.min()) / (np.ptp(heatmap) or 1)
        level = np.minimum(unit * _LEVELS, _LEVELS - 1).astype(int)
        self.confusion += np.bincount((2 * truth + mask).ravel(), minlength=4).reshape(2, 2)
        self.levels += np.bincount((_LEVELS * truth + level).ravel(), minlength=2 * _LEVELS).reshape(2, -1)
        joined = average_precision(np.stack([~truth, truth]), np.stack([1 - unit, unit]))
        self.rows.append((joined, average_precision(truth, heatmap), truth[peak(heatmap)]))

    def __add__(self, other: "PixelTally") -> "PixelTally":
        return PixelTally(self.confusion + other.confusion, self.levels + other.levels, self.rows + other.rows)

    def figures(self) -> dict[str, float]:
        cuts = (np.add.reduceat(self.levels, [0, cut], axis=1) for cut in range(1, _LEVELS))
        return {
            "pixel_accuracy": float(self.confusion.trace() / self.confusion.sum()),
            "miou": _miou(self.confusion),
            **dict(zip(("map", "foreground_ap", "pointing"), np.mean(self.rows, 0).tolist(), strict=True)),
            "miou_at_best_threshold": max(map(_miou, cuts)),
        }
