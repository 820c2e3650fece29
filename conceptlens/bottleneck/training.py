"""From concept scores and labels to a head."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch.nn.functional import one_hot, pad

from conceptlens.bottleneck.additive import PER_CLASS, Additive, averaged
from conceptlens.bottleneck.heads import Head, Task
from conceptlens.bottleneck.inputs import Inputs
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.bottleneck.validation import Candidates, ChosenHead, choose_head, signed_heads, validation_folds
from conceptlens.data import Sample
from conceptlens.localization.learning.mentions import Mentions
from conceptlens.localization.learning.weak_labels import WeakLabels
from conceptlens.measures.classification import label_matrix, unknown_matrix

_LEVELS = (0.05, 0.95)  # the quantiles that stand for absent and present, as in Koh et al.'s interventions
_UNCHECKED_TRUST, _LEAST_DESCRIBED = 0.5, 5
_USUAL_SPREAD = 0.4  # of the probability that varies most; the additive head's penalties were chosen for it
VISUAL_ALONE = 5  # concepts a class
_DROPOUT, _AMPLE_ROWS = 0.3, 1000  # the most visual concepts that are hidden; small sets are repeated up to these rows


@dataclass(frozen=True)
class Recipe:
    """The head's `concepts`, of which the `barred` get no weight. The last are visual, and serve their `owners`."""

    concepts: Sequence[str]
    barred: Collection[str] = frozenset()
    per_class: int | None = None
    dense: bool = False
    owners: Sequence[int] = ()
    beside_words: int = 1  # the visual concepts of a class that also has words

    @property
    def words(self) -> Sequence[str]:
        return self.concepts[: len(self.concepts) - len(self.owners)]

    @property
    def usable_words(self) -> list[str]:
        return [name for name in self.words if name not in self.barred]


