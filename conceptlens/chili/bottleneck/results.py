"""How a fitted classifier does on the test split, beside a linear probe, and which of its concepts are weak."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from conceptlens.chili.bottleneck.concepts import concept_checks
from conceptlens.chili.bottleneck.labels import LabelledData
from conceptlens.chili.bottleneck.training import Training
from conceptlens.encoding import ConceptScores, Scorer
from conceptlens.measures.classification import classification_figures
from conceptlens.messages import logger
from modeling_chili import ChiliClassifier
from modeling_chili.modeling_bottleneck import decide


def classifier_results(
    model: ChiliClassifier,
    scorer: Scorer,
    labelled: LabelledData,
    training: Training,
    scores: ConceptScores,
    mentioned: Mapping[int, Collection[str]],
) -> dict[str, Any]:
    """`mentioned` has, by a sample's `id`, the concepts said of it. The chief results also go into the config."""
    config, test, ours, probed = model.config, labelled.where(test=True), None, None

    def figures(logits: torch.Tensor, thresholds: torch.Tensor) -> dict[str, Any]:
        probabilities, predicted = (part.numpy() for part in decide(logits.cpu(), thresholds.cpu(), config.multi_label))
        return classification_figures(labelled.classes, test, probabilities, predicted, config.multi_label)

    # Concept scores are not trained, so every photo is held out from them; the test split still stays out.
    described = labelled.where(test=False).where(lambda sample: id(sample) in mentioned)
    truth = np.array([[name in mentioned[id(sample)] for name in scores.concepts] for sample in described])
    checks = (
        concept_checks(scores.concepts, scores.for_photos(described)[config.scores].numpy(), truth) if described else {}
    )
    config.weak_concepts = [name for name, check in checks.items() if check["weak"]]
    if test:
        probe = training.probe(embeddings := scorer.encoder.embeddings(labelled.data))
        ours = figures(model.classify(scores.for_photos(test)[config.scores]).logits, model.thresholds)
        probed = figures(probe.head(embeddings[~training.rows]), probe.thresholds)
        config.results = {
            "test photos": ours["images"],
            "accuracy": round(ours["accuracy"], 4),
            "balanced accuracy": round(ours["balanced_accuracy"], 4),
            "balanced accuracy of a linear probe": round(probed["balanced_accuracy"], 4),
        }
    else:
        logger.warning("No test photo has a label, so the classifier is not measured. Label some.")
    found = {"weak_concepts": config.weak_concepts, "test": ours, "linear_probe": probed}
    return {**found, "relies_on": model.explain_classes(), "concept_checks": checks}
