"""One answer's regions with their contributions, as a sentence, an array and rows of a table."""

import base64
import io
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

from conceptlens.probing.field_of_view import Box, scaled
from conceptlens.storage.tables import four_digits

COLUMNS = (
    "image", "prediction", "probability", "class", "class_probability", "region", "concept", "contribution", "share",
    "x1", "y1", "x2", "y2", "footing", "held_out_accuracy",
)  # fmt: skip
_MOST_FOR, _MOST_AGAINST = 3, 2
_WORTH_SAYING = 0.1  # of the largest contribution
_FITS_FROM = 0.05
_PLACES = ("top left", "top", "top right", "left", "centre", "right", "bottom left", "bottom", "bottom right")


def short_name(name: str) -> str:
    """ImageNet's classes list their synonyms."""
    return name.split(", ")[0]


def signed(contribution: float) -> str:
    digits = "+.2f" if abs(contribution) >= 0.005 or not contribution else "+.1g"
    return format(contribution, digits)


def deepest(mask: np.ndarray) -> tuple[int, int]:
    """The row and the column farthest inside it. The mean of a ring, or of four corners, would lie outside."""
    depth = distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    return divmod(int(depth.argmax()), mask.shape[1])


@dataclass
class Region:
    """Its `concept` is empty where no word has earned it."""

    concept: str
    segments: list[int]
    contribution: float
    footing: str
    held_out_accuracy: float | None


@dataclass
class Attribution:
    """The `regions` come largest contribution first, and cover the `view` of a photo of this `size`."""

    size: tuple[int, int]
    view: Box
    prediction: str
    probability: float
    target: str  # the class that is explained
    target_probability: float
    blank_probability: float  # of the target, with every region painted over
    fit: float
    regions: list[Region]
    contributions: list[float]  # of each segment
    segments_png: str  # a set's maps would fill the memory as arrays

    @classmethod
    def of(cls, facts: dict[str, Any]) -> "Attribution":
        """From `as_facts`."""
        others: dict[str, Any] = {name: tuple(facts[name]) for name in ("size", "view")}
        others["regions"] = [Region(**each) for each in facts["regions"]]
        return cls(**facts | others)

    def as_facts(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def packed(segments: np.ndarray) -> str:
        Image.fromarray(segments.astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
        return base64.b64encode(buffer.getvalue()).decode()

    def _square(self) -> Image.Image:
        return Image.open(io.BytesIO(base64.b64decode(self.segments_png)))

    def segments(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Each pixel's segment in the photo or its thumbnail, and -1 outside the view."""
        size = size or self.size
        left, top, right, bottom = scaled(self.view, self.size, size)
        segments = np.full(size[::-1], -1, np.int16)
        segments[top:bottom, left:right] = self._square().resize((right - left, bottom - top), Image.Resampling.NEAREST)
        return segments

    def array(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Each segment's contribution, spread over its pixels."""
        segments = self.segments(size) + 1
        areas = np.bincount(segments.ravel(), minlength=len(self.contributions) + 1)
        return (np.array([0, *self.contributions]) / np.maximum(areas, 1)).astype(np.float32)[segments]

    def _mask(self, region: Region) -> np.ndarray:
        return np.isin(np.array(self._square()), region.segments)

    def box(self, region: Region) -> Box:
        left, top, right, bottom = self.view
        mask = Image.fromarray(self._mask(region))
        x1, y1, x2, y2 = scaled(mask.getbbox() or (0, 0, 1, 1), mask.size, (right - left, bottom - top))
        return left + x1, top + y1, left + x2, top + y2

    def phrase(self, region: Region) -> str:
        if region.concept:
            return region.concept if region.concept.startswith(("the ", "a ", "an ")) else f"the {region.concept}"
        mask = self._mask(region)
        row, column = (3 * place // len(mask) for place in deepest(mask))
        return f"region {self.regions.index(region) + 1} at the {_PLACES[3 * row + column]}"

    @property
    def is_explained(self) -> bool:
        """Whether the answers follow the regions at all."""
        return any(self.contributions) and self.fit >= _FITS_FROM

    def telling(self) -> tuple[list[Region], list[Region]]:
        """The regions that are worth naming for the class, and against it."""
        least = _WORTH_SAYING * max(abs(region.contribution) for region in self.regions)
        regions = self.regions if self.is_explained else []
        helping = [region for region in regions if region.contribution >= least][:_MOST_FOR]
        return helping, [region for region in regions[::-1] if region.contribution <= -least][:_MOST_AGAINST]

    def _listed(self, regions: list[Region]) -> str:
        *first, last = (f"{self.phrase(region)} ({signed(region.contribution)})" for region in regions)
        return f"{', '.join(first)} and {last}" if first else last

    @property
    def sentence(self) -> str:
        name, (helping, against) = short_name(self.target), self.telling()
        if self.target != self.prediction:
            name = f"not {name} ({self.target_probability:.0%})"
            helping, against = against, helping
        if not any(self.contributions):
            return f"{name}, whatever is painted over"
        if not self.is_explained:
            return f"{name}, but no region explains it: its answers to edited copies look random"
        clauses = [name]
        clauses += [f"because of {self._listed(helping)}"] if helping else []
        clauses += [f"despite {self._listed(against)}"] if against else []
        if self.target == self.prediction and self.blank_probability >= 0.5:
            clauses.append(f"but a blank picture gets {self.blank_probability:.0%} too")
        return ", ".join(clauses)

    def rows(self, image: str) -> list[tuple[Any, ...]]:
        """In the order of `COLUMNS`."""
        answer = self.prediction, four_digits(self.probability), self.target, four_digits(self.target_probability)
        rows = []
        for number, region in enumerate(self.regions, 1):
            figures = four_digits(region.contribution), four_digits(self._mask(region).mean()), *self.box(region)
            rows.append((image, *answer, number, region.concept, *figures, region.footing, region.held_out_accuracy))
        return rows
