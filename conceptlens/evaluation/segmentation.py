"""The aligned protocol: each annotated region is asked for by name, and map and mask cover the same whole image."""

from collections import Counter, defaultdict
from typing import Any

from PIL import Image

from conceptlens.data import Sample
from conceptlens.evaluation.annotations import NothingToJudgeError
from conceptlens.evaluation.answers import Method, as_map, ask
from conceptlens.measures.pixels import PixelTally, squared
from conceptlens.messages import InputError

MIN_AREA = 0.02
_SIZES = {"small": 0.1, "medium": 0.3, "large": float("inf")}  # the share of the image below which each lies
NO_REGIONS = "There are no masks or boxes. Give instance annotations, palette PNGs or a mask column."


class AlignedSegmentation:
    """Scores each region's heatmap, asked for by its name, against its mask."""

    def __init__(self, min_area: float = MIN_AREA) -> None:
        if not 0 <= min_area <= 1:
            raise InputError(f"min_area is a share of the image, from 0 to 1, not {min_area}.")
        self.min_area = min_area
        self.pairs: Counter[str] = Counter()
        self.tallies: dict[str, dict[str, PixelTally]] = defaultdict(lambda: defaultdict(PixelTally))

    def add(self, sample: Sample, image: Image.Image, localizer: Method) -> None:
        regions = {}
        for name in sample.regions:
            coverage = squared(sample.mask(name, image.size), Image.Resampling.BOX)
            area, truth = coverage.mean(), coverage >= 0.5
            if area >= self.min_area and truth.any():
                regions[name] = truth, next(size for size, bound in _SIZES.items() if area < bound)
        if not regions:
            return
        for method, answers in ask(localizer, sample, image, list(regions), self.tallies).items():
            for answer, (truth, size) in zip(answers, regions.values(), strict=True):
                heatmap, mask = as_map(answer, sample)
                heatmap = squared(heatmap, Image.Resampling.BILINEAR)
                mask = heatmap > heatmap.mean() if mask is None else squared(mask, Image.Resampling.BOX) >= 0.5
                self.tallies[method][size].add(heatmap, mask, truth, photo=self.pairs.total())
        self.pairs.update(size for _, size in regions.values())

    def figures(self, seed: int = 0) -> dict[str, Any]:
        if not self.pairs:
            raise NothingToJudgeError(
                f"No mask covers {self.min_area:.0%} of its image. Check the masks, or lower --min-area."
            )
        sizes = [size for size in _SIZES if size in self.pairs]
        methods = {
            method: {
                **sum(tallies.values(), PixelTally()).whole_figures(seed),
                "by_size": {size: tallies[size].figures() for size in sizes},
            }
            for method, tallies in self.tallies.items()
        }
        by_size = {size: self.pairs[size] for size in sizes}
        return {"protocol": "aligned", "pairs": self.pairs.total(), "pairs_by_size": by_size, "methods": methods}
