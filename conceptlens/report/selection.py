"""Choosing what a report draws while scores stream past, in memory that does not grow with the photos."""

from dataclasses import dataclass

import torch

from conceptlens.data import Sample

MAX_CONCEPTS = 24
PHOTOS_PER_CONCEPT = 4
MAX_PHOTOS = 12
CONCEPTS_PER_PHOTO = 4
CONCEPTS_PER_PHOTO_IF_FEW = 12


@dataclass
class Finding:
    sample: Sample
    concept: str
    scores: list[float]  # in the order of PARTS
    grid: torch.Tensor


class Selection:
    """Keeps each concept's photos with the highest object score, and evenly spaced photos with their best concepts."""

    def __init__(self, concepts: list[str], total: int) -> None:
        self.concepts = concepts
        self.count = 0
        self.photos: list[list[Finding]] = []
        self._spaced = {index * total // MAX_PHOTOS for index in range(MAX_PHOTOS)}
        self._per_photo = CONCEPTS_PER_PHOTO_IF_FEW if total <= 3 else CONCEPTS_PER_PHOTO
        self._best: list[list[Finding]] = [[] for _ in concepts]
        self._bar = torch.full((len(concepts),), -torch.inf)

    def add(self, sample: Sample, scores: torch.Tensor, maps: torch.Tensor) -> None:
        """Take one photo's (concepts, parts) scores and (concepts, rows, columns) maps."""

        def finding(index: int) -> Finding:
            return Finding(sample, self.concepts[index], scores[index].tolist(), maps[index].clone())

        for index in (scores[:, 1] > self._bar).nonzero().flatten().tolist():
            best = sorted([*self._best[index], finding(index)], key=lambda found: -found.scores[1])
            self._best[index] = best[:PHOTOS_PER_CONCEPT]
            if len(best) >= PHOTOS_PER_CONCEPT:
                self._bar[index] = best[PHOTOS_PER_CONCEPT - 1].scores[1]
        if self.count in self._spaced:
            order = scores[:, 0].argsort(descending=True, stable=True)
            self.photos.append([finding(index) for index in order[: self._per_photo].tolist()])
        self.count += 1

    def top_photos(self) -> list[list[Finding]]:
        """The concepts to draw, in the user's order: all of them, or those whose best photo scores highest."""
        found = [index for index, best in enumerate(self._best) if best]
        strongest = sorted(found, key=lambda index: -self._best[index][0].scores[0])[:MAX_CONCEPTS]
        return [self._best[index] for index in sorted(strongest)]
