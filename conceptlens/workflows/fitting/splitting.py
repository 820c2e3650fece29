"""The photos that `fit` uses, and their split. `review` makes the same, so that it asks of none that is held out."""

from dataclasses import dataclass, replace

from conceptlens.bottleneck.labels import with_labels
from conceptlens.celf.labelling.default import default_labeller
from conceptlens.celf.labelling.things import head
from conceptlens.celf.phrases import labelled_phrases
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


def split_photos(data: Data, plan: Plan, seed: int, scorer: Scorer, images: PhotoPass) -> Data:
    """The useful samples whose images open, each with its split. A set of captions alone stays whole."""
    data = useful(data, plan)
    if any(sample.source is not None for sample in data):
        data = replace(data, samples=scorer.readable(data, images))
    return assign_splits(data, seed, _things(data, plan))
