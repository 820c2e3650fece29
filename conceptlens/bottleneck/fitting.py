"""Fitting a classifier, and judging it: beside a linear probe, and by whether its reasons are true."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from conceptlens.bottleneck.assembling import assembled
from conceptlens.bottleneck.concepts import unreadable
from conceptlens.bottleneck.inputs import Inputs, Mentions, read_inputs
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.bottleneck.training import FittedHead, Recipe, Training, fit_head
from conceptlens.bottleneck.validation import ChosenHead
from conceptlens.encoding import Scorer
from conceptlens.measures.classification import classification_figures
from conceptlens.measures.reasons import reason_figures
from conceptlens.messages import InputError, logger
from modeling_chili import ChiliClassifier
from modeling_chili.modeling_bottleneck import decide
from modeling_chili.score_kinds import DETECTED

REASONS = 5  # for each predicted class, as the pipeline lists by default
_WORTH_TRADING = 0.02  # of balanced accuracy
_QUICK = 2e8  # photos × concepts × classes, up to which further heads are fitted for comparison


@dataclass(frozen=True)
class ClassifierOptions:
    """The options of `fit` that concern the classifier. `vague` are those of its concepts that say nothing alone."""

    kind: str = DETECTED
    per_class: int | None = None
    dense: bool = False
    keep_weak: bool = False
    drop_weak: bool = False
    vague: Sequence[str] = ()
    places: Mapping[str, str] = field(default_factory=dict)  # the thing at which a concept is drawn
    seed: int = 0


def stated_reasons(model: ChiliClassifier, scores: torch.Tensor) -> list[list[int]]:
    """For each photo the columns of the concepts that it is said to have, among the reasons for its predictions."""
    stated = []
    for row, predicted in zip(scores, model.classify(scores).predicted, strict=True):
        labels = predicted.nonzero()[:, 0].tolist()
        pairs = ((label, at) for label in labels for at, gain in model.reasons(row, label, REASONS) if gain > 0)
        stated.append(list(dict.fromkeys(at for label, at in pairs if not model.describe(row, label, at)["absent"])))
    return stated


@dataclass
class _Fit:
    """A fitted classifier, with all that went into it."""

    inputs: Inputs
    recipe: Recipe
    left_out: dict[str, list[str]]
    head: FittedHead
    model: ChiliClassifier

    def truth_of_reasons(self, mentions: Mentions) -> dict[str, float | None] | None:
        """By what is said of the test photos, of which nothing was learnt."""
        scores, concepts = self.inputs.scores.for_concepts(self.recipe.concepts), self.recipe.concepts
        said = mentions.where(test=True).among(scores.photos, concepts)
        if not len(said.rows):
            return None
        stated = [
            [concepts[at] for at in row] for row in stated_reasons(self.model, scores[self.inputs.kind][said.rows])
        ]
        affirmed = [{concepts[at] for at, share in row.items() if share > 0} for row in said.shares]
        return reason_figures(stated, affirmed, set(concepts))


def _trade(fit: _Fit, training: Training, mentions: Mentions, probe: ChosenHead) -> list[dict[str, Any]]:
    """Where the default head costs accuracy, what other heads reach on the validation folds."""
    if not fit.inputs.detectors or fit.recipe.dense or probe.held_out - fit.head.chosen.held_out < _WORTH_TRADING:
        return []
    heads, wider = {"": fit.head}, 3 * (fit.head.per_class or 0)
    if training.targets.numel() * len(fit.recipe.concepts) <= _QUICK:
        recipes = {
            f"--concepts-per-class {wider}": replace(fit.recipe, per_class=wider),
            "--dense --keep-weak": Recipe(fit.recipe.concepts, dense=True),
        }
        heads |= {flags: fit_head(training, fit.inputs, recipe, mentions) for flags, recipe in recipes.items()}
    rows = [
        (flags, head.chosen, head.chosen.head.weight.count_nonzero(1).float().mean().item())
        for flags, head in heads.items()
    ]
    return [
        {"flags": flags, "balanced_accuracy": chosen.held_out, "concepts_per_class": used}
        for flags, chosen, used in [*rows, (None, probe, None)]
    ]


def _tested(fit: _Fit, labelled: LabelledData, training: Training, mentions: Mentions) -> dict[str, Any]:
    """The figures on the test split. The chief ones also go into the config."""
    model, test, rows = fit.model, labelled.where(test=True), ~training.rows
    if not test:
        logger.warning("No test photo has a label, so the classifier is not measured. Label some.")
        return {"test": None, "linear_probe": None, "reasons": None, "trade": []}

    def figures(logits: torch.Tensor, thresholds: torch.Tensor) -> dict[str, Any]:
        probabilities, said = decide(logits.cpu(), thresholds.cpu(), labelled.multi_label)
        return classification_figures(labelled.classes, test, probabilities.numpy(), said.numpy(), labelled.multi_label)

    probe, scores = training.probe(fit.inputs.embeddings), fit.inputs.scores.for_concepts(fit.recipe.concepts)
    ours = figures(model.classify(scores[fit.inputs.kind][rows]).logits, model.thresholds)
    probed, reasons = figures(probe.head(fit.inputs.embeddings[rows]), probe.thresholds), fit.truth_of_reasons(mentions)
    model.config.results = {
        "test photos": ours["images"],
        "accuracy": round(ours["accuracy"], 4),
        "balanced accuracy": round(ours["balanced_accuracy"], 4),
        "balanced accuracy of a linear probe": round(probed["balanced_accuracy"], 4),
    }
    if reasons and reasons["true"] is not None:
        judge = "annotations" if mentions.annotated else "captions"
        model.config.results[f"reasons that the {judge} confirm"] = round(reasons["true"], 4)
    return {"test": ours, "linear_probe": probed, "reasons": reasons, "trade": _trade(fit, training, mentions, probe)}


@torch.no_grad()
def fit_classifier(
    scorer: Scorer,
    labelled: LabelledData,
    offered: Sequence[str],
    concepts: Sequence[str],
    mentions: Mentions,
    options: ClassifierOptions,
) -> tuple[ChiliClassifier, dict[str, Any]]:
    """On `concepts`, with its facts. All the `offered` are read, so that leaving one out changes no other's score."""

    def fitted(training: Training, mentions: Mentions, strict: bool = True) -> _Fit:
        inputs = read_inputs(scorer, options.kind, labelled.data, offered, mentions)
        dropped = {name for name, check in inputs.checks.items() if check["weak"] and options.drop_weak and strict}
        if not (kept := [name for name in concepts if name not in dropped]):
            raise InputError("Every concept is weak, so `--drop weak` leaves none. Give other --concepts.")
        choosy = inputs.detectors and strict and not options.keep_weak
        left_out = unreadable(kept, inputs.checks, set(options.vague)) if choosy else {}
        recipe = Recipe(kept, {name for names in left_out.values() for name in names}, options.per_class, options.dense)
        head = fit_head(training, inputs, recipe, mentions)
        model = assembled(scorer, labelled.classes, training, inputs, recipe, head, options.places)
        return _Fit(inputs, recipe, left_out, head, model)

    training = Training.of(labelled, options.seed)
    fit = fitted(training, mentions)
    model, checks = fit.model, fit.inputs.checks
    facts = {
        "scores": options.kind,
        "concepts_per_class": fit.head.per_class,
        "concepts": len(fit.recipe.concepts),
        "regularisation": fit.head.chosen.regularisation,
        "weak_concepts": model.config.weak_concepts,
        "left_out": fit.left_out,
        "judged_by": "annotations" if mentions.annotated else "captions",
        **_tested(fit, labelled, training, mentions),
        "relies_on": model.explain_classes(),
        "concept_checks": {name: checks[name] for name in fit.recipe.concepts if name in checks},
    }
    if facts["reasons"] and model.config.detects:
        del fit  # its scores are as large as the control's
        # Shuffled captions make every detector weak, so the control keeps those.
        control = fitted(
            replace(training, folds=training.folds[:1]), mentions.where(test=False).shuffled(options.seed), False
        )
        shuffled = control.truth_of_reasons(mentions) or {}
        facts["reasons"] |= {"shuffled": shuffled["true"], "shuffled_per_photo": shuffled["per_photo"]}
    return model, facts
