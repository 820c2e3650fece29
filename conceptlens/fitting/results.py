"""How the fitted retriever does on the test split, beside the zero-shot backbone."""

from dataclasses import dataclass
from typing import Any

import torch
from sklearn.metrics import roc_auc_score

from conceptlens.cache import ActivationCache
from conceptlens.data import Sample
from conceptlens.data.batches import ImageStream
from conceptlens.evaluation.detection import detection_figures, judgeable, per_concept
from conceptlens.fitting.stages import Stages, examples_of
from conceptlens.training.retriever import TunedFeatures
from conceptlens.vocabulary import Vocabulary
from modeling_celf import CelfRetriever
from modeling_chili import ChiliModel
from modeling_common.backbone import Backbone

_SHOWN_PHOTOS, _SHOWN_CONCEPTS = 6, 4


@dataclass
class Retrieved:
    """A test photo for the report, with its best concepts as (name, score, present, attention map)."""

    sample: Sample
    concepts: list[tuple[str, float, bool, torch.Tensor]]


def zero_shot_scores(backbone: Backbone, samples: list[Sample], names: list[str], batch_size: int = 8) -> torch.Tensor:
    """The untuned backbone's cosines, (images, concepts)."""
    plain = ChiliModel.from_backbone(backbone)
    found = ActivationCache(backbone, plain.config.preparation).embeddings(
        samples, ImageStream(batch_size, strict=True)
    )
    return torch.stack([embedding for _, embedding in found]) @ plain.encode_concepts(names).embeddings.cpu().T


@torch.no_grad()
def held_out_results(
    stages: Stages, vocabulary: Vocabulary | None, retriever: CelfRetriever | None, phrases: list[list[str]]
) -> tuple[dict[str, dict[str, Any]], list[Retrieved]]:
    if retriever is None or vocabulary is None:
        return {}, []
    test, names = examples_of(stages.data, phrases, vocabulary, "test"), vocabulary.names
    features = TunedFeatures(retriever, ActivationCache(stages.backbone, retriever.config.preparation))
    figures: dict[str, Any] = {"test": None}
    if len(judgeable(truth := test.truth())):
        logits = features.logits(test, stages.batch_size)
        zero_shot = zero_shot_scores(stages.backbone, test.samples, names, stages.batch_size)
        figures["test"] = detection_figures(
            names, truth, logits.numpy(), (logits >= retriever.thresholds.cpu()).numpy()
        )
        figures["zero_shot_auc"] = float(per_concept(roc_auc_score, truth, zero_shot.numpy()).mean())

    samples = test.at_most(_SHOWN_PHOTOS).samples
    output = retriever.decide(*features(samples))
    shown = [
        Retrieved(
            sample,
            [
                (names[i], float(scores[i]), bool(present[i]), maps[i])
                for i in scores.argsort(descending=True)[:_SHOWN_CONCEPTS]
            ],
        )
        for sample, scores, present, maps in zip(samples, output.scores, output.present, output.attention, strict=True)
    ]
    return {"retriever": figures}, shown
