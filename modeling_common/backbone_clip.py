"""CLIP with a ViT of any size. Every layer's attention writes into the class token."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

from modeling_common.backbone import Backbone
from modeling_common.hooks import observed
from modeling_common.runtime import Tensors


class ClipBackbone(Backbone):
    """The adapter of CLIP, whose every layer writes into the class token."""

    pixel_mean = (0.48145466, 0.4578275, 0.40821073)
    pixel_std = (0.26862954, 0.26130258, 0.27577711)
    causal_text = True

    @property
    def traced_layers(self) -> int:
        return self.depth

    @property
    def embedding_size(self) -> int:
        return self.model.config.projection_dim

    def _stem(self, pixel_values: torch.Tensor) -> torch.Tensor:
        vision = self.model.vision_model
        return vision.pre_layrnorm(vision.embeddings(pixel_values))

    def _pool(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.model.visual_projection(self.model.vision_model.post_layernorm(hidden[:, 0]))

    def _project_patches(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.model.visual_projection(self.model.vision_model.post_layernorm(hidden[:, 1:]))

    def _patch_sources(self) -> list[nn.Module]:
        return [self.model.vision_model.encoder.layers[-1].self_attn.v_proj]

    def _read_patches(self, outputs: list[torch.Tensor], window: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The last attention's values alone: only they reach the class token, so only they are trained to meet text."""
        vision = self.model.vision_model
        written = vision.encoder.layers[-1].self_attn.out_proj(outputs[0][:, 1:])
        patches, regions = self.model.visual_projection(vision.post_layernorm(torch.stack([written, window @ written])))
        return patches, regions

    def _project_text(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.model.text_projection(hidden)

    def _pooled_position(self, lengths: torch.Tensor) -> torch.Tensor:
        return lengths - 1

    def _lengths(self, input_ids: torch.Tensor) -> torch.Tensor:
        return (input_ids == self.special_tokens[1][-1]).int().argmax(1) + 1

    def _trace(self, pixel_values: torch.Tensor) -> Tensors:
        vision = self.model.vision_model
        head_dim = vision.config.hidden_size // self.heads
        messages: list[torch.Tensor] = []
        seen: dict[str, torch.Tensor] = {}

        def record(name: str, output: torch.Tensor) -> None:
            seen[name] = output.unflatten(-1, (self.heads, head_dim))
            if len(seen) == 3:
                query, keys, values = seen.pop("q_proj")[:, :1], seen.pop("k_proj"), seen.pop("v_proj")
                attention = ((query.float() * keys).sum(-1) / head_dim**0.5).softmax(1)
                # The class token's attention to itself has no place in the image and stays in the remainder.
                messages.append((values[:, 1:] * attention[:, 1:, :, None]).transpose(1, 2))

        observers: dict[nn.Module, Callable[[torch.Tensor], None]] = {
            getattr(layer.self_attn, name): partial(record, name)
            for layer in vision.encoder.layers
            for name in ("q_proj", "k_proj", "v_proj")
        }
        with observed(observers):
            hidden = self._layers(self._stem(pixel_values), 0, self.depth - 1)
            last = vision.encoder.layers[-1]
            hidden = (hidden + last.self_attn(last.layer_norm1(hidden))[0])[:, :1]
        hidden = hidden + last.mlp(last.layer_norm2(hidden))  # of the last layer, only the class token is read
        embedding = self._pool(hidden).float()
        length = embedding.norm(dim=-1)
        # The final LayerNorm's scale depends on the image; its centring and gain are in `head_directions`.
        deviation = (hidden[:, 0].float().var(-1, unbiased=False) + vision.post_layernorm.eps).sqrt()
        return embedding / length[:, None], torch.cat(messages, 1).div_((length * deviation).view(-1, 1, 1, 1))

    def head_directions(self, text: torch.Tensor) -> torch.Tensor:
        vision = self.model.vision_model
        stream = text @ self.model.visual_projection.weight.float() * vision.post_layernorm.weight.float()
        stream = (stream - stream.mean(-1, keepdim=True)).T
        layers = [layer.self_attn.out_proj.weight.float().T @ stream for layer in vision.encoder.layers]
        return torch.cat(layers).unflatten(0, (self.depth * self.heads, -1))

    @staticmethod
    def padded_length(lengths: Sequence[int], window: int) -> int:
        return min(max(lengths), window)
