"""Choosing what a report draws while scores stream past."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch

from modeling_localizer.presence import PRESENT_FROM, UNSURE_FROM

MAX_CONCEPTS = 24
PHOTOS_PER_CONCEPT = 4
MAX_PHOTOS = 12
MAX_NAMED = 1000  # photos of a concept
CONCEPTS_PER_PHOTO = 4
CONCEPTS_PER_PHOTO_IF_FEW = 12
_CONCEPTS_PER_LABEL = 5


class Selection:
    """Keeps each concept's highest probability, and evenly spaced photos with their best concepts, as indices."""

    def __init__(self, concept_count: int, total: int) -> None:
        self.count = 0
        self.photos: dict[int, list[int]] = {}
        self._spaced = {index * total // MAX_PHOTOS for index in range(MAX_PHOTOS)}
        self._per_photo = CONCEPTS_PER_PHOTO_IF_FEW if total <= 3 else CONCEPTS_PER_PHOTO
        self._highest = torch.zeros(concept_count)

    def add(self, places: list[int], probabilities: torch.Tensor) -> None:
        """Take some photos' (photos, concepts) values."""
        self._highest = self._highest.maximum(probabilities.amax(0))
        for row, place in zip(probabilities, places, strict=True):
            if place in self._spaced:
                self.photos[place] = row.argsort(descending=True, stable=True)[: self._per_photo].tolist()
        self.count += len(places)

    def concepts(self) -> list[int]:
        """Those to draw, in the user's order: all of them, or those whose best photo ranks highest."""
        return sorted(self._highest.argsort(descending=True, stable=True)[:MAX_CONCEPTS].tolist())


class ConceptPhotos(NamedTuple):
    """One concept's photos, each list by falling probability."""

    surest: list[int]
    doubtful: list[int]  # the least sure of those that hold it, where errors gather; failing those, unsure ones
    holding: list[tuple[int, float]]  # with their probabilities

    @classmethod
    def of(cls, places: torch.Tensor, probabilities: torch.Tensor) -> "ConceptPhotos":
        ranked, order = probabilities.sort(descending=True, stable=True)
        photos, each = places[order].tolist(), PHOTOS_PER_CONCEPT // 2
        present, possible = (int((ranked >= least).sum()) for least in (PRESENT_FROM, UNSURE_FROM))
        end = min(max(present, PHOTOS_PER_CONCEPT), possible)
        holding = zip(photos[: min(present, MAX_NAMED)], ranked.tolist(), strict=False)
        return cls(photos[: max(min(each, possible), 1)], photos[max(end - each, each) : end], list(holding))


class LabelRow(NamedTuple):
    """The concepts that set one label apart, as the report lists them."""

    label: str
    photos: int
    concepts: list[tuple[str, float, float]]  # each with its share of these photos, and of the others


def concepts_by_label(photos: Iterable[tuple[list[str], torch.Tensor]], names: list[str]) -> list[LabelRow]:
    """From each photo's labels and present concepts: what sets each label apart, the commonest label first."""
    counts, holding = Counter[str](), defaultdict[str, torch.Tensor](lambda: torch.zeros(len(names)))
    total, everywhere = 0, torch.zeros(len(names))
    for labels, present in photos:
        total, everywhere = total + bool(labels), everywhere + present * bool(labels)
        counts.update(labels)
        for label in labels:
            holding[label] += present
    rows = []
    for label, count in counts.most_common():
        own, others = holding[label] / count, (everywhere - holding[label]) / max(total - count, 1)
        best = (own - others).argsort(descending=True, stable=True)[:_CONCEPTS_PER_LABEL].tolist()
        telling = [(names[at], float(own[at]), float(others[at])) for at in best if own[at] > others[at]]
        rows.append(LabelRow(label, count, telling))
    return rows
