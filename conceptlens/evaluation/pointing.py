"""Part pointing: whether a part's heatmap peaks at that part's annotated point."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from conceptlens.data import Sample
from conceptlens.evaluation.annotations import NothingToJudgeError
from conceptlens.evaluation.answers import Method, as_map, ask
from conceptlens.measures.pixels import peak, squared
from conceptlens.measures.resampling import intervals

RADIUS = 0.1  # of the image's longer side
NO_POINTS = "There are no visible part points. Give data in CUB-200-2011's layout, with parts/part_locs.txt."


def visible_parts(sample: Sample) -> dict[str, list[tuple[float, float]]]:
    return {part: points for part, points in sample.parts().items() if points}


def peak_place(heatmap: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The (x, y) of a map's peak, in an image of that size."""
    heatmap = squared(heatmap, Image.Resampling.BILINEAR)
    return (np.array(peak(heatmap))[::-1] + 0.5) / len(heatmap) * size


def _shares(counts: np.ndarray) -> dict[str, float]:
    """From the number of parts that were asked for, and those of both kinds of hit."""
    return dict(zip(("pointing", "nearest_part"), (counts[1:] / counts[0]).tolist(), strict=True))


class PartPointing:
    """`pointing`: the peak lies within the radius of the part. `nearest_part`: no other visible part is nearer."""

    def __init__(self) -> None:
        self.pairs = 0
        self.by_part: dict[str, dict[str, np.ndarray]] = defaultdict(lambda: defaultdict(partial(np.zeros, 3)))
        self.by_photo: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, sample: Sample, image: Image.Image, localizer: Method) -> None:
        if not (parts := visible_parts(sample)):
            return
        for method, answers in ask(localizer, sample, image, list(parts), self.by_part).items():
            photo = np.zeros(3)
            self.by_photo[method].append(photo)
            for index, (part, answer) in enumerate(zip(parts, answers, strict=True)):
                place = peak_place(as_map(answer, sample)[0], image.size)
                distances = [np.linalg.norm(place - points, axis=1).min() for points in parts.values()]
                hits = distances[index] <= RADIUS * max(image.size), distances[index] == min(distances)
                for counts in (photo, self.by_part[method][part]):
                    counts += (1, *hits)
        self.pairs += len(parts)

    def figures(self, seed: int = 0) -> dict[str, Any]:
        if not self.pairs:
            raise NothingToJudgeError(NO_POINTS)
        methods = {
            method: {
                **_shares(np.sum(photos, 0)),
                "intervals": intervals(np.array(photos), _shares, seed),
                "by_part": {part: _shares(counts) for part, counts in sorted(self.by_part[method].items())},
            }
            for method, photos in self.by_photo.items()
        }
        return {"pairs": self.pairs, "methods": methods}
