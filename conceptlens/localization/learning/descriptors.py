"""The few directions of a set's photo features in which a handful of answers say much."""

from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

_RANK, _NEIGHBOURS, _RIDGE = 64, 10, 0.5
_NEIGHBOURS_WEIGHT = 2.0
_MOST_PHOTOS = 3000  # among which neighbours are sought


def half_whitening(rows: torch.Tensor, rank: int) -> torch.Tensor:
    """At most so many principal axes, (dim, rank), scaled so that a centred row has a length of about 1.

    Full whitening would raise the noise, and none would leave all to the few largest axes.
    """
    centred = (rows - rows.mean(0)).double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(rows))
    rank = max(min(rank, len(rows) - 1), 1)
    variances = variances[-rank:].clamp(min=1e-6 * float(variances[-1]) + 1e-20)
    axes = axes[:, -rank:] * variances**-0.25
    return (axes / (centred @ axes).norm(dim=1).mean().clamp(min=1e-6)).float()


def descriptor_axes(features: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
    """From `photo_features` of training photos, a linear map to their descriptors, (features, dim).

    A descriptor has the embedding, the rare patches and their colours; and what those are like in the photo's nearest
    neighbours, which is how photos without answers help.
    """
    features = features[:: -(-len(features) // _MOST_PHOTOS)]
    embedding, layout, *rare = features.split(list(sizes), 1)
    blocks = [half_whitening(part, _RANK) for part in rare if part.shape[1]]
    axes = torch.block_diag(half_whitening(embedding, _RANK), layout.new_zeros(layout.shape[1], 0), *blocks)
    reduced = (features - features.mean(0)) @ axes
    units = normalize(reduced, dim=1)
    nearest = (units @ units.T).fill_diagonal_(-2).topk(max(min(_NEIGHBOURS, len(units) // 4), 1)).indices
    gram = reduced.T @ reduced + _RIDGE * torch.eye(reduced.shape[1])
    smoothing = torch.linalg.solve(gram, reduced.T @ reduced[nearest].mean(1))
    return torch.cat([axes, _NEIGHBOURS_WEIGHT * axes @ smoothing], 1)
