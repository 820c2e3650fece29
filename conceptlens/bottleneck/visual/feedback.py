"""What a person said of visual concepts: a name, a rejection, or which photos show them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch

from conceptlens.bottleneck.labels import LabelledData
from conceptlens.bottleneck.training import Training
from conceptlens.bottleneck.visual.pool import Material, Pool
from conceptlens.data.answers import Answers
from conceptlens.encoding import Scorer
from conceptlens.measures.detection import balanced_accuracy
from conceptlens.messages import InputError
from modeling_localizer.presence import PRESENT_FROM

_REVIEW_AGAIN = "Fit without that column, and run `conceptlens review DATA --model FIT` on the result."


def _columns(pool: Pool, answers: Sequence[Answers]) -> dict[int, Answers]:
    """A name must never pass to another pattern than the one that the person saw."""
    places = {concept.label: at for at, concept in enumerate(pool.concepts)}
    for column in answers:
        if column.concept not in places:
            raise InputError(f"{column.place}: there is no visual concept '{column.concept}'. {_REVIEW_AGAIN}")
        if column.id != pool.concepts[places[column.concept]].id:
            raise InputError(
                f"{column.place}: '{column.concept}' is no longer the pattern that was reviewed, as the photos, "
                f"labels, seed, backbone or precision have changed. Restore them. Or else: {_REVIEW_AGAIN}"
            )
    return {places[column.concept]: column for column in answers}


def _retuned(pool: Pool, marked: dict[int, Answers], material: Material) -> Pool:
    """The marked patterns are tuned anew, with each mark overruling what the photo's class implies."""
    columns, concepts = list(marked), list(pool.concepts)
    cells = [[each.said.get(sample.name, torch.nan) for each in marked.values()] for sample in material.samples]
    marks, owners = torch.tensor(cells, dtype=torch.float32), torch.tensor([concepts[at].owner for at in columns])
    tuned, found = material.tuned(pool.starts[columns], owners, marks)
    tensors = {name: tensor.clone() for name, tensor in pool.tensors.items()}
    tensors["directions"][columns], tensors["thresholds"][columns] = tuned.directions, tuned.thresholds
    truth, unseen = torch.where(marks.isnan(), material.task.targets[:, owners], marks) > 0, material.folds[0]
    for place, at in enumerate(columns):
        own = found[material.rows, place]
        examples = material.examples(concepts[at].owner, tuned.directions[place], own * (marks[:, place] != 0))
        accuracy = balanced_accuracy(truth[unseen, place], own[unseen] >= PRESENT_FROM)
        concepts[at] = replace(concepts[at], examples=examples, accuracy=accuracy, word=None)
    probabilities = pool.probabilities.index_copy(1, torch.tensor(columns), found)
    return replace(pool, concepts=concepts, tensors=tensors, probabilities=probabilities)


def with_feedback(
    pool: Pool, answers: Sequence[Answers], scorer: Scorer, labelled: LabelledData, training: Training
) -> Pool:
    columns = _columns(pool, answers)
    if marked := {at: column for at, column in columns.items() if column.said and not column.rejected}:
        pool = _retuned(pool, marked, Material(scorer, labelled, training, pool.patterns))
    named = [replace(each, name=columns[at].name) if at in columns else each for at, each in enumerate(pool.concepts)]
    kept = [at for at in range(len(named)) if not (at in columns and columns[at].rejected)]
    return replace(pool, concepts=named).select(kept)


def shown_names(pool: Pool, taken: Collection[str]) -> list[str]:
    """No two concepts of a classifier may share a name, so a repeated one gets its label too."""
    counts = Counter([*taken, *(concept.shown for concept in pool.concepts)])
    return [each.shown if counts[each.shown] == 1 else f"{each.shown} ({each.label})" for each in pool.concepts]
