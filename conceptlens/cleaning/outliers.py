"""How far each photo lies from the rest of its set."""

import torch

OUTLIER_FROM = 4.0  # times the usual distance, which hardly any of five sets' own training photos reach
_FOLDS, _SHRINKAGE, _TRUSTED = 5, 3.0, 0.97
_FITTED_ON = 20_000  # photos


def _distances(embeddings: torch.Tensor, folds: torch.Tensor, trusted: torch.Tensor) -> torch.Tensor:
    """Mahalanobis's, squared, from the trusted photos of the other folds."""
    distances = torch.zeros(len(embeddings))
    for fold in folds.unique():
        rows = (trusted & (folds != fold)).nonzero()[:, 0]
        others = embeddings[rows[:: len(rows) // _FITTED_ON + 1]]
        if len(others) > 1:
            variances, axes = torch.linalg.eigh(others.T.cov())
            variances = variances.clamp(min=0) + _SHRINKAGE * variances.mean().clamp(min=1e-9)
            offsets = (embeddings[folds == fold] - others.mean(0)) @ axes
            distances[folds == fold] = (offsets.square() / variances).sum(1)
    return distances


def outlier_scores(embeddings: torch.Tensor, units: torch.Tensor) -> torch.Tensor:
    """In times the median distance. A second round leaves the farthest out, so that strays cannot vouch for strays."""
    folds = units.unique(return_inverse=True)[1] % _FOLDS
    first = _distances(embeddings, folds, torch.ones(len(folds), dtype=torch.bool))
    distances = _distances(embeddings, folds, first <= first.quantile(_TRUSTED))
    return distances / distances.median().clamp(min=1)
