"""The retriever's default head, whose cross-attention reads both encoders' patches and their colours."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import dropout1d, gelu, normalize

from modeling_celf.colour_histograms import COLOUR_BINS, colour_histograms
from modeling_celf.configuration_retriever import CelfRetrieverConfig
from modeling_common.patch_grids import blur, resized, standardised

_RANK = 128  # principal components of each encoder's patches
_BLUR, _FOCUS = 0.7, 2.0  # of the zero-shot attention: in patches, and as an inverse temperature
_DROPOUT = 0.1


class Photos(NamedTuple):
    """A batch, as the two encoders give it."""

    embedding: torch.Tensor  # (images, dim)
    patches: torch.Tensor  # (images, patches, dim), in the text's space
    dense: torch.Tensor  # (images, its own patches, width), of the patch encoder
    rgb: torch.Tensor

    def by_patch(self, grid: int) -> list[torch.Tensor]:
        """The three kinds of feature on the backbone's grid. The root keeps a thin line's colour from vanishing."""
        return [self.patches, resized(self.dense.mT, grid).mT, colour_histograms(self.rgb, grid).sqrt()]


class DenseHead(nn.Module):
    """A concept's logit is its zero-shot evidence, plus a mixture of two things that were learnt.

    One is linear in a summary of the photo, and learns from few photos. The other is cross-attention, which starts
    from where the concept's text matches. `share` is its part, and is 0 where validation saw no gain from it.
    """

    def __init__(self, config: CelfRetrieverConfig) -> None:
        super().__init__()
        count, size, width = len(config.token_counts), config.embedding_size, config.attention_width
        self.grid, self.heads = config.grid, config.attention_heads
        self.widths = [size, config.patch_width, COLOUR_BINS]  # of a summary's parts too
        self.ranks = [min(each, _RANK) for each in self.widths]
        self.texts = nn.Buffer(torch.zeros(count, size))  # the prompts' embeddings, less a neutral one
        self.patch_mean = nn.Buffer(torch.zeros(sum(self.widths)))
        self.patch_axes = nn.Buffer(torch.zeros(sum(self.widths), sum(self.ranks)))
        self.cue_weights = nn.Buffer(torch.zeros(2))
        self.cue_bias = nn.Buffer(torch.zeros(count))
        self.summary_weight = nn.Buffer(torch.zeros(count, sum(self.widths)))
        self.summary_bias = nn.Buffer(torch.zeros(count))
        self.share = nn.Buffer(torch.zeros(()))
        self.embed = nn.Linear(sum(self.ranks), width)
        self.places = nn.Parameter(0.1 * torch.randn(self.grid**2, width))
        self.query = nn.Linear(size, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.norm = nn.LayerNorm(width)
        self.weight = nn.Parameter(torch.zeros(count, width))
        self.shared_weight = nn.Parameter(torch.zeros(size, width))  # concepts with like texts learn together
        self.bias = nn.Parameter(torch.zeros(count))

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        count, patches = len(self.texts), self.grid**2
        return [(sum(self.widths),), (count, 2), (patches, sum(self.ranks)), (count, patches)]

    def read(self, photos: Photos) -> tuple[torch.Tensor, ...]:
        """What `forward` takes, in which training changes nothing."""
        _, dense, colours = by_patch = photos.by_patch(self.grid)
        summary = torch.cat([photos.embedding, dense.mean(1), colours.square().mean(1).sqrt()], 1)
        tokens = (torch.cat(by_patch, -1) - self.patch_mean.float()) @ self.patch_axes.float()
        texts = self.texts.float()
        matches = texts @ normalize(photos.patches, dim=-1).mT
        leads = standardised(matches @ blur(self.grid, _BLUR, matches.device).T)
        at_best = ((_FOCUS * leads).softmax(-1) * matches).sum(-1)
        return summary, torch.stack([photos.embedding @ texts.T, at_best], -1), tokens, leads

    def zero_shot(self, cues: torch.Tensor) -> torch.Tensor:
        return cues @ self.cue_weights.float() + self.cue_bias

    def linear(self, summary: torch.Tensor) -> torch.Tensor:
        return summary @ self.summary_weight.float().T + self.summary_bias

    def attend(self, tokens: torch.Tensor, leads: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Its part of the logits, (images, concepts), and its attention, (images, concepts, patches)."""
        texts = normalize(self.texts - self.texts.mean(0), dim=-1)
        tokens = dropout1d(tokens.mT, _DROPOUT, self.training).mT.to(texts.dtype)
        hidden = gelu(self.embed(tokens) + self.places)
        keys, values = self.key_value(hidden).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries = self.query(texts * texts.shape[1] ** 0.5).unflatten(-1, (self.heads, -1)).transpose(0, 1)
        attention = (queries / keys.shape[-1] ** 0.5 @ keys.mT + leads[:, None].to(keys.dtype)).softmax(-1)
        features = self.norm((attention @ values).transpose(1, 2).flatten(2))
        return (features * (self.weight + texts @ self.shared_weight)).sum(-1) + self.bias, attention.mean(1)

    def forward(
        self, summary: torch.Tensor, cues: torch.Tensor, tokens: torch.Tensor, leads: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits (images, concepts) and attention (images, concepts, patches)."""
        learnt, attention = self.linear(summary), (_FOCUS * leads).softmax(-1)
        if share := float(self.share):
            attended, own_attention = self.attend(tokens, leads)
            learnt, attention = learnt.lerp(attended.float(), share), attention.lerp(own_attention.float(), share)
        return self.zero_shot(cues) + learnt, attention
