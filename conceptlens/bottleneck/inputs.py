"""What the head reads of each photo, and whether that follows what is said of the photos."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from conceptlens.bottleneck.concepts import Checks, concept_checks
from conceptlens.bottleneck.detectors import WeakLabels, fit_detectors
from conceptlens.data import Sample
from conceptlens.encoding import ConceptScores, Scorer
from modeling_chili.score_kinds import DETECTED
from modeling_localizer.detectors import EXTRA_FEATURES, Detectors


@dataclass
class Mentions:
    """For each of the described `photos`, the share of its captions that say a concept; below 0, that deny it."""

    photos: Sequence[Sample]
    shares: Sequence[Mapping[str, float]]
    annotated: bool = False  # they are annotations, which leave nothing out
    things: Mapping[str, str] = field(default_factory=dict)  # "beak" for "long pointy beak"

    def where(self, test: bool) -> "Mentions":
        rows = [row for row, photo in enumerate(self.photos) if (photo.split == "test") == test]
        return replace(self, photos=[self.photos[row] for row in rows], shares=[self.shares[row] for row in rows])

    def shuffled(self, seed: int) -> "Mentions":
        """Each photo with what is said of another."""
        return replace(self, shares=random.Random(seed).sample(list(self.shares), len(self.shares)))

    def among(self, photos: Sequence[Sample], concepts: Sequence[str]) -> WeakLabels:
        rows, columns = {id(photo): at for at, photo in enumerate(photos)}, {n: at for at, n in enumerate(concepts)}
        pairs = [
            (rows[id(photo)], said) for photo, said in zip(self.photos, self.shares, strict=True) if id(photo) in rows
        ]
        shares = [{columns[name]: share for name, share in said.items() if name in columns} for _, said in pairs]
        things = {columns[name]: thing for name, thing in self.things.items() if name in columns}
        return WeakLabels(torch.tensor([row for row, _ in pairs], dtype=torch.long), shares, self.annotated, things)


@dataclass
class Inputs:
    """`scores` of photos that detectors learnt from are those that they give when that photo is left out."""

    kind: str
    scores: ConceptScores
    embeddings: torch.Tensor
    checks: Checks
    detectors: Detectors | None = None


def photos_to_read(kind: str, labelled: Sequence[Sample], described: Sequence[Sample]) -> list[Sample]:
    """The labelled photos first. Detectors also learn from those that have captions alone."""
    known = {id(photo) for photo in labelled}
    others = (photo for photo in described if id(photo) not in known and photo.source is not None)
    return [*labelled, *(photo for photo in others if kind == DETECTED and photo.split != "test")]


def read_inputs(
    scorer: Scorer, kind: str, labelled: Sequence[Sample], concepts: Sequence[str], mentions: Mentions
) -> Inputs:
    """For the `labelled` photos. Nothing is learnt from the test split, nor checked on it."""
    photos, detectors = photos_to_read(kind, labelled, mentions.photos), None
    said = mentions.where(test=False).among(photos, concepts)
    if kind == DETECTED:
        log_probabilities, features = scorer.detector_inputs(photos, concepts)
        rows, parsed = torch.tensor([photo.split != "test" for photo in photos]), scorer.parsed(concepts)
        calibrated = bool(scorer.model.config.calibration and scorer.model.config.refinement)
        detectors, values = fit_detectors(log_probabilities, features, parsed, rows, said, calibrated)
        scores = ConceptScores(labelled, concepts, [kind], values[: len(labelled), :, None])
        embeddings = features[:, :-EXTRA_FEATURES]
    else:
        scores, batches = scorer.scores(photos, concepts), scorer.encoder.batches(photos, "Reading embeddings")
        values = scores[kind]
        embeddings = torch.cat([scorer.encoder.views(batch).embedding.cpu().clone() for batch in batches])
    return Inputs(kind, scores, embeddings[: len(labelled)], concept_checks(concepts, values, said), detectors)
