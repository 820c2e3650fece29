"""From concept scores and labels to a classifier."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import torch

from conceptlens.chili.bottleneck.heads import Head, Task
from conceptlens.chili.bottleneck.labels import LabelledData
from conceptlens.chili.bottleneck.validation import ChosenHead, choose_head, validation_folds
from conceptlens.data import Sample
from conceptlens.encoding import ConceptScores, Scorer
from conceptlens.measures.classification import label_matrix
from modeling_chili import ChiliClassifier

_LEVELS = (0.05, 0.95)  # the quantiles that stand for absent and present, as in Koh et al.'s interventions


@dataclass
class Training:
    """The photos that a head may learn from, which are all but the test split, and how to hold some out."""

    rows: torch.Tensor  # a mask over the labelled data
    targets: torch.Tensor
    folds: list[torch.Tensor]
    multi_label: bool
    seed: int

    @classmethod
    def of(cls, labelled: LabelledData, seed: int = 0) -> "Training":
        samples = labelled.where(test=False)
        targets = torch.from_numpy(label_matrix(samples, labelled.classes)).float()
        groups = [sample.group or sample.content_hash() for sample in samples]
        folds = validation_folds(targets, [sample.split == "validation" for sample in samples], groups)
        rows = torch.tensor([sample.split != "test" for sample in labelled.data])
        return cls(rows, targets, folds, labelled.multi_label, seed)

    def standard(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each feature's training mean and deviation; a constant one has a deviation of 1."""
        deviation = features[self.rows].std(0)
        return features[self.rows].mean(0), torch.where(deviation > 1e-9, deviation, 1)

    def task(self, features: torch.Tensor) -> Task:
        mean, deviation = self.standard(features)
        return Task((features[self.rows] - mean) / deviation, self.targets, self.multi_label)

    def probe(self, features: torch.Tensor, per_class: int | None = None) -> ChosenHead:
        """The classifier's own recipe on any other features, as a head that takes them as they are."""
        mean, deviation = self.standard(features)
        chosen = choose_head(self.task(features), self.folds, per_class, self.seed)
        weight = chosen.head.weight / deviation
        return replace(chosen, head=Head(weight, chosen.head.bias - weight @ mean))


def _levels(scores: torch.Tensor) -> torch.Tensor:
    return scores.sort(0).values[[round(share * (len(scores) - 1)) for share in _LEVELS]]


def _with_corrections(task: Task, corrected: torch.Tensor, seed: int, rows: torch.Tensor) -> Task:
    """Add a copy of each row with a random share of its concepts set right, so that the head learns to use that."""
    generator = torch.Generator().manual_seed(seed)
    chosen = torch.rand(corrected.shape, generator=generator) < torch.rand(len(corrected), 1, generator=generator)
    copies = torch.where(chosen, corrected, task.features)
    return replace(
        task, features=torch.cat([task.features[rows], copies[rows]]), targets=task.targets[rows].repeat(2, 1)
    )


@torch.no_grad()
def train_classifier(
    scorer: Scorer,
    labelled: LabelledData,
    training: Training,
    scores: ConceptScores,
    *,
    kind: str = "object",
    per_class: int | None = None,
    known: Callable[[Sample], Collection[str | None]] | None = None,
) -> tuple[ChiliClassifier, str]:
    """The classifier, and the regularisation that validation chose. `known` gives a photo's annotated concepts."""
    chili, concepts, features, seed = scorer.model, list(scores.concepts), scores[kind], training.seed
    mean, deviation = training.standard(features)
    task, levels = training.task(features), _levels(features[training.rows])
    augment = None
    if known:
        samples = labelled.where(test=False)
        truth = torch.tensor([[name in found for name in concepts] for found in map(known, samples)])
        annotated = torch.tensor([[sample.concepts is not None] for sample in samples]) & truth.any(0)
        # Where the backbone sees a concept the wrong way round, "present" must still be where such photos lie.
        levels = torch.where((task.features * truth).sum(0) < 0, levels.flip(0), levels)
        corrected = (torch.where(truth, levels[1], levels[0]) - mean) / deviation
        augment = partial(_with_corrections, task, torch.where(annotated, corrected, task.features), seed)
    chosen = choose_head(task, training.folds, per_class, seed, augment)

    model = ChiliClassifier.from_backbone(
        chili.backbone,
        concepts=concepts,
        id2label=dict(enumerate(labelled.classes)),
        label2id={name: index for index, name in enumerate(labelled.classes)},
        problem_type="multi_label_classification" if labelled.multi_label else "single_label_classification",
        scores=kind,
        concepts_per_class=per_class,
        prompt_template=scorer.template,
        calibration=chili.config.calibration,
        resize=chili.config.resize,
    )
    parts = torch.stack([features, scores["object"], scores["context"]])[:, training.rows]
    class_means = (training.targets / training.targets.sum(0)).T @ parts
    for target, values in (
        (model.head.weight, chosen.head.weight),
        (model.head.bias, chosen.head.bias),
        (model.thresholds, chosen.thresholds),
        (model.head_weights, chili.head_weights),
        (model.concept_embeddings, scorer.embed(concepts)),
        (model.score_mean, mean),
        (model.score_scale, deviation),
        (model.score_levels, levels),
        (model.class_lifts, class_means - parts.mean(1, keepdim=True)),
    ):
        target.copy_(values)
    return model.requires_grad_(False), chosen.regularisation
