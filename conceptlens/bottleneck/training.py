"""From concept scores and labels to a head."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from conceptlens.bottleneck.additive import PER_CLASS, Additive
from conceptlens.bottleneck.concepts import Checks
from conceptlens.bottleneck.detectors import WeakLabels
from conceptlens.bottleneck.heads import Head, Task
from conceptlens.bottleneck.inputs import Inputs, Mentions
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.bottleneck.validation import Candidates, ChosenHead, choose_head, signed_heads, validation_folds
from conceptlens.data import Sample
from conceptlens.measures.classification import label_matrix, unknown_matrix

_LEVELS = (0.05, 0.95)  # the quantiles that stand for absent and present, as in Koh et al.'s interventions
_UNCHECKED_TRUST, _LEAST_DESCRIBED = 0.5, 5
_USUAL_SPREAD = 0.4  # of the probability that varies most; the additive head's penalties were chosen for it


@dataclass(frozen=True)
class Recipe:
    """The head's `concepts`, of which the `barred` get no weight."""

    concepts: Sequence[str]
    barred: Collection[str] = frozenset()
    per_class: int | None = None
    dense: bool = False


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
    """With each annotated photo's concepts at their true level, where any photo is said to have them."""
    truth = torch.cat([shares > 0 for _, shares in weak_labels.blocks(features.shape[1])], 1)
    right = torch.where(truth.any(0), torch.where(truth, levels[1], levels[0]), features[weak_labels.rows])
    return features.index_copy(0, weak_labels.rows, right)


def _with_corrections(task: Task, corrected: torch.Tensor, seed: int, rows: torch.Tensor) -> Task:
    """Add a copy of each row with a random share of its concepts set right, so that the head learns to use that."""
    generator = torch.Generator().manual_seed(seed)
    chosen = torch.rand(corrected.shape, generator=generator) < torch.rand(len(corrected), 1, generator=generator)
    copies = torch.where(chosen, corrected, task.features)
    twice = task.pick(rows.nonzero()[:, 0].repeat(2))
    return replace(twice, features=torch.cat([task.features[rows], copies[rows]]))


def _trust(training: Training, recipe: Recipe, checks: Checks, mentions: Mentions, per_class: int) -> torch.Tensor:
    """Unchecked concepts serve only where checked ones are too few, or the class has too few described photos."""
    usable, checked = torch.tensor([[name not in recipe.barred, name in checks] for name in recipe.concepts]).T
    described = {id(photo) for photo in mentions.photos}
    counts = torch.tensor([float(id(sample) in described) for sample in training.samples]) @ training.targets
    covered = (counts >= _LEAST_DESCRIBED) & ((usable & checked).sum() >= 2 * min(len(counts), per_class))
    return usable * torch.where(checked, 1, _UNCHECKED_TRUST * ~covered[:, None])


@dataclass
class FittedHead:
    """A head with the scale of its inputs, and the levels that interventions set."""

    chosen: ChosenHead
    mean: torch.Tensor
    deviation: torch.Tensor
    levels: torch.Tensor
    per_class: int | None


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
        per_class = per_class or PER_CLASS
        candidates = Additive(mean / deviation, _trust(training, recipe, inputs.checks, mentions, per_class), per_class)
    standard = features[training.rows].sub_(mean).mul_(usable / deviation)
    task = Task(standard, training.targets, training.multi_label, training.unknown)
    augment = None
    if mentions.annotated:
        weak_labels = mentions.among(training.samples, recipe.concepts)
        corrected = _corrected(task.features, weak_labels, (levels - mean) * usable / deviation)
        augment = partial(_with_corrections, task, corrected, training.seed)
    chosen = choose_head(task, training.folds, candidates, augment)
    chosen.head.weight *= usable
    if inputs.detectors:  # their weights are per unit of probability, whatever the head
        chosen.head.weight, deviation = chosen.head.weight / deviation, torch.ones_like(mean)
    return FittedHead(chosen, mean, deviation, levels, per_class)
