"""CHILI's split of a score into object, context, register and remainder (section 4.2 of the paper)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import isqrt
from typing import Any, ClassVar

import torch
from PIL import Image
from transformers.utils import ModelOutput

from modeling_chili.median import median_filter
from modeling_common.backbone import Backbone, ImageTrace, finite
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.map_methods import MapMethod, Maps

# Map values filtered at a time: small enough for a CPU's cache, large enough to keep a GPU busy.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**18, 2**26


@dataclass
class ChiliOutput(ModelOutput):
    """Scores are (images, concepts), and `object + context + register + remainder == score`, the backbone's cosine.

    Maps are (images, concepts, rows, columns). `head_maps`, on request, holds the unfiltered A[l, h] as
    (images, concepts, layers, heads, rows, columns).

    `locate` adds `refined_map`, the `probability` that the concept is in the image, and whether it counts as `present`.
    `reason` holds numbers, which `localizer.finding` puts into words.
    """

    score: Any = None
    object: Any = None
    context: Any = None
    register: Any = None
    remainder: Any = None
    raw_map: Any = None
    object_map: Any = None
    context_map: Any = None
    head_maps: Any = None
    refined_map: Any = None
    probability: Any = None
    present: Any = None
    reason: Any = None


@dataclass(kw_only=True)
class EncodedConcepts(ParsedConcepts):
    """Concepts with the backbone's output projections folded in, once for any number of photos."""

    directions: torch.Tensor  # (layers * heads, head_dim, concepts)


def fold(backbone: Backbone, concepts: ParsedConcepts) -> EncodedConcepts:
    parts: dict[str, Any] = {**vars(concepts), "directions": backbone.head_directions(concepts.embeddings)}
    return EncodedConcepts(**parts)


def _blocks(trace: ImageTrace, concepts: int) -> Iterator[tuple[slice, ...]]:
    """Slices of images, heads and concepts, filled from the innermost until the budget is used."""
    images, heads, patches = trace.messages.shape[:3]
    budget = (_CPU_BLOCK if trace.messages.device.type == "cpu" else _ACCELERATOR_BLOCK) // patches
    cuts: list[list[slice]] = []
    for size in (concepts, heads, images):
        step = min(size, max(budget, 1))
        budget //= step
        cuts.insert(0, [slice(start, start + step) for start in range(0, size, step)])
    return product(*cuts)


def decompose(
    trace: ImageTrace, concepts: EncodedConcepts, head_weights: torch.Tensor, output_head_maps: bool = False
) -> ChiliOutput:
    """The per-head maps exist only a block at a time, unless asked for."""
    images, _, patches = trace.messages.shape[:3]
    count, grid = len(concepts.embeddings), (isqrt(patches),) * 2
    weights = head_weights.float().flatten()
    shares = torch.stack([weights, 1 - weights])
    maps = trace.messages.new_zeros(images, 3, *grid, count)  # raw, object, context
    for some_images, some_heads, some in _blocks(trace, count):
        messages, directions = trace.messages[some_images, some_heads], concepts.directions[some_heads, :, some]
        by_head = (messages @ directions).unflatten(2, grid)
        filtered = shares[:, some_heads] @ median_filter(by_head).flatten(2)
        maps[some_images, 0, ..., some] += by_head.sum(1)
        maps[some_images, 1:, ..., some] += filtered.unflatten(2, by_head.shape[2:])

    maps = maps.permute(1, 0, 4, 2, 3).contiguous()
    raw, object_, context = finite(maps.sum((-2, -1)))
    score = trace.embedding @ concepts.embeddings.T
    head_maps = None
    if output_head_maps:
        head_maps = torch.einsum("bgnd,gdc->bcgn", trace.messages, concepts.directions)
        head_maps = head_maps.reshape(images, count, *head_weights.shape, *grid)
    return ChiliOutput(score, object_, context, raw - object_ - context, score - raw, *maps, head_maps)


class RawMaps(MapMethod):
    """Each patch's direct share of the score."""

    name, view = "raw", "Raw and refined"
    field: ClassVar[str] = "raw_map"

    def maps(self, image: Image.Image, features: ImageFeatures, concepts: ParsedConcepts) -> Maps:
        folded = fold(self.localizer.backbone, concepts)
        return decompose(features.trace, folded, self.localizer.head_weights)[self.field][0]


class ObjectMaps(RawMaps):
    """The paper's method: the filtered shares of the heads that localise well."""

    name, view, title, field = "chili", "Object and context", "object", "object_map"


class ContextMaps(RawMaps):
    """The filtered shares of the other heads."""

    name, view, field, localises = "context", "Object and context", "context_map", False
