"""Other localisation methods, for CLIP and SigLIP. On SigLIP the pooling head plays the class token's part.

Each takes one photo's `Pass` and unit text embeddings, and returns a square map for each text.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from benchmarks.propagation import Gradients, Relevance
from modeling_chili import ChiliModel
from modeling_common.backbone import Backbone

_LEGRAD_LAYERS, _LEGRAD_CUT, _LEGRAD_NEUTRAL = 2, 0.8, "a photo of a"  # the defaults of its authors' code
_unit = partial(nn.functional.normalize, dim=0)


class Pass:
    """One photo's forward pass with its attention written out, which all baselines and concepts share."""

    @torch.enable_grad()
    def __init__(self, backbone: Backbone, pixels: torch.Tensor, rules: Gradients | None = None) -> None:
        self.backbone, self.vision, self.pixels = backbone, backbone.model.vision_model, pixels
        self.rules = rules = rules or Gradients()
        self.has_pooling_head = hasattr(self.vision, "head")
        self.states = [backbone.activations(pixels[None], 0).requires_grad_()]
        self.attentions = []
        for layer in self.vision.encoder.layers:
            block, normed = layer.self_attn, rules.through(layer.layer_norm1, self.states[-1])
            parts = (self._linear(projection, normed) for projection in (block.q_proj, block.k_proj, block.v_proj))
            mixed, attention = self._attend(*parts)
            hidden = rules.sum(self.states[-1], self._linear(block.out_proj, mixed))
            self.states.append(self._with_mlp(hidden, layer.layer_norm2, layer.mlp))
            self.attentions.append(attention)
        if self.has_pooling_head:
            self.embedding, attention = self.pooled(self.states[-1])
            self.attentions.append(attention)
        else:
            token = rules.through(self.vision.post_layernorm, self.states[-1][0, 0])
            self.embedding = rules.through(_unit, self._linear(backbone.model.visual_projection, token))

    @cached_property
    def for_relevance(self) -> "Pass":
        return Pass(self.backbone, self.pixels, Relevance())

    def _linear(self, layer: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
        return self.rules.linear(inputs, layer.weight, layer.bias)

    def _with_mlp(self, hidden: torch.Tensor, norm: nn.Module, mlp: Any) -> torch.Tensor:
        inner = self.rules.through(mlp.activation_fn, self._linear(mlp.fc1, self.rules.through(norm, hidden)))
        return self.rules.sum(hidden, self._linear(mlp.fc2, inner))

    def _attend(self, *parts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Of queries, keys and values: the mixed values, and the attention (heads, from, to) as a node of the graph."""
        queries, keys, values = (part[0].unflatten(-1, (self.backbone.heads, -1)).transpose(0, 1) for part in parts)
        logits = self.rules.product(queries, keys.mT)
        attention = self.rules.through(lambda rows: (rows / keys.shape[-1] ** 0.5).softmax(-1), logits)
        return self.rules.product(attention, values).transpose(0, 1).flatten(1)[None], attention

    def pooled(self, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The unit embedding and the attention of SigLIP's pooling head on any layer's tokens."""
        head, tokens = self.vision.head, self.rules.through(self.vision.post_layernorm, hidden)
        weights, biases = head.attention.in_proj_weight.chunk(3), head.attention.in_proj_bias.chunk(3)
        mixed, attention = self._attend(*map(self.rules.linear, (head.probe, tokens, tokens), weights, biases))
        mixed = self._linear(head.attention.out_proj, mixed)
        return self.rules.through(_unit, self._with_mlp(mixed, head.layernorm, head.mlp)[0, 0]), attention

    def square(self, values: torch.Tensor) -> torch.Tensor:
        """(..., tokens) as (..., rows, columns), without CLIP's class token."""
        grid = self.backbone.grid
        return values[..., -(grid**2) :].unflatten(-1, (grid, grid))


def raw_attention(seen: Pass, texts: torch.Tensor) -> torch.Tensor:
    """What the class token attends to in the last layer, averaged over heads. It is blind to the text."""
    return seen.square(seen.attentions[-1][:, 0].mean(0).detach()).expand(len(texts), -1, -1)


@torch.no_grad()
def rollout(seen: Pass, texts: torch.Tensor) -> torch.Tensor:
    """Abnar and Zuidema's product of the layers' attention, each mixed evenly with the residual. Blind to the text."""
    layers = [attention.mean(0) for attention in seen.attentions]
    row = layers.pop()[0] if seen.has_pooling_head else torch.eye(len(layers[0]), device=texts.device)[0]
    for attention in reversed(layers):
        row = (row + row @ attention) / 2
    return seen.square(row).expand(len(texts), -1, -1)


@torch.enable_grad()
def chefer(seen: Pass, texts: torch.Tensor, last_only: bool = False) -> torch.Tensor:
    """Chefer et al.'s generic relevance. The pooling head takes their rule for attention to another set of tokens."""
    attentions, maps = seen.attentions[-1:] if last_only else seen.attentions, []
    identity = torch.eye(attentions[0].shape[-1], device=texts.device)
    for text in texts:
        gradients = torch.autograd.grad(seen.embedding @ text, attentions, retain_graph=True)
        layers = [(g * attention.detach()).relu().mean(0) for g, attention in zip(gradients, attentions, strict=True)]
        pooling, relevance = layers.pop()[0] if seen.has_pooling_head else None, identity
        for weighted in layers:
            relevance = relevance + weighted @ relevance
        if pooling is None:
            maps.append(relevance[0])
        else:
            maps.append(pooling @ (nn.functional.normalize(relevance - identity, p=1, dim=1, eps=1e-30) + identity))
    return seen.square(torch.stack(maps))


@torch.enable_grad()
def relevances(seen: Pass, texts: torch.Tensor, at: Callable[[Pass], torch.Tensor]) -> torch.Tensor:
    """For each text, LRP's relevance at one place of the pass. The cosine starts with a relevance of 1."""
    ruled = seen.for_relevance
    cosines = ruled.rules.linear(ruled.embedding, texts)
    return torch.stack([torch.autograd.grad(cosine, at(ruled), retain_graph=True)[0] for cosine in cosines])


def lrp(seen: Pass, texts: torch.Tensor) -> torch.Tensor:
    """Binder et al.'s relevance, down to each patch's token."""
    return seen.square(relevances(seen, texts, lambda ruled: ruled.states[0]).sum((1, 3)))


def partial_lrp(seen: Pass, texts: torch.Tensor) -> torch.Tensor:
    """After Voita et al.: the positive relevance of the class token's last attention, averaged over heads."""
    return seen.square(relevances(seen, texts, lambda ruled: ruled.attentions[-1])[:, :, 0].relu().mean(1))


@torch.enable_grad()
def legrad(seen: Pass, texts: torch.Tensor, neutral: torch.Tensor) -> torch.Tensor:
    """Bousselham et al.'s positive gradient of each late layer's own score with respect to its attention.

    On SigLIP, patches that light up for the `neutral` text too are zeroed.
    """
    texts = torch.cat([texts, neutral]) if seen.has_pooling_head else texts
    maps = texts.new_zeros(len(texts), seen.states[0].shape[1])
    for index in range(seen.backbone.depth)[-_LEGRAD_LAYERS:]:
        hidden = seen.states[index + 1]
        if seen.has_pooling_head:
            embedding, attention = seen.pooled(hidden)
        else:
            embedding, attention = seen.backbone.pool(hidden.mean(1, keepdim=True))[0], seen.attentions[index]
        for row, text in zip(maps, texts, strict=True):
            row += torch.autograd.grad(embedding @ text, attention, retain_graph=True)[0].relu().mean((0, 1))
    if seen.has_pooling_head:
        bias = maps[-1] - maps[-1].min()
        maps = maps[:-1] * (bias <= _LEGRAD_CUT * bias.max())
    return seen.square(maps)


class _Top(nn.Module):
    """The top of the image encoder as a classifier. Its input is a map of tokens, as pytorch-grad-cam expects."""

    def __init__(self, backbone: Backbone, layer: int, texts: torch.Tensor) -> None:
        super().__init__()
        self.backbone, self.layer, self.texts = backbone, layer, texts

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.backbone.embed_activations(tokens.flatten(2).mT, self.layer) @ self.texts.T


@torch.enable_grad()
def grad_cam(seen: Pass, texts: torch.Tensor) -> torch.Tensor:
    """pytorch-grad-cam, at the LayerNorm before the last attention that the embedding reads."""
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    backbone = seen.backbone
    layer = backbone.depth if seen.has_pooling_head else backbone.depth - 1
    target = seen.vision.post_layernorm if seen.has_pooling_head else seen.vision.encoder.layers[-1].layer_norm1
    tokens = seen.states[layer].detach().mT[..., None].requires_grad_()
    cam: Any = GradCAM(_Top(backbone, layer, texts), [target], lambda values: seen.square(values.mT))
    cam.get_target_width_height = lambda _tokens: (backbone.grid, backbone.grid)  # the protocol does the enlarging
    try:
        return torch.stack([torch.from_numpy(cam(tokens, [ClassifierOutputTarget(i)])[0]) for i in range(len(texts))])
    finally:
        cam.activations_and_grads.release()


Baseline = Callable[[Pass, torch.Tensor], torch.Tensor]


def baselines_for(model: ChiliModel) -> dict[str, Baseline]:
    return {
        "lrp": lrp,
        "partial_lrp": partial_lrp,
        "raw_attention": raw_attention,
        "rollout": rollout,
        "grad_cam": grad_cam,
        "chefer": chefer,
        "chefer_last_layer": partial(chefer, last_only=True),
        "legrad": partial(legrad, neutral=model.localizer.embed_prompts([_LEGRAD_NEUTRAL])),
    }
