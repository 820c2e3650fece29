"""The space in which patches are compared, and the training photos' patches in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isqrt

import torch
from torch.nn.functional import pad

from conceptlens.bottleneck.visual.backdrop import flat_colours, is_backdrop
from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from conceptlens.localization.discovery import spread
from conceptlens.localization.learning.descriptors import half_whitening
from modeling_localizer.detectors import rarity
from modeling_localizer.patch_patterns import RANK, PatchPatterns, patch_sources

_PHOTOS, _EVERY = 200, 3  # the axes are fitted to so many photos, and to every third of their patches
_BACKBONE_WEIGHT = 0.8  # beside the patch encoder


@dataclass
class Patches:
    """Of the photos that patterns learn from. `read_patches` zeroes those of an empty backdrop."""

    embedded: torch.Tensor  # (photos, patches, dim), in half precision
    rarity: torch.Tensor  # (photos, patches)
    flat_colours: torch.Tensor  # (photos, patches, 3)

    def __getitem__(self, rows: torch.Tensor) -> torch.Tensor:
        return self.embedded[rows].float()


def fit_space(scorer: Scorer, samples: Sequence[Sample]) -> PatchPatterns:
    """Patterns' axes, without any pattern yet."""
    parts = []
    for batch in scorer.encoder.batches(spread(samples, _PHOTOS), "Comparing patches"):
        features = scorer.with_dense(batch)
        sources = patch_sources(features, scorer.localizer.dense_features(features))
        parts.append([source.flatten(0, 1)[::_EVERY].cpu().clone() for source in sources])
    dense, patches = map(torch.cat, zip(*parts, strict=True))
    space = PatchPatterns(0, dense.shape[1], patches.shape[1])
    for axes, rows, weight in ((space.dense_axes, dense, 1), (space.backbone_axes, patches, _BACKBONE_WEIGHT)):
        found = weight * half_whitening(rows, RANK)
        axes.copy_(pad(found, (0, RANK - found.shape[1])))
    space.centre.copy_(torch.cat([dense.mean(0) @ space.dense_axes, patches.mean(0) @ space.backbone_axes]))
    return space


def embedded_batches(scorer: Scorer, space: PatchPatterns, samples: Sequence[Sample]) -> Iterator[Patches]:
    for batch in scorer.encoder.batches(samples, "Reading patches"):
        features = scorer.with_dense(batch)
        dense = scorer.localizer.dense_features(features).cpu()
        features.patches = features.patches.cpu()
        yield Patches(
            space.embed(features, dense).half(), rarity(dense), flat_colours(features.rgb, isqrt(dense.shape[1]))
        )


def read_patches(scorer: Scorer, space: PatchPatterns, samples: Sequence[Sample]) -> Patches:
    shape, start = (len(samples), scorer.localizer.dense_key()[1] ** 2), 0
    found = Patches(torch.empty(*shape, 2 * RANK, dtype=torch.half), torch.empty(shape), torch.empty(*shape, 3))
    for batch in embedded_batches(scorer, space, samples):
        rows = slice(start, start := start + len(batch.rarity))
        for name, values in vars(batch).items():
            getattr(found, name)[rows] = values
    empty = is_backdrop(found.flat_colours)
    found.embedded[empty], found.rarity[empty] = 0, 0
    return found
