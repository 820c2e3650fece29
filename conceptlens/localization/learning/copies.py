"""Near copies, such as one object under several exposures. Between them any blemish would pass for a concept."""

from collections.abc import Sequence

import networkx as nx
import torch
from torch.nn.functional import normalize

_ALIKE = 0.45  # the mean cosine of the patches at like places. Other photos of one class seldom pass 0.3
_MOST_COMPARED = 600  # photos of a class


def near_copies(patches: torch.Tensor, targets: torch.Tensor, groups: Sequence[str]) -> torch.Tensor:
    """A number for each photo, which it shares with its group and with its near copies in the same class.

    `patches` is (photos, patches, dim), and `targets` (photos, classes).
    """
    joined = nx.utils.UnionFind()
    for row, group in enumerate(groups):
        joined.union(row, group)
    usual = patches[:: -(-len(groups) // _MOST_COMPARED)].float().mean(0)
    for having in targets.T:
        own = having.nonzero()[:, 0]
        for rows in own.split(_MOST_COMPARED):
            layouts = normalize((patches[rows] - usual).flatten(1), dim=1)
            pairs = rows[(layouts @ layouts.T > _ALIKE).triu(1).nonzero()].tolist()
            # Where a whole class looks alike, as drawings may, that is the class and no copy.
            for pair in pairs if len(pairs) < len(rows) ** 2 / 6 else ():
                joined.union(*pair)
    numbers: dict[object, int] = {}
    return torch.tensor([numbers.setdefault(joined[row], len(numbers)) for row in range(len(groups))])
