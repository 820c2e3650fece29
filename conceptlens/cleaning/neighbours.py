"""Each photo's nearest others, for sets of any size."""

import torch

_CELLS = 2**24  # similarities at a time


def centre_(vectors: torch.Tensor) -> torch.Tensor:
    """As unit vectors from their mean. In place, since each copy of a large set takes hundreds of megabytes."""
    vectors -= vectors.mean(0)
    return vectors.div_(vectors.norm(dim=1, keepdim=True).clamp(min=1e-12))


def nearest(vectors: torch.Tensor, count: int) -> torch.Tensor:
    """The rows of the unit vectors' neighbours, nearest first: (photos, count)."""
    step, count = max(_CELLS // len(vectors), 1), min(count, len(vectors) - 1)
    rows = torch.empty(len(vectors), count, dtype=torch.long)
    for start in range(0, len(vectors), step):
        similarities = vectors[start : start + step] @ vectors.T
        similarities.diagonal(start).fill_(-torch.inf)
        rows[start : start + step] = similarities.topk(count).indices
    return rows
