"""The split of `fit`. `review` makes the same, so that it asks of no photo that will be held out."""

from dataclasses import replace

from conceptlens.celf.labelling.default import default_labeller
from conceptlens.celf.labelling.things import head
from conceptlens.celf.phrases import labelled_phrases
from conceptlens.data import Data
from conceptlens.data.splits import assign_splits
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.english import lemma
from conceptlens.workflows.fitting.plan import Plan, useful

_SMALL_SET = 2000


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