@dataclass
class Training:
    """The photos that a head may learn from, which are all but the test split, and how to hold some out."""

    samples: Sequence[Sample]
    rows: torch.Tensor  # a mask over the labelled data
    targets: torch.Tensor
    folds: list[torch.Tensor]
    multi_label: bool
    seed: int
    unknown: torch.Tensor | None = None  # as in `Task`

    @classmethod
    def of(cls, labelled: LabelledData, seed: int = 0) -> "Training":
        samples = labelled.where(test=False)
        targets = torch.from_numpy(label_matrix(samples, labelled.classes)).float()
        groups = [sample.group or sample.content_hash() for sample in samples]
        folds = validation_folds(targets, [sample.split == "validation" for sample in samples], groups)
        rows = torch.tensor([sample.split != "test" for sample in labelled.data])
        unknown = torch.from_numpy(unknown_matrix(samples, labelled.classes))
        return cls(samples, rows, targets, folds, labelled.multi_label, seed, unknown if unknown.any() else None)

    def standard(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each feature's training mean and deviation; a constant one has a deviation of 1."""
        deviation = features[self.rows].std(0)
        return features[self.rows].mean(0), torch.where(deviation > 1e-9, deviation, 1)

    def task(self, features: torch.Tensor) -> Task:
        mean, deviation = self.standard(features)
        return Task((features[self.rows] - mean) / deviation, self.targets, self.multi_label, self.unknown)

    def probe(self, features: torch.Tensor, per_class: int | None = None) -> ChosenHead:
        """The classifier's own recipe on any other features, as a head that takes them as they are."""
        mean, deviation = self.standard(features)
        chosen = choose_head(
            self.task(features), self.folds, partial(signed_heads, per_class=per_class, seed=self.seed)
        )
        weight = chosen.head.weight / deviation
        return replace(chosen, head=Head(weight, chosen.head.bias - weight @ mean))


def _levels(scores: torch.Tensor) -> torch.Tensor:
    return scores.sort(0).values[[round(share * (len(scores) - 1)) for share in _LEVELS]]


def _corrected(features: torch.Tensor, weak_labels: WeakLabels, levels: torch.Tensor) -> torch.Tensor:
    """With each annotated or answered photo's concepts at their true level, where any photo is said to have them."""
    corrected = features.clone()
    for columns, rows, shares, *_ in (block for block in weak_labels.blocks(features.shape[1]) if block.complete):
        right = torch.where(shares > 0, levels[1, columns], levels[0, columns])
        corrected[rows[:, None], columns] = torch.where((shares > 0).any(0), right, features[rows[:, None], columns])
    return corrected


def _with_corrections(task: Task, corrected: torch.Tensor, seed: int, rows: torch.Tensor) -> Task:
    """Add a copy of each row with a random share of its concepts set right, so that the head learns to use that."""
    generator = torch.Generator().manual_seed(seed)
    chosen = torch.rand(corrected.shape, generator=generator) < torch.rand(len(corrected), 1, generator=generator)
    copies = torch.where(chosen, corrected, task.features)
    twice = task.pick(rows.nonzero()[:, 0].repeat(2))
    return replace(twice, features=torch.cat([task.features[rows], copies[rows]]))


def _with_dropout(rows_of: Callable[[torch.Tensor], Task], absent: torch.Tensor, seed: int, rows: torch.Tensor) -> Task:
    """Set a random share of each row's visual concepts to `absent`, so that no answer hangs on one.

    Words are spared: a head that cannot count on "red" turns to the background that goes with it.
    """
    task, generator = rows_of(rows), torch.Generator().manual_seed(seed)
    task = task.pick(torch.arange(len(task.targets)).repeat(max(_AMPLE_ROWS // len(task.targets), 1)))
    visual = task.features[:, -len(absent) :]
    shares = _DROPOUT * torch.rand(len(visual), 1, generator=generator)
    visual.copy_(torch.where(torch.rand(visual.shape, generator=generator) < shares, absent, visual))
    return task


def _trust(training: Training, recipe: Recipe, inputs: Inputs, mentions: Mentions, per_class: int) -> torch.Tensor:
    """Zero-shot words serve only where checked ones are too few, or the class has too few described photos."""
    kinds = [[name not in recipe.barred, name in inputs.checks, name in inputs.held_out] for name in recipe.words]
    usable, checked, learnt = torch.tensor(kinds).T
    described = {id(photo) for photo in mentions.spoken_of}
    counts = torch.tensor([float(id(sample) in described) for sample in training.samples]) @ training.targets
    covered = (counts >= _LEAST_DESCRIBED) & ((usable & checked).sum() >= 2 * min(len(counts), per_class))
    return usable * torch.where(checked, 1, _UNCHECKED_TRUST * (learnt | ~covered[:, None]))


def _additive(
    training: Training, recipe: Recipe, inputs: Inputs, mentions: Mentions, means: torch.Tensor
) -> tuple[Candidates, int]:
    """With the most concepts that a class uses. Words and visual concepts each get a head of their own.

    In one head the visual concepts, which were tuned to the classes, would leave the words no say.
    """
    per_class = recipe.per_class or (PER_CLASS if recipe.usable_words else VISUAL_ALONE)
    visual = min(recipe.beside_words, per_class // 2) if recipe.usable_words else per_class
    visual, heads = visual * bool(recipe.owners), []
    if recipe.usable_words:
        trust = pad(_trust(training, recipe, inputs, mentions, per_class), (0, len(recipe.owners)))
        heads.append(Additive(means, trust, per_class - visual))
    if visual:
        owned = one_hot(torch.tensor(recipe.owners), training.targets.shape[1]).T.float()
        heads.append(Additive(means, pad(owned, (len(recipe.words), 0)), min(visual, int(owned.sum(1).max()))))
    return partial(averaged, heads), per_class


@dataclass
class FittedHead:
    """A head with the scale of its inputs, and the levels that interventions set."""

    chosen: ChosenHead
    mean: torch.Tensor
    deviation: torch.Tensor
    levels: torch.Tensor
    per_class: int | None

    def select(self, columns: list[int]) -> "FittedHead":
        """Without concepts that have no weight."""
        chosen = replace(self.chosen, head=replace(self.chosen.head, weight=self.chosen.head.weight[:, columns]))
        return FittedHead(chosen, self.mean[columns], self.deviation[columns], self.levels[:, columns], self.per_class)


@torch.no_grad()
def fit_head(training: Training, inputs: Inputs, recipe: Recipe, mentions: Mentions) -> FittedHead:
    features, per_class = inputs.scores.for_concepts(recipe.concepts)[inputs.kind], recipe.per_class
    mean, deviation = training.standard(features)
    levels = torch.arange(2.0)[:, None].repeat(1, len(mean)) if inputs.detectors else _levels(features[training.rows])
    usable = torch.tensor([name not in recipe.barred for name in recipe.concepts])
    candidates: Candidates = partial(signed_heads, per_class=per_class, seed=training.seed)
    if inputs.detectors and not recipe.dense:
        # One scale for all, so that a concept which is hardly ever found stays faint.
        deviation = (deviation * usable * (deviation < 1)).max().clamp(min=1e-6).div(_USUAL_SPREAD).expand_as(mean)
        candidates, per_class = _additive(training, recipe, inputs, mentions, mean / deviation)
    standard = features[training.rows].sub_(mean).mul_(usable / deviation)
    standard_levels = (levels - mean) * usable / deviation
    task = Task(standard, training.targets, training.multi_label, training.unknown)
    augment: Callable[[torch.Tensor], Task] = task.pick
    if mentions.annotated or mentions.answers:
        corrected = _corrected(task.features, mentions.among(training.samples, recipe.words), standard_levels)
        augment = partial(_with_corrections, task, corrected, training.seed)
    if recipe.owners:
        augment = partial(_with_dropout, augment, standard_levels[0, len(recipe.words) :], training.seed)
    chosen = choose_head(task, training.folds, candidates, augment)
    chosen.head.weight *= usable
    if inputs.detectors:  # their weights are per unit of probability, whatever the head
        chosen.head.weight, deviation = chosen.head.weight / deviation, torch.ones_like(mean)
    return FittedHead(chosen, mean, deviation, levels, per_class)
