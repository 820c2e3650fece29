"""Choosing what a report draws while scores stream past, in memory that does not grow with the photos."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch

MAX_CONCEPTS = 24
PHOTOS_PER_CONCEPT = 4
MAX_PHOTOS = 12
CONCEPTS_PER_PHOTO = 4
CONCEPTS_PER_PHOTO_IF_FEW = 12
_CONCEPTS_PER_LABEL = 5


class Selection:
    """Keeps each concept's best photos, and evenly spaced photos with their best concepts, all as indices."""

    def __init__(self, concept_count: int, total: int) -> None:
        self.concept_count = concept_count
        self.count = 0
        self.photos: dict[int, list[int]] = {}
        self._spaced = {index * total // MAX_PHOTOS for index in range(MAX_PHOTOS)}
        self._per_photo = CONCEPTS_PER_PHOTO_IF_FEW if total <= 3 else CONCEPTS_PER_PHOTO
        self._ranks = torch.empty(0, concept_count)
        self._places = torch.empty(0, concept_count, dtype=torch.long)

    def add(self, places: list[int], ranks: torch.Tensor) -> None:
        """Take some photos' (photos, concepts) values."""
        own = torch.tensor(places)[:, None].expand_as(ranks)
        merged, order = torch.cat([self._ranks, ranks]).sort(dim=0, descending=True, stable=True)
        self._ranks = merged[:PHOTOS_PER_CONCEPT]
        self._places = torch.cat([self._places, own]).gather(0, order[:PHOTOS_PER_CONCEPT])
        for row, place in enumerate(places):
            if place in self._spaced:
                self.photos[place] = ranks[row].argsort(descending=True, stable=True)[: self._per_photo].tolist()
        self.count += len(places)

    def top_photos(self) -> dict[int, list[int]]:
        """The concepts to draw, in the user's order: all of them, or those whose best photo ranks highest."""
        strongest = self._ranks[0].argsort(descending=True, stable=True)[:MAX_CONCEPTS]
        return {concept: self._places[:, concept].tolist() for concept in sorted(strongest.tolist())}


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
