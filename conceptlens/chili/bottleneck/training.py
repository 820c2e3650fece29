"""From concept scores and labels to a classifier."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from conceptlens.chili.bottleneck.additive import PER_CLASS, Additive
from conceptlens.chili.bottleneck.concepts import Checks, bare_parts
from conceptlens.chili.bottleneck.detectors import fit_familiarity
from conceptlens.chili.bottleneck.heads import Head, Task
from conceptlens.chili.bottleneck.inputs import Inputs, Mentions
from conceptlens.chili.bottleneck.labels import LabelledData
from conceptlens.chili.bottleneck.validation import ChosenHead, choose_head, signed_heads, validation_folds
from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from conceptlens.measures.classification import label_matrix
from modeling_chili import ChiliClassifier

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


def unreadable(concepts: Sequence[str], checks: Checks, vague: Collection[str]) -> dict[str, list[str]]:
    """By their fault, the concepts that would make poor reasons. A fault that would leave too few is overlooked."""
    weak = [name for name in concepts if checks.get(name, {}).get("weak")]
    faults = {"vague": [name for name in concepts if name in vague], "bare": bare_parts(concepts, checks), "weak": weak}
    left, found = set(concepts), {}
    for fault, names in faults.items():
        if len(left.difference(names)) > 1:
            found[fault], left = [name for name in names if name in left], left.difference(names)
    return found


@dataclass
class Training:
    """The photos that a head may learn from, which are all but the test split, and how to hold some out."""

    samples: Sequence[Sample]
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
        return cls(samples, rows, targets, folds, labelled.multi_label, seed)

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
        chosen = choose_head(
            self.task(features), self.folds, partial(signed_heads, per_class=per_class, seed=self.seed)
        )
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


def _trust(training: Training, recipe: Recipe, checks: Checks, mentions: Mentions, per_class: int) -> torch.Tensor:
    """Unchecked concepts serve only where checked ones are too few, or the class has too few described photos."""
    usable, checked = torch.tensor([[name not in recipe.barred, name in checks] for name in recipe.concepts]).T
    described = {id(photo) for photo in mentions.photos}
    counts = torch.tensor([float(id(sample) in described) for sample in training.samples]) @ training.targets
    covered = (counts >= _LEAST_DESCRIBED) & ((usable & checked).sum() >= 2 * min(len(counts), per_class))
    return usable * torch.where(checked, 1, _UNCHECKED_TRUST * ~covered[:, None])


@dataclass
class FittedHead:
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
    candidates: Any = partial(signed_heads, per_class=per_class, seed=training.seed)
    if inputs.detectors and not recipe.dense:
        # One scale for all, so that a concept which is hardly ever found stays faint.
        deviation = (deviation * usable * (deviation < 1)).max().clamp(min=1e-6).div(_USUAL_SPREAD).expand_as(mean)
        per_class = per_class or PER_CLASS
        candidates = Additive(mean / deviation, _trust(training, recipe, inputs.checks, mentions, per_class), per_class)
    task = Task(features[training.rows].sub_(mean).mul_(usable / deviation), training.targets, training.multi_label)
    augment = None
    if mentions.annotated:
        said, truth = (
            mentions.among(training.samples, recipe.concepts),
            torch.zeros_like(task.features, dtype=torch.bool),
        )
        for some, shares in said.blocks(len(mean)):
            truth[said.rows, some] = shares > 0
        annotated = torch.zeros_like(truth[:, :1]).index_fill(0, said.rows, True) & truth.any(0) & usable
        corrected = (torch.where(truth, levels[1], levels[0]) - mean) / deviation
        augment = partial(_with_corrections, task, torch.where(annotated, corrected, task.features), training.seed)
    chosen = choose_head(task, training.folds, candidates, augment)
    chosen.head.weight *= usable
    if inputs.detectors:  # their weights are per unit of probability, whatever the head
        chosen.head.weight, deviation = chosen.head.weight / deviation, torch.ones_like(mean)
    return FittedHead(chosen, mean, deviation, levels, per_class)


def _detector_parts(scorer: Scorer, inputs: Inputs, concepts: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the tensors by which the classifier finds its concepts on its own."""
    assert inputs.detectors is not None
    chili, wording, places = (
        scorer.model,
        scorer.wording(concepts),
        {n: at for at, n in enumerate(inputs.scores.concepts)},
    )
    refinement = replace(chili.refinement, neutral=chili._finder().neutral.tolist())
    locator = {
        "refinement": asdict(refinement),
        "tensor_shapes": chili.config.tensor_shapes,
        "taught": chili.config.taught,
    }
    stored, columns = wording.stored(concepts), [places[name] for name in concepts]
    tensors = {f"detectors.{name}": tensor[columns] for name, tensor in inputs.detectors.state_dict().items()}
    tensors |= {name: getattr(chili, name) for name in chili.config.tensor_shapes or ()}
    if stored["texts"]:
        tensors["text_embeddings"] = wording.stacked(stored["texts"])
    return {"format_version": 2, "locator": locator, "wording": stored, "guide": chili.config.guide}, tensors


@torch.no_grad()
def assembled(
    scorer: Scorer, classes: Sequence[str], training: Training, inputs: Inputs, recipe: Recipe, head: FittedHead
) -> ChiliClassifier:
    chili, concepts, checks = scorer.model, list(recipe.concepts), inputs.checks
    settings, tensors = _detector_parts(scorer, inputs, concepts) if inputs.detectors else ({}, {})
    familiarity = fit_familiarity(inputs.embeddings[training.rows], training.folds)
    model = ChiliClassifier.from_backbone(
        chili.backbone,
        concepts=concepts,
        weak_concepts=[name for name in concepts if name in checks and checks[name]["weak"]],
        unchecked_concepts=[name for name in concepts if name not in checks],
        id2label=dict(enumerate(classes)),
        label2id={name: index for index, name in enumerate(classes)},
        problem_type="multi_label_classification" if training.multi_label else "single_label_classification",
        scores=inputs.kind,
        concepts_per_class=head.per_class,
        prompt_template=scorer.template,
        calibration=chili.config.calibration,
        resize=chili.config.resize,
        familiar_rank=len(familiarity.axes),
        **settings,
    )
    model._guide, model._hub = chili._guide, chili._hub
    # Each class's mean less the overall mean, as one weight for each photo.
    shares, scores = torch.zeros(len(classes), len(training.rows)), inputs.scores.for_concepts(concepts)
    shares[:, training.rows] = (training.targets / training.targets.sum(0)).T - 1 / len(training.targets)
    for row, kind in enumerate([inputs.kind] if inputs.detectors else [inputs.kind, "object", "context"]):
        model.class_lifts[row] = shares @ scores[kind]
    tensors |= {f"familiarity.{name}": tensor for name, tensor in familiarity.state_dict().items()} | {
        "head.weight": head.chosen.head.weight,
        "head.bias": head.chosen.head.bias,
        "thresholds": head.chosen.thresholds,
        "head_weights": chili.head_weights,
        "concept_embeddings": scorer.wording(concepts).stacked(concepts)
        if inputs.detectors
        else scorer.embed(concepts),
        "score_mean": head.mean,
        "score_scale": head.deviation,
        "score_levels": head.levels,
    }
    model.load_state_dict(tensors, strict=False)
    return model.requires_grad_(False)
