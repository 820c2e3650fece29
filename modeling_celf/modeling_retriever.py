"""CELF's concept retriever (section 5.2 of the paper)."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers.utils import ModelOutput

from modeling_celf.configuration_retriever import CelfRetrieverConfig
from modeling_celf.dense_head import DenseHead, Photos
from modeling_celf.low_rank import LowRankUpdates
from modeling_common.backbone import Backbone, finite
from modeling_common.patch_reader import PatchReader, PatchReadingModel


@dataclass
class RetrieverOutput(ModelOutput):
    """`logits`, `scores` and `present` are (images, concepts); `attention` adds (rows, columns)."""

    logits: Any = None
    scores: Any = None
    present: Any = None
    attention: Any = None


class RetrievalHead(nn.Module):
    """The paper's: cross-attention from each concept's tokens to the patches, added to the cosine's logit.

    The last layer starts at zero, so an untrained head answers as the backbone does.
    """

    concept_tokens: torch.Tensor  # (tokens of all concepts, dim), standardised
    concept_embeddings: torch.Tensor  # (concepts, dim), times the temperature
    image_mean: torch.Tensor
    patch_mean: torch.Tensor
    patch_scale: torch.Tensor

    def __init__(self, config: CelfRetrieverConfig) -> None:
        super().__init__()
        size, width, count = config.embedding_size, config.attention_width, len(config.token_counts)
        self.token_counts, self.heads = list(config.token_counts), config.attention_heads
        self.register_buffer("concept_tokens", torch.zeros(sum(self.token_counts), size))
        self.register_buffer("concept_embeddings", torch.zeros(count, size))
        self.register_buffer("image_mean", torch.zeros(size))
        self.register_buffer("patch_mean", torch.zeros(size))
        self.register_buffer("patch_scale", torch.ones(size))
        self.query = nn.Linear(size, width)
        self.key_value = nn.Linear(size, 2 * width)
        # The backbone's last layers blur where a patch lies, and concepts such as "on the left" need it.
        self.places = nn.Parameter(torch.zeros(config.grid**2, 2 * width))
        self.norm = nn.LayerNorm(width)
        self.weight = nn.Parameter(torch.zeros(count, width))
        self.bias = nn.Parameter(torch.zeros(count))

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(len(self.image_mean),), (len(self.places), len(self.image_mean))]

    def cosine_logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        return (embeddings - self.image_mean) @ self.concept_embeddings.T + self.bias

    def forward(self, embeddings: torch.Tensor, patches: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits (images, concepts) and attention (images, concepts, patches)."""
        patches = ((patches - self.patch_mean) / self.patch_scale).to(self.weight.dtype)
        keys, values = (self.key_value(patches) + self.places).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries = self.query(self.concept_tokens).unflatten(-1, (self.heads, -1)).transpose(0, 1)
        attention = (queries / keys.shape[-1] ** 0.5 @ keys.mT).softmax(-1)

        # Averaging the attention over a concept's tokens equals averaging their outputs, and costs less.
        counts = torch.tensor(self.token_counts, device=attention.device)
        owners = torch.repeat_interleave(counts)
        pooled = attention.new_zeros(*attention.shape[:2], len(counts), attention.shape[-1])
        pooled = pooled.index_add(2, owners, attention) / counts[:, None]
        features = self.norm((pooled @ values).transpose(1, 2).flatten(2))
        return self.cosine_logits(embeddings) + (features * self.weight).sum(-1), pooled.mean(1)


class CelfRetriever(PatchReader, PatchReadingModel):
    """Finds a learnt vocabulary's concepts in images. Each concept is present from its own threshold on."""

    config_class = CelfRetrieverConfig
    main_input_name = "pixel_values"
    thresholds: torch.Tensor  # on the logits

    def _build(self) -> None:
        self.updates = LowRankUpdates(list(self.config.lora_targets), self.config.lora_rank, self.config.vision_width)
        self.head: Any = (RetrievalHead if self.config.is_papers else DenseHead)(self.config)
        self.register_buffer("thresholds", torch.zeros(len(self.config.token_counts)))

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        return {"embedding_size": backbone.embedding_size, "vision_width": backbone.width, "grid": backbone.grid}

    @property
    def patch_reader(self) -> PatchReader:
        return self

    def _bundling(self, folder: Path, self_contained: bool | None) -> AbstractContextManager[None]:  # type: ignore[override]
        return super()._bundling(folder, False if self.config.is_papers else self_contained)

    def encode(self, hidden: torch.Tensor, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        """In the paper's form: the embeddings and projected patches, from activations below the tuned layers."""
        with self.updates.applied_to(self.backbone):
            final = self.backbone.finish(hidden, layer)
        return self.backbone.pool(final), self.backbone.embed_patches(final)

    def encode_photos(self, pixel_values: torch.Tensor) -> Photos:
        trace, views = self.backbone.trace_patches(pixel_values, torch.eye(self.config.grid**2))
        rgb = self.backbone.rgb(pixel_values)
        return Photos(trace.embedding, views.patches, self.encode_patches(rgb), rgb)

    def encode_pixels(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """What the head reads."""
        if not self.config.is_papers:
            return self.head.read(self.encode_photos(pixel_values))
        # The layers below the updates run apart, which a runtime can make faster.
        lowest = min((int(name.split(".")[1]) for name in self.updates.targets), default=self.backbone.depth)
        return self.encode(self.backbone.activations(pixel_values, lowest), lowest)

    def decide(self, *inputs: torch.Tensor) -> RetrieverOutput:
        logits, attention = self.head(*inputs)
        maps = attention.unflatten(-1, (self.config.grid, self.config.grid))
        return RetrieverOutput(finite(logits), logits.sigmoid(), logits >= self.thresholds, maps)

    def forward(self, pixel_values: torch.Tensor) -> RetrieverOutput:
        return self.decide(*self.encode_pixels(pixel_values))
