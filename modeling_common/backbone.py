"""The interface through which the rest of the code sees an image-text model."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn


@dataclass
class BackboneIdentity:
    """Where the weights came from, and a hash of them."""

    id: str
    revision: str | None
    fingerprint: str


@dataclass
class ImageTrace:
    """What each patch sends through each head into the image embedding, before any text is known.

    With `directions = backbone.head_directions(text)`, head g's map is `messages[:, g] @ directions[g]`.
    """

    embedding: torch.Tensor  # (images, dim), unit length
    messages: torch.Tensor  # (images, layers * heads, patches, head_dim)


@contextmanager
def observed(observers: Mapping[nn.Module, Callable[[torch.Tensor], None]]) -> Iterator[None]:
    """Show each module's output to its observer, for this thread's calls only."""
    thread = threading.get_ident()

    def hook(module: nn.Module, _inputs: Any, output: torch.Tensor) -> None:
        if threading.get_ident() == thread:
            observers[module](output)

    with ExitStack() as hooks:
        for module in observers:
            hooks.enter_context(module.register_forward_hook(hook))
        yield


class Backbone(nn.Module):
    """An unmodified transformers model with its tokenizer. Results are float32 whatever the model's precision."""

    pixel_mean: ClassVar[tuple[float, ...]]
    pixel_std: ClassVar[tuple[float, ...]]

    def __init__(self, model: Any, tokenizer: Any, image_settings: dict[str, Any], identity: BackboneIdentity) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.image_settings = image_settings
        self.identity = identity
        vision = model.config.vision_config
        self.grid: int = vision.image_size // vision.patch_size
        self.depth: int = vision.num_hidden_layers
        self.heads: int = vision.num_attention_heads
        self.window: int = model.config.text_config.max_position_embeddings

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def traced_layers(self) -> int:
        """How many attention layers write straight into the image embedding."""
        raise NotImplementedError

    def _stem(self, pixel_values: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def _pool(self, hidden: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def trace(self, pixel_values: torch.Tensor) -> ImageTrace:
        """Encode images and keep each patch's direct contribution (CHILI, equation 2)."""
        raise NotImplementedError

    def head_directions(self, text: torch.Tensor) -> torch.Tensor:
        """Pull text embeddings (texts, dim) back into each head's value space: (layers * heads, head_dim, texts)."""
        raise NotImplementedError

    def _layers(self, hidden: torch.Tensor, start: int, stop: int) -> torch.Tensor:
        for layer in self.model.vision_model.encoder.layers[start:stop]:
            hidden = layer(hidden, None)
        return hidden

    def activations(self, pixel_values: torch.Tensor, layer: int) -> torch.Tensor:
        """The residual stream after `layer` encoder layers, (images, tokens, width), in the model's precision."""
        return self._layers(self._stem(pixel_values.to(self.device, self.model.dtype)), 0, layer)

    def embed_activations(self, hidden: torch.Tensor, layer: int) -> torch.Tensor:
        """Finish encoding from `activations(..., layer)`: unit embeddings, (images, dim)."""
        hidden = self._layers(hidden.to(self.device, self.model.dtype), layer, self.depth)
        return nn.functional.normalize(self._pool(hidden).float(), dim=-1)

    def embed_tokens(self, input_ids: torch.Tensor) -> torch.Tensor:
        """Unit text embeddings, (texts, dim). Neither family masks padding: SigLIP reads it, CLIP stops before it."""
        features = self.model.get_text_features(input_ids=input_ids.to(self.device)).pooler_output
        return nn.functional.normalize(features.float(), dim=-1)

    @staticmethod
    def padded_length(lengths: Sequence[int], window: int) -> int:
        raise NotImplementedError

    @classmethod
    def tokenize(cls, tokenizer: Any, texts: Sequence[str], window: int) -> torch.Tensor:
        """Token ids as this family was trained on them, (texts, length)."""
        texts = [text.lower() for text in texts]  # SigLIP 2's tokenizer does not do it itself
        lengths = [len(ids) for ids in tokenizer(texts, verbose=False)["input_ids"]]
        if max(lengths) > window:
            start = texts[lengths.index(max(lengths))][:40]
            warnings.warn(f"'{start}...' is cut to the text encoder's {window} tokens. Shorten it.", stacklevel=2)
        length = cls.padded_length(lengths, window)
        return tokenizer(
            texts, padding="max_length", padding_side="right", truncation=True, max_length=length, return_tensors="pt"
        )["input_ids"]
