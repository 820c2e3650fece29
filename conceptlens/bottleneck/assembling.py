"""Putting what was fitted into one model, which needs nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from conceptlens.bottleneck.detectors import fit_ood_detector
from conceptlens.bottleneck.inputs import Inputs
from conceptlens.bottleneck.training import FittedHead, Recipe, Training
from conceptlens.encoding import Scorer
from modeling_chili import ChiliClassifier


def _detector_parts(
    scorer: Scorer, inputs: Inputs, concepts: Sequence[str], things: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the tensors by which the classifier finds its concepts on its own."""
    assert inputs.detectors is not None
    parsed = scorer.parsed(concepts).anchored(things, scorer.embed)
    refinement = replace(scorer.model.config.fitted, neutral=scorer.localizer.neutral.tolist())
    places = {name: at for at, name in enumerate(inputs.scores.concepts)}
    stored, columns = parsed.stored(), [places[name] for name in concepts]
    tensors = {f"detectors.{name}": tensor[columns] for name, tensor in inputs.detectors.state_dict().items()}
    if stored["texts"]:
        tensors["text_embeddings"] = parsed.stacked(stored["texts"])
    return {"refinement": asdict(refinement), "parsed_concepts": stored}, tensors


@torch.no_grad()
def assembled(
    scorer: Scorer,
    classes: Sequence[str],
    training: Training,
    inputs: Inputs,
    recipe: Recipe,
    head: FittedHead,
    things: Mapping[str, str],
) -> ChiliClassifier:
    concepts, checks = list(recipe.concepts), inputs.checks
    if inputs.detectors:
        settings, tensors = _detector_parts(scorer, inputs, concepts, things)
    else:  # CHILI's scores rest on the head weights alone
        settings, tensors = dict.fromkeys(("refinement", "tensor_shapes", "built_in_words", "taught", "guide")), {}
    ood_detector = fit_ood_detector(inputs.embeddings[training.rows], training.folds)
    model = ChiliClassifier.from_localizer(
        scorer.localizer,
        concepts=concepts,
        weak_concepts=[name for name in concepts if name in checks and checks[name]["weak"]],
        unchecked_concepts=[name for name in concepts if name not in checks],
        id2label=dict(enumerate(classes)),
        label2id={name: index for index, name in enumerate(classes)},
        problem_type="multi_label_classification" if training.multi_label else "single_label_classification",
        scores=inputs.kind,
        concepts_per_class=head.per_class,
        prompt_template=scorer.template,
        ood_rank=len(ood_detector.axes),
        **settings,
    )
    # Each class's mean less the overall mean, as one weight for each photo.
    shares, scores = torch.zeros(len(classes), len(training.rows)), inputs.scores.for_concepts(concepts)
    shares[:, training.rows] = (training.targets / training.targets.sum(0)).T - 1 / len(training.targets)
    for row, kind in enumerate([inputs.kind] if inputs.detectors else [inputs.kind, "object", "context"]):
        model.class_lifts[row] = shares @ scores[kind]
    tensors |= {f"ood_detector.{name}": tensor for name, tensor in ood_detector.state_dict().items()} | {
        "head.weight": head.chosen.head.weight,
        "head.bias": head.chosen.head.bias,
        "thresholds": head.chosen.thresholds,
        "concept_embeddings": scorer.embed(concepts),
        "score_mean": head.mean,
        "score_scale": head.deviation,
        "score_levels": head.levels,
    }
    model.load_state_dict(tensors, strict=False)
    return model.requires_grad_(False)
