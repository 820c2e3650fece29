"""Putting what was fitted into one model, which needs nothing else."""

from dataclasses import asdict, replace
from typing import Any

import torch

from conceptlens.bottleneck.choice import Fit, Fitter
from conceptlens.bottleneck.contradictions import contradictions
from conceptlens.bottleneck.ood import fit_ood_detector
from modeling_chili import ChiliClassifier
from modeling_localizer.footing import LEARNT, footings

Parts = tuple[dict[str, Any], dict[str, torch.Tensor]]  # settings and tensors


def _word_parts(fitter: Fitter, fit: Fit) -> Parts:
    scorer, inputs, words = fitter.scorer, fit.inputs, fit.recipe.words
    parsed = scorer.parsed(words).anchored(fitter.options.places, scorer.embed)
    stored, said = parsed.stored(), fitter.mentions.where(test=False).among(fitter.read.photos, words)
    unplaced = [name for name, is_taught in zip(words, parsed.needs_pixels, strict=True) if not is_taught]
    grounds = zip(words, footings(parsed, scorer.model.config), strict=True)
    taught = {name: ground["held_out_accuracy"] for name, ground in grounds if ground["footing"] == LEARNT}
    settings = {
        "parsed_concepts": stored,
        "contradictions": contradictions(parsed, said, fit.head.chosen.head.weight),
        "drawn_by_detector": [name for name in unplaced if inputs.unusual and name in inputs.held_out],
        "held_out": taught | {name: inputs.held_out[name] for name in words if name in inputs.held_out},
    }
    return settings, {"text_embeddings": parsed.stacked(stored["texts"])} if stored["texts"] else {}


def _detector_parts(fitter: Fitter, fit: Fit) -> Parts:
    """By which the classifier finds its concepts on its own. It reads the patch encoder only if a score needs that."""
    localizer, inputs, words, pool = fitter.scorer.localizer, fit.inputs, fit.recipe.words, fit.pool
    assert inputs.detectors is not None
    settings, tensors = _word_parts(fitter, fit) if words else ({"held_out": {}}, {})
    places = {name: at for at, name in enumerate(inputs.scores.concepts)}
    columns, of_backbone = [places[name] for name in words], sum(fitter.read.learner.sizes[:2])
    tensors |= {f"detectors.{name}": tensor[columns] for name, tensor in inputs.detectors.state_dict().items()}
    of_patches = tensors["detectors.directions"][:, of_backbone:].any(1)
    drawn = {name for name, reads_patches in zip(words, of_patches, strict=True) if reads_patches}
    settings["drawn_by_detector"] = [name for name in settings.get("drawn_by_detector", ()) if name in drawn]
    settings["refinement"] = asdict(replace(localizer.config.fitted, neutral=localizer.neutral.tolist()))
    if pool or drawn:
        settings |= {"patch_width": localizer.patch_encoder.width, "guide": localizer.patch_encoder_pin()}
    else:
        tensors["detectors.directions"] = tensors["detectors.directions"][:, :of_backbone]
    if pool:
        names = fit.recipe.concepts[len(words) :]
        settings["visual_concepts"] = [{"label": each.label, "id": each.id} for each in pool.concepts]
        settings["held_out"] |= {name: each.accuracy for name, each in zip(names, pool.concepts, strict=True)}
        tensors |= {f"patterns.{name}": tensor for name, tensor in pool.tensors.items()}
    return settings, tensors


@torch.no_grad()
def assembled(fitter: Fitter, fit: Fit) -> ChiliClassifier:
    scorer, classes, training = fitter.scorer, fitter.labelled.classes, fitter.training
    inputs, head, words, checks = fit.inputs, fit.head, fit.recipe.words, fit.inputs.checks
    if inputs.detectors:
        settings, tensors = _detector_parts(fitter, fit)
    else:  # CHILI's scores rest on the head weights alone
        unused = "refinement", "tensor_shapes", "built_in_words", "taught", "taught_accuracy", "guide"
        settings, tensors = dict.fromkeys(unused), {}
    ood_detector = fit_ood_detector(inputs.embeddings[training.rows], training.folds)
    model = ChiliClassifier.from_localizer(
        scorer.localizer,
        concepts=list(fit.recipe.concepts),
        weak_concepts=[name for name in words if name in checks and checks[name]["weak"]],
        unchecked_concepts=[name for name in words if name not in checks],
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
    shares, scores = torch.zeros(len(classes), len(training.rows)), inputs.scores.for_concepts(fit.recipe.concepts)
    shares[:, training.rows] = (training.targets / training.targets.sum(0)).T - 1 / len(training.targets)
    for row, kind in enumerate([inputs.kind] if inputs.detectors else [inputs.kind, "object", "context"]):
        model.class_lifts[row] = shares @ scores[kind]
    tensors |= {f"ood_detector.{name}": tensor for name, tensor in ood_detector.state_dict().items()} | {
        "head.weight": head.chosen.head.weight,
        "head.bias": head.chosen.head.bias,
        "thresholds": head.chosen.thresholds,
        "score_mean": head.mean,
        "score_scale": head.deviation,
        "score_levels": head.levels,
    }
    model.load_state_dict(tensors | ({"concept_embeddings": scorer.embed(words)} if words else {}), strict=False)
    return model.requires_grad_(False)
