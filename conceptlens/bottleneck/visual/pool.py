"""All the visual concepts of a labelled set. They depend on its photos and labels, and on nothing said of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch.nn.functional import normalize
from tqdm.auto import tqdm

from conceptlens.bottleneck.heads import Task
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.bottleneck.training import Training
from conceptlens.bottleneck.visual.blanking import TRIED_PHOTOS, rest_on_their_place
from conceptlens.bottleneck.visual.crops import Spot
from conceptlens.bottleneck.visual.naming import checked_words
from conceptlens.bottleneck.visual.space import Patches, embedded_batches, fit_space, read_patches
from conceptlens.bottleneck.visual.starts import MANY_CLASSES, choose_starts
from conceptlens.bottleneck.visual.tuning import Tuned, Tuning
from conceptlens.encoding import Scorer
from conceptlens.localization.discovery import spread
from conceptlens.measures.detection import balanced_accuracy
from conceptlens.messages import logger
from conceptlens.storage.keys import digest
from conceptlens.storage.sealed import seal, unseal
from modeling_localizer.patch_patterns import PatchPatterns, match_heat
from modeling_localizer.presence import PRESENT_FROM

_PER_CLASS, _PER_CLASS_OF_MANY, EXAMPLES = 5, 3, 6
_MOST_PHOTOS = 6000  # whose patches are held in memory, at 130 kB each
_REPEATS_FROM, _LEAST_KEPT, _COMPARED = 0.95, 3, 20  # the correlation of two maps; patterns a class; photos


@dataclass
class VisualConcept:
    """`id` tells the training patch that it started from, and so whether two fits mean the same by a label."""

    label: str  # "crack 2"
    id: str
    owner: int  # its class
    accuracy: float | None  # balanced, against its class, on photos that neither its start nor its tuning saw
    examples: list[tuple[int, float, float]]  # each a row of the labelled data, and a `Spot`
    word: str | None = None  # one that was checked on its crops
    name: str | None = None  # the user's

    @property
    def shown(self) -> str:
        return self.name or (f"{self.word} ({self.label})" if self.word else self.label)


def patterns_of(tensors: dict[str, torch.Tensor]) -> PatchPatterns:
    patterns = PatchPatterns(*(len(tensors[name]) for name in ("directions", "dense_axes", "backbone_axes")))
    patterns.load_state_dict(tensors)
    return patterns


@dataclass
class Pool:
    """`probabilities` is (labelled photos, concepts). Those of a fold come from patterns that were tuned without it."""

    concepts: list[VisualConcept]
    tensors: dict[str, torch.Tensor]  # of a `PatchPatterns`
    starts: torch.Tensor
    probabilities: torch.Tensor
    dropped: int | None  # as they do not rest on their place; None if none does, and all were kept

    @property
    def patterns(self) -> PatchPatterns:
        return patterns_of(self.tensors)

    def select(self, columns: list[int]) -> "Pool":
        tensors = self.tensors | {name: self.tensors[name][columns] for name in ("directions", "thresholds")}
        concepts = [self.concepts[at] for at in columns]
        return Pool(concepts, tensors, self.starts[columns], self.probabilities[:, columns], self.dropped)


class Material:
    """The photos that patterns learn from, with their patches. `rows` are their places in the labelled data."""

    def __init__(self, scorer: Scorer, labelled: LabelledData, training: Training, space: PatchPatterns) -> None:
        self.scorer, self.labelled, self.space, self.seed = scorer, labelled, space, training.seed
        by_class = training.targets.argmax(1).argsort(stable=True).tolist()
        chosen = torch.tensor(sorted(spread(by_class, _MOST_PHOTOS)))
        self.rows = training.rows.nonzero()[chosen, 0]
        self.samples = [labelled.data[row] for row in self.rows.tolist()]
        self.task = Task(training.targets, training.targets, training.multi_label, training.unknown).pick(chosen)
        self.patches = read_patches(scorer, space, self.samples)
        groups = [sample.group or sample.content_hash() for sample in self.samples]
        self.groups = torch.from_numpy(np.unique(groups, return_inverse=True)[1])
        self.folds = [fold[chosen] for fold in training.folds]

    def tuned(
        self, starts: torch.Tensor, owners: torch.Tensor, marks: torch.Tensor | None = None
    ) -> tuple[Tuned, torch.Tensor]:
        """With the probabilities in all labelled photos."""
        tuned, seen = Tuning(self.patches, self.task, starts, owners, self.seed, marks).cross_fitted(self.folds)
        data, probabilities = self.labelled.data, torch.empty(len(self.labelled.data), len(starts))
        probabilities[self.rows] = seen
        if others := sorted(set(range(len(data))) - set(self.rows.tolist())):
            batches = embedded_batches(self.scorer, self.space, [data[row] for row in others])
            probabilities[others] = torch.cat([tuned.probabilities(b, torch.arange(len(b.rarity))) for b in batches])
        return tuned, probabilities

    def best_rows(self, owner: int, merits: torch.Tensor, count: int) -> list[int]:
        """The class's photos with the highest merit, of different groups first."""
        own = self.task.targets[:, owner].nonzero()[:, 0]
        seen, ranked = Counter[int](), list[tuple[int, int, int]]()
        for row in own[merits[own].argsort(descending=True, stable=True)].tolist():
            group = int(self.groups[row])
            ranked.append((seen[group], len(ranked), row))
            seen[group] += 1
        return [row for _, _, row in sorted(ranked)[:count]]

    def examples(self, owner: int, direction: torch.Tensor, found: torch.Tensor) -> list[tuple[int, float, float]]:
        """Spread over the better half of the photos that show it, since the very best are often near copies."""
        showing = int(((found >= PRESENT_FROM) * self.task.targets[:, owner]).sum())
        rows = spread(self.best_rows(owner, found, max(showing // 2, min(showing, EXAMPLES), 1)), EXAMPLES)
        matches = self.patches[torch.tensor(rows)] @ direction
        return [(int(self.rows[row]), *Spot.of_peak(each)) for row, each in zip(rows, matches, strict=True)]


def _distinct(patches: Patches, rows: list[int], tuned: Tuned, columns: list[int]) -> list[int]:
    """One class's patterns without those whose maps repeat an earlier one's."""
    matches = tuned.directions[columns] @ patches[torch.tensor(rows)].mT
    heat = match_heat(matches, tuned.thresholds[columns]).transpose(0, 1).flatten(1)
    units = normalize(heat - heat.mean(1, keepdim=True), dim=1)
    likeness = (units @ units.T).tril(-1).amax(1)
    kept = (likeness < _REPEATS_FROM) | (likeness.argsort(stable=True).argsort() < _LEAST_KEPT)
    return [column for column, keep in zip(columns, kept, strict=True) if keep]


def _passing(
    material: Material, tuned: Tuned, owners: torch.Tensor, found: torch.Tensor
) -> tuple[list[int], int | None]:
    """The patterns that are distinct and rest on their place, and how many failed the latter."""
    patterns = patterns_of(
        material.space.state_dict() | {"directions": tuned.directions, "thresholds": tuned.thresholds}
    )
    patterns, distinct, passed = patterns.to(material.scorer.model.device), [], []
    for owner in tqdm(owners.unique().tolist(), "Blanking visual concepts", unit="class", delay=2, disable=None):
        columns = (owners == owner).nonzero()[:, 0].tolist()
        rows = material.best_rows(owner, found[:, columns].amin(1), _COMPARED)
        distinct += (columns := _distinct(material.patches, rows, tuned, columns))
        photos = [material.samples[row] for row in rows[:TRIED_PHOTOS]]
        passed += rest_on_their_place(material.scorer, patterns, columns, tuned.gaps, photos)
    if not passed:
        logger.warning("The classes differ in these photos as wholes, so no visual concept's map shows one place.")
        return distinct, None
    return passed, len(distinct) - len(passed)


def _found(scorer: Scorer, labelled: LabelledData, training: Training) -> Pool:
    material = Material(scorer, labelled, training, fit_space(scorer, training.samples))
    unseen, task = material.folds[0], material.task
    count = _PER_CLASS if len(labelled.classes) <= MANY_CLASSES else _PER_CLASS_OF_MANY
    starts = list(choose_starts(material.patches, task, material.groups, ~unseen, count, training.seed))
    owners, rows, places = torch.tensor(starts, dtype=torch.long).reshape(-1, 3).T
    vectors = material.patches.embedded[rows, places].float()
    tuned, probabilities = material.tuned(vectors, owners)
    found, numbers, concepts = probabilities[material.rows], Counter[int](), []
    kept, dropped = _passing(material, tuned, owners, found)
    for at in kept:
        owner, row, patch = starts[at]
        numbers[owner] += 1
        judged = unseen & (task.known().expand_as(task.targets)[:, owner] > 0)
        concept = VisualConcept(
            label=f"{labelled.classes[owner]} {numbers[owner]}",
            id=digest(material.samples[row].content_hash(), patch, labelled.classes[owner])[:6],
            owner=owner,
            accuracy=balanced_accuracy(task.targets[judged, owner] > 0, found[judged, at] >= PRESENT_FROM),
            examples=material.examples(owner, tuned.directions[at], found[:, at]),
        )
        concepts.append(concept)
    words = checked_words(scorer, labelled, [concept.examples for concept in concepts])
    tensors = material.space.state_dict() | {"directions": tuned.directions[kept], "thresholds": tuned.thresholds[kept]}
    named = [replace(concept, word=word) for concept, word in zip(concepts, words, strict=True)]
    return Pool(named, tensors, vectors[kept], probabilities[:, kept], dropped)


def find_pool(scorer: Scorer, labelled: LabelledData, training: Training) -> Pool:
    """Cached, so that a refit from answers encodes nothing."""

    def compute(_rows: list[int]) -> Sequence[torch.Tensor]:
        pool = _found(scorer, labelled, training)
        tensors = pool.tensors | {"starts": pool.starts, "probabilities": pool.probabilities}
        content = seal(tensors, [list(map(asdict, pool.concepts)), pool.dropped])
        return [torch.frombuffer(bytearray(content), dtype=torch.uint8)]

    photos = [(s.content_hash(), s.split, s.group, s.labels, s.unknown_labels) for s in labelled.data]
    kind = f"visual concepts {scorer.model_identity} {scorer.localizer.dense_key()}"
    [content] = scorer.encoder.cached(kind, [digest(photos, training.seed)], compute)
    unsealed = unseal(bytearray(content.numpy()))
    assert unsealed is not None
    tensors, (concepts, dropped) = unsealed
    starts, probabilities = tensors.pop("starts"), tensors.pop("probabilities")
    return Pool([VisualConcept(**concept) for concept in concepts], tensors, starts, probabilities, dropped)
