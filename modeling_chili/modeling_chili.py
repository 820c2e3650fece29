"""The CHILI model (section 4 of the paper)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from transformers.utils import ModelOutput

from modeling_chili.configuration_chili import ChiliConfig
from modeling_chili.median import median_filter
from modeling_chili.processing_chili import ChiliProcessor
from modeling_common.backbone import Backbone, ImageTrace
from modeling_common.modeling_base import ConceptModel

PARTS = ("score", "object", "context", "register", "remainder")
_METHOD_MAPS = {"raw": "raw_map", "chili": "object_map"}
# Map values filtered at a time: small enough for a CPU's cache, large enough to keep a GPU busy.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**18, 2**26
_TEXT_BATCH = 32


def map_of(method: str) -> str:
    """The field of `ChiliOutput` that a method draws."""
    if method not in _METHOD_MAPS:
        raise ValueError(f"method must be one of {list(_METHOD_MAPS)}, not {method!r}.")
    return _METHOD_MAPS[method]


@dataclass
class ChiliOutput(ModelOutput):
    """Scores are (images, concepts), and `object + context + register + remainder == score`, the backbone's cosine.

    Maps are (images, concepts, rows, columns). `head_maps`, on request, holds the unfiltered A[l, h] as
    (images, concepts, layers, heads, rows, columns).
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


@dataclass
class EncodedConcepts:
    """The text side of the decomposition, computed once for a concept list."""

    embeddings: torch.Tensor  # (concepts, dim)
    directions: torch.Tensor  # (layers * heads, head_dim, concepts)


class ChiliModel(ConceptModel):
    """Splits each image-concept score by layer, head and patch, and regroups it:

        object = Σ w · median(A),  context = Σ (1 - w) · median(A),  register = Σ A - median(A)

    The remainder is what reaches the embedding other than from a patch through a traced head.

    >>> model = ChiliModel.from_backbone("google/siglip-base-patch16-224")
    >>> model(**model.processor(images=["bird.jpg"], concepts=["beak", "wing"])).object.shape
    torch.Size([1, 2])
    """

    config_class = ChiliConfig
    main_input_name = "pixel_values"
    head_weights: torch.Tensor

    def _build(self) -> None:
        self.register_buffer("head_weights", torch.ones(self.config.traced_layers, self.config.traced_heads))

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        return {
            "backbone_type": backbone.model.config.model_type,
            "text_window": backbone.window,
            "traced_layers": backbone.traced_layers,
            "traced_heads": backbone.heads,
        }

    @property
    def processor(self) -> ChiliProcessor:
        return ChiliProcessor(self.config, self.backbone.tokenizer)

    @property
    def calibration_note(self) -> str:
        """What "object" and "context" mean for this model, in a sentence for users."""
        if not (calibration := self.config.calibration):
            return (
                f"There are no head weights for '{self.config.backbone_id}' with resize='{self.config.resize}', so "
                "only the median filter is applied and context is 0. Make weights with `conceptlens calibrate`."
            )
        return (
            f"The head weights were calibrated on {calibration['data']} ({calibration['pairs']} masks in "
            f"{calibration['images']} photos, α = {calibration['alpha']:g})."
        )

    def set_head_weights(self, weights: Any, calibration: dict[str, Any]) -> None:
        """Adopt (layers, heads) weights, with the record of how they were made."""
        weights = torch.as_tensor(weights, dtype=torch.float32)
        if (calibration["backbone_fingerprint"], weights.shape) != (
            self.config.backbone_fingerprint,
            self.head_weights.shape,
        ):
            raise ValueError(
                f"These head weights were fitted on another checkpoint than '{self.config.backbone_id}'. "
                "Run `conceptlens calibrate` with this backbone."
            )
        self.head_weights = weights.to(self.device)
        self.config.calibration = calibration

    @torch.no_grad()
    def embed_prompts(self, prompts: list[str]) -> torch.Tensor:
        """Unit text embeddings, (prompts, dim)."""
        batches = self.processor.tokenize(prompts).split(_TEXT_BATCH)
        return torch.cat([self.backbone.embed_tokens(batch) for batch in batches])

    def fold(self, embeddings: torch.Tensor) -> EncodedConcepts:
        """Fold the backbone's output projections into text embeddings."""
        embeddings = embeddings.to(self.device)
        return EncodedConcepts(embeddings, self.backbone.head_directions(embeddings))

    def encode_concepts(self, concepts: str | Iterable[str], template: str | None = None) -> EncodedConcepts:
        """Encode a concept list once, to pass as `concepts=` with any number of image batches."""
        return self.fold(self.embed_prompts(self.processor.prompts(concepts, template)))

    def _blocks(self, images: int, heads: int, concepts: int) -> Iterator[tuple[slice, ...]]:
        """Slices of images, heads and concepts, filled from the innermost until the budget is used."""
        budget = (_CPU_BLOCK if self.device.type == "cpu" else _ACCELERATOR_BLOCK) // self.backbone.grid**2
        cuts: list[list[slice]] = []
        for size in (concepts, heads, images):
            step = min(size, max(budget, 1))
            budget //= step
            cuts.insert(0, [slice(start, start + step) for start in range(0, size, step)])
        return product(*cuts)

    def decompose(self, trace: ImageTrace, concepts: EncodedConcepts, output_head_maps: bool = False) -> ChiliOutput:
        """Split the scores of traced images. The per-head maps exist only a block at a time, unless asked for."""
        images, heads = trace.messages.shape[:2]
        count, grid = len(concepts.embeddings), (self.backbone.grid,) * 2
        weights = self.head_weights.float().flatten()
        shares = torch.stack([weights, 1 - weights])
        maps = trace.messages.new_zeros(images, 3, *grid, count)  # raw, object, context
        for some_images, some_heads, some in self._blocks(images, heads, count):
            block = trace.messages[some_images, some_heads] @ concepts.directions[some_heads, :, some]
            block = block.unflatten(2, grid)
            weighted = shares[:, some_heads] @ median_filter(block).flatten(2)
            maps[some_images, 0, ..., some] += block.sum(1)
            maps[some_images, 1:, ..., some] += weighted.unflatten(2, block.shape[2:])

        maps = maps.permute(1, 0, 4, 2, 3).contiguous()
        raw, object_, context = maps.sum((-2, -1))
        score = trace.embedding @ concepts.embeddings.T
        head_maps = None
        if output_head_maps:
            head_maps = torch.einsum("bgnd,gdc->bcgn", trace.messages, concepts.directions)
            head_maps = head_maps.reshape(images, count, *self.head_weights.shape, *grid)
        return ChiliOutput(score, object_, context, raw - object_ - context, score - raw, *maps, head_maps)

    def forward(
        self,
        pixel_values: torch.Tensor,
        input_ids: torch.Tensor | None = None,
        concepts: EncodedConcepts | list[str] | None = None,
        output_head_maps: bool = False,
    ) -> ChiliOutput:
        """Score every image against every concept. Give the processor's `input_ids`, or `concepts`."""
        if (input_ids is None) == (concepts is None):
            raise ValueError("Give either input_ids (from the processor) or concepts, and not both.")
        encoded: Any = concepts
        if input_ids is not None:
            encoded = self.fold(torch.cat([self.backbone.embed_tokens(ids) for ids in input_ids.split(_TEXT_BATCH)]))
        elif not hasattr(concepts, "directions"):
            encoded = self.encode_concepts(encoded)
        return self.decompose(self.backbone.trace(pixel_values), encoded, output_head_maps)
