"""The photos that `fit` uses, and their split. `review` makes the same, so that it asks of none that is held out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from conceptlens.bottleneck.labels import with_labels
from conceptlens.celf.labelling.default import default_labeller
from conceptlens.celf.labelling.things import head
from conceptlens.celf.phrases import labelled_phrases
from conceptlens.cleaning.duplicates import cached_originals, units
from conceptlens.cleaning.suspects import Suspect, find_suspects
from conceptlens.data import Data, Sample
from conceptlens.data.splits import assign_splits
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.english import lemma
from conceptlens.messages import logger

_SMALL_SET = 2000


def has_captions(sample: Sample) -> bool:
    return any(caption.text for caption in sample.captions)


@dataclass
class Plan:
    """The stages that one `fit` runs."""

    stages: list[str]
    known_concepts: bool  # whether DATA's annotations take the captions' place

    def describes(self, sample: Sample) -> bool:
        return sample.concepts is not None if self.known_concepts else has_captions(sample)


def useful(data: Data, plan: Plan) -> Data:
    """The same whatever the stage, since all stages share one split."""
    labelled = {id(sample) for sample in with_labels(data)}
    kept = data.where(lambda sample: id(sample) in labelled or plan.describes(sample))
    if left_out := len(data) - len(kept):
        logger.info("%d of %d images are neither described nor labelled, and are left out.", left_out, len(data))
    return kept


def _things(data: Data, plan: Plan) -> list[set[str]] | None:
    """What each photo is said to show. In a large set, the split is unlikely to take all photos of a concept."""
    if len(data) > _SMALL_SET:
        return None
    if plan.known_concepts:
        return [set(sample.concepts or ()) for sample in data]
    return [{lemma(word) for word in map(head, found) if word} for found in labelled_phrases(data, default_labeller())]


class Splitter:
    """Of the useful samples whose images open. A set of captions alone stays whole."""

    def __init__(self, data: Data, plan: Plan, seed: int, scorer: Scorer, images: PhotoPass) -> None:
        data = useful(data, plan)
        self.photos = scorer.readable(data, images) if any(sample.source is not None for sample in data) else []
        self.data = replace(data, samples=self.photos) if self.photos else data
        self.labelled = [sample for sample in self.photos if sample.labels]
        self.unlabelled = [sample for sample in self.photos if not sample.labels]
        self.encoder, self.seed, self.things = scorer.encoder, seed, _things(self.data, plan)

    def draft(self) -> Data:
        """Before any photo is encoded, for checks and estimates. Near duplicates may still lie apart."""
        return assign_splits(self.data, self.seed, self.things, quiet=True)

    @cached_property
    def _embeddings(self) -> torch.Tensor:
        """A labelled photo's comes with its views, which a classifier needs anyway, whatever stages run now."""
        batches = self.encoder.batches(self.labelled, "Reading embeddings")
        found = [self.encoder.views(batch).embedding.cpu().clone() for batch in batches]
        found += [self.encoder.embeddings(self.unlabelled)] if self.unlabelled else []
        rows = {id(sample): row for row, sample in enumerate([*self.labelled, *self.unlabelled])}
        return torch.cat(found)[[rows[id(sample)] for sample in self.photos]]

    @cached_property
    def _originals(self) -> np.ndarray:
        return cached_originals(self.encoder, self.photos, self._embeddings)

    def split(self) -> Data:
        """Near duplicates get a group, which every later split into folds heeds too."""
        samples = list(self.data)
        firsts = units(self.photos, self._originals).tolist() if self.photos else []
        for row, first in enumerate(firsts):
            if first != row:
                group = samples[first].group or f"like {samples[first].shown_name}"
                samples[first], samples[row] = (replace(samples[at], group=group) for at in (first, row))
        return assign_splits(replace(self.data, samples=samples), self.seed, self.things)

    def suspects(self) -> list[Suspect]:
        labels = [sorted(set(sample.labels)) for sample in self.photos]
        return find_suspects(self.photos, labels, self._embeddings, self._originals) if self.photos else []
