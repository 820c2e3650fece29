"""Where patterns start: at training patches whose best match is high in their class, and low elsewhere."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from conceptlens.bottleneck.heads import Task
from conceptlens.bottleneck.visual.space import Patches

_OWN_PHOTOS, _OTHER_PHOTOS, _CANDIDATES = 40, 150, 300
_MANY_CLASSES = 50  # beyond these, each class looks at half as much
_RARITY = 6  # the power of a patch's rarity to which its chance of being a candidate is proportional
_PUT_OFF = 0.3  # what a candidate loses by being the same as one that was chosen


class Start(NamedTuple):
    """A patch of a training photo, and the class that it speaks for."""

    label: int
    row: int
    patch: int


def _some(rows: torch.Tensor, most: int, generator: torch.Generator) -> torch.Tensor:
    found = rows.nonzero()[:, 0]
    return found[torch.randperm(len(found), generator=generator)[:most]]


def _best_matches(patches: Patches, rows: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
    """(photos, candidates)."""
    return torch.cat([(patches[some] @ candidates.T).amax(1) for some in rows.split(16)])


def choose_starts(patches: Patches, task: Task, usable: torch.Tensor, count: int, seed: int) -> Iterator[Start]:
    """`count` for each class. They come from the `usable` photos, unless the class has none there."""
    generator, classes = torch.Generator().manual_seed(seed), task.targets.shape[1]
    thrift, lacking = 1 + (classes > _MANY_CLASSES), (task.known() - task.targets) > 0
    for label in range(classes):
        having = task.targets[:, label] > 0
        own = _some(having & usable if (having & usable).any() else having, _OWN_PHOTOS, generator)
        others = _some(lacking[:, label] & usable, _OTHER_PHOTOS // thrift, generator)
        if not len(own) or not len(others):
            continue
        chances = (patches.rarity[own] / patches.rarity[own].amax(1, keepdim=True)) ** _RARITY + 1e-9
        picked = torch.multinomial(chances.flatten(), min(_CANDIDATES // thrift, chances.numel()), generator=generator)
        photos, places = torch.unravel_index(picked, chances.shape)
        candidates = patches.embedded[own[photos], places].float()
        matches = _best_matches(patches, own, candidates)
        elsewhere = (matches.sum(0) - 1) / (len(own) - 1) if len(own) > 1 else matches[0]  # it matches itself fully
        quality = elsewhere - _best_matches(patches, others, candidates).mean(0)
        likeness = torch.zeros(len(candidates))
        for _ in range(count):
            best = int((quality - _PUT_OFF * likeness**4).argmax())
            yield Start(label, int(own[photos[best]]), int(places[best]))
            likeness, quality[best] = likeness.maximum(candidates @ candidates[best]), -torch.inf
