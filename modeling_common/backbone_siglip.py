"""SigLIP and fixed-resolution SigLIP 2. There is no class token: the attention-pooling head plays its part."""

from collections.abc import Sequence

import torch
from torch import nn

from modeling_common.backbone import Backbone
from modeling_common.runtime import Tensors


class SiglipBackbone(Backbone):
    """The adapter of SigLIP, of which only the pooling head is traced."""

    pixel_mean = pixel_std = (0.5, 0.5, 0.5)
    causal_text = False

    @property
    def traced_layers(self) -> int:
        return 1

    @property
    def embedding_size(self) -> int:
        return self.width

    def _stem(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model.vision_model.embeddings(pixel_values)

    def _pool(self, hidden: torch.Tensor) -> torch.Tensor:
        vision = self.model.vision_model
        return vision.head(vision.post_layernorm(hidden))

    def _project_patches(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._through_values(self.model.vision_model.post_layernorm(hidden))

    def _through_values(self, tokens: torch.Tensor) -> torch.Tensor:
        """What the pooling head's attention would give if it saw one token alone."""
        pool = self.model.vision_model.head.attention
        weight, bias = pool.in_proj_weight.chunk(3)[2], pool.in_proj_bias.chunk(3)[2]
        return pool.out_proj(nn.functional.linear(tokens, weight, bias))

    def _patch_sources(self) -> list[nn.Module]:
        return list(self.model.vision_model.encoder.layers[-4:])

    def _read_patches(self, outputs: list[torch.Tensor], window: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The pooling head can read earlier layers too, and their tokens have mixed less with the whole image."""
        vision = self.model.vision_model
        tokens = torch.stack([vision.post_layernorm(hidden) for hidden in outputs])
        pooled = self._through_values(window @ tokens[-1])
        return self._through_values(tokens.mean(0)), pooled + vision.head.mlp(vision.head.layernorm(pooled))

    def _project_text(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.model.text_model.head(hidden)

    def _pooled_position(self, lengths: torch.Tensor) -> torch.Tensor:
        return torch.full_like(lengths, self.window - 1)

    def _lengths(self, input_ids: torch.Tensor) -> torch.Tensor:
        return input_ids.new_full(input_ids.shape[:1], input_ids.shape[1])  # it was trained to read the padding

    def _trace(self, pixel_values: torch.Tensor) -> Tensors:
        vision = self.model.vision_model
        tokens = vision.post_layernorm(self._layers(self._stem(pixel_values), 0, self.depth))
        embedding = vision.head(tokens).float()

        tokens = tokens.float()
        w_query, w_key, w_value = vision.head.attention.in_proj_weight.float().chunk(3)
        b_query, _, b_value = vision.head.attention.in_proj_bias.float().chunk(3)
        query = (w_query @ vision.head.probe.float().flatten() + b_query).view(self.heads, -1)
        # The one query is folded into the key projection; the key bias is constant and drops out of the softmax.
        probes = torch.einsum("hd,hdw->hw", query, w_key.unflatten(0, (self.heads, -1))) / query.shape[1] ** 0.5
        attention = (probes @ tokens.transpose(1, 2)).softmax(-1)
        values = nn.functional.linear(tokens, w_value, b_value).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        length = embedding.norm(dim=-1, keepdim=True)
        return embedding / length, values * (attention / length[..., None])[..., None]

    def head_directions(self, text: torch.Tensor) -> torch.Tensor:
        w_out = self.model.vision_model.head.attention.out_proj.weight.float()
        return (w_out.T @ text.T).unflatten(0, (self.heads, -1))

    @staticmethod
    def padded_length(lengths: Sequence[int], window: int) -> int:
        return window  # the text embedding is read at the last position
