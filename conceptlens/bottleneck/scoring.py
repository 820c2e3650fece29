"""A fitted classifier's scores of many photos, through the cache."""

from collections.abc import Sequence

import torch

from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from modeling_chili import ChiliClassifier
from modeling_chili.modeling_bottleneck import ChiliClassifierOutput
from modeling_localizer.image_features import ImageFeatures


@torch.no_grad()
def classified(
    model: ChiliClassifier, scorer: Scorer, samples: Sequence[Sample]
) -> tuple[ImageFeatures, ChiliClassifierOutput]:
    """One batch. The scorer is on the model's backbone."""
    features = scorer.encoder.whole(samples)
    if model.config.patch_width or model.config.taught:
        features = scorer.with_dense(samples, features)
    return features, model.classify_images(features)


def concept_scores(model: ChiliClassifier, scorer: Scorer, samples: Sequence[Sample]) -> torch.Tensor:
    batches = scorer.encoder.batches(samples, "Finding concepts")
    return torch.cat([classified(model, scorer, batch)[1].concept_scores.cpu() for batch in batches])
