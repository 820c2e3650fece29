"""Fitting the out-of-distribution detector."""

from collections.abc import Sequence

import torch

from modeling_localizer.detectors import OutOfDistributionDetector

_RANK, _UNFAMILIAR_SHARE = 64, 0.02


def fit_ood_detector(embeddings: torch.Tensor, folds: Sequence[torch.Tensor]) -> OutOfDistributionDetector:
    """Its limit is passed by few photos that were held out."""
    rank = max(min(_RANK, len(embeddings) // 8, embeddings.shape[1] // 4), 1)

    def fitted(rows: torch.Tensor) -> OutOfDistributionDetector:
        result = OutOfDistributionDetector(rank, embeddings.shape[1])
        centred = rows - result.centre.copy_(rows.mean(0))
        result.axes.copy_(torch.linalg.eigh(centred.T @ centred).eigenvectors.T[-rank:])
        return result

    distances = torch.cat([fitted(embeddings[~fold]).distances(embeddings[fold]) for fold in folds])
    ood_detector = fitted(embeddings)
    ood_detector.limit.copy_(distances.quantile(1 - _UNFAMILIAR_SHARE, interpolation="higher"))
    return ood_detector
