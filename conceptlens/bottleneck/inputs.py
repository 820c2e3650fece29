"""What the head reads of each photo, and whether that follows what is said of the photos."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from conceptlens.bottleneck.concepts import Checks, concept_checks, held_out_accuracies
from conceptlens.data import Sample
from conceptlens.encoding import ConceptScores, Scorer
from conceptlens.localization.learning.detectors import fit_detectors
from conceptlens.localization.learning.learner import Learner
from conceptlens.localization.learning.mentions import Mentions
from conceptlens.localization.learning.trust import are_unusual
from modeling_chili.score_kinds import DETECTED
from modeling_localizer.detectors import Detectors, log_evidence


@dataclass
class Inputs:
    """`scores` of photos that detectors learnt from are those that they give when that photo is left out."""

    kind: str
    scores: ConceptScores
    embeddings: torch.Tensor
    checks: Checks
    detectors: Detectors | None = None
    held_out: dict[str, float | None] = field(default_factory=dict)  # the accuracy of each concept that was learnt
    unusual: bool = False  # whether the photos show nothing that everyday words are for

    def with_columns(self, names: Sequence[str], values: torch.Tensor) -> "Inputs":
        joined = torch.cat([self.scores.values, values[..., None]], 1)
        return replace(self, scores=replace(self.scores, concepts=[*self.scores.concepts, *names], values=joined))


def photos_to_read(kind: str, labelled: Sequence[Sample], described: Sequence[Sample]) -> list[Sample]:
    """The labelled photos first. Detectors also learn from those that have captions or answers alone."""
    known = {id(photo) for photo in labelled}
    others = {id(photo): photo for photo in described if id(photo) not in known and photo.source is not None}
    return [*labelled, *(photo for photo in others.values() if kind == DETECTED and photo.split != "test")]


class InputReader:
    """Reads the photos once, for any number of fits. Nothing is learnt from the test split, nor checked on it."""

    def __init__(
        self, scorer: Scorer, kind: str, labelled: Sequence[Sample], concepts: Sequence[str], mentions: Mentions
    ) -> None:
        self.scorer, self.kind, self.labelled, self.concepts = scorer, kind, labelled, concepts
        self.photos = photos = photos_to_read(kind, labelled, mentions.spoken_of)
        if kind == DETECTED:
            self.learner = Learner.of(scorer, photos)
            self.embeddings = self.learner.features[: len(labelled), : self.learner.sizes[0]]
            self.unusual = are_unusual(scorer, [photo for photo in photos if photo.split != "test"])
        else:
            batches = scorer.encoder.batches(photos, "Reading embeddings")
            self.embeddings = torch.cat([scorer.encoder.views(batch).embedding.cpu().clone() for batch in batches])

    def __call__(self, mentions: Mentions) -> Inputs:
        scorer, kind, concepts, count = self.scorer, self.kind, self.concepts, len(self.labelled)
        said = mentions.where(test=False).among(self.photos, concepts)
        if kind != DETECTED:
            scores = scorer.scores(self.photos, concepts)
            return Inputs(kind, scores, self.embeddings, concept_checks(concepts, scores[kind], said))
        detectors, values = Detectors(0, self.learner.features.shape[1]), torch.empty(len(self.photos), 0)
        if concepts:
            calibrated = bool(scorer.model.config.calibration and scorer.model.config.refinement)
            evidence, parsed = scorer.evidence(self.photos, concepts), scorer.parsed(concepts)
            for name, logits in mentions.unseen.items():
                rows = [row for row, photo in enumerate(self.photos) if photo.name in logits]
                found = torch.tensor([logits[self.photos[row].name] for row in rows]).sigmoid()
                evidence[rows, concepts.index(name)] = log_evidence(found)[:, None].to(evidence)
            detectors, values = fit_detectors(evidence, self.learner, parsed, said, calibrated, self.unusual)
        scores = ConceptScores(self.labelled, concepts, [kind], values[:count, :, None])
        checks, held_out = concept_checks(concepts, values, said), held_out_accuracies(concepts, values, said)
        return Inputs(kind, scores, self.embeddings, checks, detectors, held_out, self.unusual)
