"""A photo in a thirtieth of its features: enough to tell which concepts it holds, though not where they are."""

from dataclasses import dataclass

import torch
from torch.nn.functional import normalize, one_hot

from modeling_common.lexicon import BASIC_COLOURS
from modeling_localizer.image_features import ImageFeatures

_PATCHES, _REGIONS, _ROUNDS = 48, 12, 3
# Merging flattens the peaks that presence is read from. With this lift of the log odds, as many concepts are present
# in COCO's train photos as without merging.
_LIFT = 1.2


def _clustered(vectors: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """k-means of each photo's unit vectors, started from the most unusual ones: the centres, and each vector's."""
    similarity = vectors @ vectors.mT
    photos = torch.arange(len(vectors), device=vectors.device)
    seeds = [similarity.sum(-1).argmin(-1)]
    nearest = similarity[photos, seeds[0]]
    while len(seeds) < count:
        seeds.append(nearest.argmin(-1))
        nearest = torch.maximum(nearest, similarity[photos, seeds[-1]])
    centres = vectors[photos[:, None], torch.stack(seeds, 1)]
    for _ in range(_ROUNDS):
        clusters = (vectors @ centres.mT).argmax(-1)
        sums = one_hot(clusters, count).mT.float() @ vectors
        centres = normalize(sums + 1e-4 * centres, dim=-1)  # none may be empty
    return centres, clusters


def merged_patches(features: ImageFeatures) -> tuple[torch.Tensor, torch.Tensor]:
    return _clustered(normalize(features.patches, dim=-1), min(_PATCHES, features.grid**2))


def pack(features: ImageFeatures, patches: torch.Tensor, clusters: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    """A row of bytes for each photo, from its `merged_patches` and their background `levels`."""
    regions, region_clusters = _clustered(features.regions, min(_REGIONS, features.grid**2))
    vectors = (127 * normalize(torch.cat([patches, regions], 1), torch.inf, -1)).round()
    scales = 1 / vectors.norm(dim=-1).clamp(min=1)
    members = one_hot(region_clusters, regions.shape[1]).mT.float().cpu()
    colours = normalize(members, 1, -1) @ features.colours
    halves = [part.flatten(1).half().cpu() for part in (features.embedding, scales, levels, colours, clusters)]
    return torch.cat([torch.cat(halves, 1).view(torch.int8), vectors.flatten(1).to(torch.int8).cpu()], 1)


@dataclass
class CompressedFeatures:
    """Photos whose like patches and regions are merged. The presence head reads them as it does `ImageFeatures`."""

    embedding: torch.Tensor
    patches: torch.Tensor  # (images, merged patches, dim), in steps of `scales`
    scales: torch.Tensor
    clusters: torch.Tensor  # (images, patches): each patch's merged one
    levels: torch.Tensor  # (images, 2, merged patches), as `BackgroundVocabulary.levels` gives them
    regions: torch.Tensor  # (images, merged regions, dim)
    colours: torch.Tensor  # of the regions

    @classmethod
    def unpack(cls, rows: torch.Tensor, grid: int, dim: int) -> "CompressedFeatures":
        counts = patch_count, region_count = min(_PATCHES, grid**2), min(_REGIONS, grid**2)
        sizes = [dim, sum(counts), 2 * patch_count, region_count * len(BASIC_COLOURS), grid**2]
        halves, vectors = rows.split([2 * sum(sizes), sum(counts) * dim], 1)
        embedding, scales, levels, colours, clusters = halves.contiguous().view(torch.half).float().split(sizes, 1)
        patches, regions = vectors.unflatten(1, (-1, dim)).float().split(counts, 1)
        regions = regions * scales[:, patch_count:, None]
        levels, colours = levels.unflatten(1, (2, -1)), colours.unflatten(1, (region_count, -1))
        return cls(embedding, patches, scales[:, :patch_count], clusters.long(), levels, regions, colours)

    @property
    def logit_offset(self) -> float:
        return _LIFT * (1 - self.patches.shape[1] / self.clusters.shape[1])

    def unmerged(self, values: torch.Tensor) -> torch.Tensor:
        """From (images, any, merged patches) to (images, any, patches)."""
        return values.gather(-1, self.clusters[:, None].expand(-1, values.shape[1], -1))

    def matches(self, texts: torch.Tensor) -> torch.Tensor:
        return self.unmerged(texts @ self.patches.mT * self.scales[:, None])
