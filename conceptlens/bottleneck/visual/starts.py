"""Where patterns start: at training patches whose best match is high in their class, and low elsewhere."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.nn.functional import normalize

from conceptlens.bottleneck.heads import Task
from conceptlens.bottleneck.visual.space import Patches

_OWN_PHOTOS, _OTHER_PHOTOS = 40, 150
_CANDIDATES, _FEWEST_CANDIDATES, _MOST_CANDIDATES = 7500, 150, 1500  # in all, and for one class
MANY_CLASSES = 50  # beyond these, each class gets less work
_RARITY = 6  # the power of a patch's rarity to which its chance of being a candidate is proportional
_PUT_OFF = 0.12  # what a candidate loses by being the same as one that was chosen


class Start(NamedTuple):
    """A patch of a training photo, and the class that it speaks for."""

    label: int
    row: int
    patch: int


def _some(rows: torch.Tensor, usable: torch.Tensor, most: int, generator: torch.Generator) -> torch.Tensor:
    found = (rows & usable if (rows & usable).any() else rows).nonzero()[:, 0]
    return found[torch.randperm(len(found), generator=generator)[:most]]


def _best_matches(patches: Patches, rows: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
    """(photos, candidates)."""
    return torch.cat([(patches[some] @ candidates.T).amax(1) for some in rows.split(16)])


def _in_other_groups(matches: torch.Tensor, groups: torch.Tensor, sources: torch.Tensor) -> torch.Tensor:
    """Each candidate's mean match in its class. Its own photo and that one's near copies would match any blemish."""
    weights = (groups[:, None] != sources) / (groups[:, None] == groups).sum(1, keepdim=True)
    return (matches * normalize(weights + 1e-9, 1, 0)).sum(0)


def choose_starts(
    patches: Patches, task: Task, groups: torch.Tensor, usable: torch.Tensor, count: int, seed: int
) -> Iterator[Start]:
    """`count` for each class. They come from the `usable` photos, unless the class has none there."""
    generator, classes = torch.Generator().manual_seed(seed), task.targets.shape[1]
    thrift, lacking = 1 + (classes > MANY_CLASSES), (task.known() - task.targets) > 0
    tried = min(max(_CANDIDATES // classes, _FEWEST_CANDIDATES), _MOST_CANDIDATES)
    for label in range(classes):
        having = task.targets[:, label] > 0
        own = _some(having, usable, _OWN_PHOTOS, generator)
        others = _some(lacking[:, label], usable, _OTHER_PHOTOS // thrift, generator)
        if not len(own) or not len(others):
            continue
        chances = (patches.rarity[own] / patches.rarity[own].amax(1, keepdim=True)) ** _RARITY + 1e-9
        chances *= patches.rarity[own] > 0
        picked = torch.multinomial(chances.flatten(), min(tried, int(chances.count_nonzero())), generator=generator)
        photos, places = torch.unravel_index(picked, chances.shape)
        candidates = patches.embedded[own[photos], places].float()
        in_class = _in_other_groups(_best_matches(patches, own, candidates), groups[own], groups[own[photos]])
        quality = in_class - _best_matches(patches, others, candidates).mean(0)
        likeness = torch.zeros(len(candidates))
        for _ in range(count):
            best = int((quality - _PUT_OFF * likeness**4).argmax())
            yield Start(label, int(own[photos[best]]), int(places[best]))
            likeness, quality[best] = likeness.maximum(candidates @ candidates[best]), -torch.inf
