"""From concepts' masks to separate instances, and to one label for each pixel."""

import numpy as np

_SPECK = 0.05  # of the largest piece
_DOUBT, _BACKGROUND = 4, 0.3  # chosen on COCO's train split


def instances(mask: np.ndarray) -> np.ndarray:
    """A mask's separate pieces, numbered from 1. A speck joins the nearest, so that together they are the mask."""
    from scipy import ndimage

    pieces, count = ndimage.label(mask, np.ones((3, 3)))
    if count < 2:
        return pieces
    areas = np.bincount(pieces.ravel())[1:]
    centres = np.array([[(span.start + span.stop) / 2 for span in box] for box in ndimage.find_objects(pieces)])
    large = areas >= _SPECK * areas.max()
    nearest = np.linalg.norm(centres[:, None] - centres[large], axis=2).argmin(1)
    nearest[large] = np.arange(large.sum())  # a ring and what it holds have one centre
    return np.append(0, nearest + 1).astype(pieces.dtype)[pieces]


class LabelMap:
    """Concepts compete for pixels: of those whose mask covers one, the highest heat × probability⁴ wins it."""

    def __init__(self, width: int, height: int) -> None:
        self.labels = np.zeros((height, width), np.uint16)  # 0 is the background
        self._best = np.full((height, width), _BACKGROUND, np.float32)

    def add(self, label: int, heatmap: np.ndarray, mask: np.ndarray, probability: float) -> None:
        claim = heatmap * probability**_DOUBT
        wins = mask & (claim > self._best)
        self.labels[wins], self._best[wins] = label, claim[wins]
