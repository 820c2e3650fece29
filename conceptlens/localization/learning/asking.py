"""Which photos are most worth a person's answers."""

import torch

from conceptlens.measures.clusters import k_means

_SHORTLIST = 3  # times the wanted number


def varied(descriptors: torch.Tensor, count: int, seed: int) -> list[int]:
    """The rows nearest to the centres of k-means: each is typical of another kind of photo."""
    if count >= len(descriptors):
        return list(range(len(descriptors)))
    centres = k_means(descriptors.numpy(), count, 4, seed).cluster_centers_
    distances, rows = torch.cdist(torch.from_numpy(centres), descriptors), []
    for centre in distances:
        rows.append(int(centre.argmin()))
        distances[:, rows[-1]] = torch.inf
    return sorted(rows)


def least_sure(descriptors: torch.Tensor, probabilities: torch.Tensor, count: int, seed: int) -> list[int]:
    """Varied rows among those whose `probabilities` are nearest to a half. The most doubtful alone are much alike."""
    doubt = (probabilities * (1 - probabilities)).sum(1)
    shortlist = doubt.argsort(descending=True, stable=True)[: _SHORTLIST * count]
    return sorted(shortlist[varied(descriptors[shortlist], count, seed)].tolist())
