"""All that presence is read from: a photo along the built-in words' axes. Search keeps it at a byte a number."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.functional import avg_pool2d, normalize

from modeling_common.backbone import ImageTrace
from modeling_common.lexicon import BASIC_COLOURS
from modeling_common.patch_grids import as_squares
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.taxonomy import Taxonomy
from modeling_localizer.word_space import WordSpace

_SOFTNESS = 0.5  # of a maximum over words, in z-scores
_CONTRAST = 1.6  # restores what halving the regions takes from the differences between attributes
_COARSE, _FINE = (torch.half, torch.int8), (torch.float32, torch.int16)
_EVERYDAY, _FORMLESS = ("thing", "place"), ("material", "picture")


def _soft_maximum(z_scores: torch.Tensor) -> torch.Tensor:
    return _SOFTNESS * (z_scores / _SOFTNESS).logsumexp(-1)


def _region_grid(grid: int) -> int:
    """Regions overlap widely, so every other one will do."""
    return (grid + 1) // 2


def _halved(maps: torch.Tensor) -> torch.Tensor:
    return avg_pool2d(as_squares(maps), 2, ceil_mode=True).flatten(-2)


def on_regions(weights: torch.Tensor) -> torch.Tensor:
    """Weights that sum to 1 over the patches, as such weights over the regions."""
    return normalize(_halved(weights), 1, -1)


@dataclass
class CompressedFeatures:
    """A batch of photos. A text's coordinates times a row of `patches`, `regions` or `whole` is its z-score there."""

    embedding: torch.Tensor
    whole: torch.Tensor  # (images, axes)
    patches: torch.Tensor  # (images, patches, axes)
    regions: torch.Tensor  # (images, regions, axes)
    spreads: torch.Tensor  # (images, regions): a z-score of 1, as a cosine
    levels: torch.Tensor  # (images, regions): the z-score that the best built-in words reach
    everydayness: torch.Tensor  # (images,): by how much things and places suit it better than materials and styles
    read_colours: Callable[[], torch.Tensor]  # few concepts need them
    messages: torch.Tensor | None = None  # the trace's, where scores are wanted too

    @classmethod
    def of(cls, features: ImageFeatures, space: WordSpace, taxonomy: Taxonomy) -> "CompressedFeatures":
        pooled = _halved(features.regions.mT).mT
        whole, patches = features.embedding @ space.axes, features.patches @ space.axes
        regions = normalize(pooled, dim=-1) @ space.axes
        spreads = space.spread(regions)
        whole, patches, regions = whole / space.spread(whole), patches / space.spread(patches), regions / spreads

        words = space.derived.coordinates
        matches = torch.cat([whole[:, None], regions], 1) @ words.T
        everyday, formless = (_soft_maximum(matches[..., taxonomy.of_kinds(kinds)]) for kinds in (_EVERYDAY, _FORMLESS))
        of_whole, of_regions = (everyday - formless).tensor_split([1], 1)
        numbers = spreads[..., 0], _soft_maximum(matches[:, 1:]), (of_whole[:, 0] + of_regions.amax(1)) / 2
        return cls(features.embedding, whole, patches, regions, *numbers, lambda: features.colours)

    def packed(self, fine: bool = False) -> torch.Tensor:
        """A row of bytes for each photo. A `fine` one is twice as long, and moves no probability by 0.0001."""
        floats, integers = _FINE if fine else _COARSE
        vectors = torch.cat([self.whole[:, None], self.patches, self.regions], 1)
        steps = vectors.abs().amax(-1, keepdim=True).clamp(min=1e-12) / torch.iinfo(integers).max
        numbers = self.embedding, steps, self.spreads, self.levels, self.everydayness[:, None], self.read_colours()
        parts = torch.cat([part.flatten(1).to(floats) for part in numbers], 1), (vectors / steps).round().to(integers)
        return torch.cat([part.flatten(1).view(torch.int8) for part in parts], 1).cpu()

    @classmethod
    def unpacked(cls, rows: torch.Tensor, grid: int, space: WordSpace, fine: bool = False) -> "CompressedFeatures":
        floats, integers = _FINE if fine else _COARSE
        dim, axes = space.axes.shape
        counts = [1, grid**2, _region_grid(grid) ** 2]
        sizes = [dim, sum(counts), counts[2], counts[2], 1, counts[1] * len(BASIC_COLOURS)]
        numbers, rounded = rows.tensor_split([floats.itemsize * sum(sizes)], 1)
        numbers = numbers.flatten().view(floats).float().view(len(rows), -1)
        embedding, steps, spreads, levels, everydayness, colours = numbers.split(sizes, 1)
        vectors = rounded.view(integers).unflatten(1, (-1, axes)).float().mul_(steps[..., None])
        whole, patches, regions = vectors.split(counts, 1)
        shares = colours.unflatten(1, (counts[1], -1))
        return cls(embedding, whole[:, 0], patches, regions, spreads, levels, everydayness[:, 0], lambda: shares)

    @property
    def trace(self) -> ImageTrace:
        assert self.messages is not None
        return ImageTrace(self.embedding, self.messages)

    @property
    def colours(self) -> torch.Tensor:
        return self.read_colours()

    def pooled(self, weights: torch.Tensor) -> torch.Tensor:
        """The vectors of some weighted patches. A text's coordinates times one is its cosine, less the usual word's."""
        return _CONTRAST * (on_regions(weights) * self.spreads[:, None]) @ self.regions
