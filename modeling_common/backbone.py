"""The interface through which the rest of the code sees an image-text model."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from modeling_common.errors import NumericalError
from modeling_common.hooks import hooked, observed
from modeling_common.runtime import Pass, Runtime, Tensors

_TUNED_LAYERS = 2  # of the image encoder, from its top
_BLOCKED = -(2.0**15)  # an attention logit that every precision holds
FreeInput = tuple[torch.Tensor, Sequence[int]]  # with the axes whose length varies, beside the first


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

    def __post_init__(self) -> None:
        finite(self.embedding)


@dataclass
class PatchViews:
    """Three views of every patch, each (images, patches, features), and the tokens that tuning starts from."""

    appearance: torch.Tensor  # from the middle of the encoder, where tokens still describe their own patch
    patches: torch.Tensor  # in the text's space
    regions: torch.Tensor  # the embedding that the patch's surroundings would have on their own
    activations: torch.Tensor  # `Backbone.activations` at its `tuned_layer`


def finite(values: torch.Tensor) -> torch.Tensor:
    """The values, unless one overflowed. NaN would otherwise pass for "absent", or for the first class."""
    if not values.isfinite().all():
        raise NumericalError(
            "The model gave scores that are not numbers, as float16 does when it overflows. Use --dtype float32 or "
            "bfloat16. If that does not help, its weights are damaged."
        )
    return values


class Backbone(nn.Module, ABC):
    """An unmodified transformers model with its tokenizer. Results are float32 whatever the model's precision."""

    pixel_mean: ClassVar[tuple[float, ...]]
    pixel_std: ClassVar[tuple[float, ...]]
    causal_text: ClassVar[bool]
    model_class: ClassVar[Any] = None  # where transformers has none for it

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        image_settings: dict[str, Any],
        identity: BackboneIdentity,
    ) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.image_settings = image_settings
        self.identity = identity
        self.runtime = Runtime()
        vision = model.config.vision_config
        self.grid: int = vision.image_size // vision.patch_size
        self.depth: int = vision.num_hidden_layers
        self.tuned_layer = max(self.depth - _TUNED_LAYERS, 0)
        self.heads: int = vision.num_attention_heads
        self.width: int = vision.hidden_size
        self.text_depth: int = model.config.text_config.num_hidden_layers
        self.text_width: int = model.config.text_config.hidden_size
        self.window: int = model.config.text_config.max_position_embeddings

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def exact_model(self) -> PreTrainedModel:
        """The weights as they were loaded, which `in_precision` may have rounded. These are what is saved and tuned."""
        return vars(self).get("_unrounded", self.model)

    @property
    def precision(self) -> torch.dtype:
        """Its weights' type, or `torch.int8` where its runtime rounds them."""
        return self.runtime.precision(self.model)

    def in_precision(self, dtype: torch.dtype, runtime: Runtime | None = None) -> "Backbone":
        """A frozen copy, which shares the weights' memory where their type stays the same. This one stays as it is."""
        exact = self.exact_model
        shared = {id(weight): nn.Parameter(weight.data, requires_grad=False) for weight in exact.parameters()}
        weights = copy.deepcopy(exact, shared).to(self.device, dtype)
        twin = type(self)(weights, self.tokenizer, self.image_settings, replace(self.identity))
        twin.runtime = runtime or twin.runtime
        if weights.dtype != torch.float32:
            vars(twin)["_unrounded"] = self.exact_model  # not as a sub-module, which would be rounded with the rest
        return twin.eval()

    def _run(
        self, name: str, function: Callable[..., Tensors], parts: Sequence[nn.Module], *inputs: FreeInput
    ) -> Tensors:
        tensors, free_axes = zip(*inputs, strict=True)
        work = Pass(f"{self.identity.fingerprint} {name}", function, self.model, parts, free_axes)
        return self.runtime.run(work, *tensors)

    @property
    @abstractmethod
    def traced_layers(self) -> int:
        """How many attention layers write straight into the image embedding."""

    @property
    @abstractmethod
    def embedding_size(self) -> int: ...

    @abstractmethod
    def _stem(self, pixel_values: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _pool(self, hidden: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _project_patches(self, hidden: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _project_text(self, hidden: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _pooled_position(self, lengths: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _lengths(self, input_ids: torch.Tensor) -> torch.Tensor:
        """Of padded texts, as far as the text encoder reads them."""

    @abstractmethod
    def _trace(self, pixel_values: torch.Tensor) -> Tensors:
        """The fields of an `ImageTrace`."""

    @property
    def _image_parts(self) -> list[nn.Module]:
        return [module for name, module in self.model.named_children() if not name.startswith("text")]

    def rgb(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """The pixels from 0 to 1."""
        pixels = pixel_values.to(self.device)
        mean, std = (pixels.new_tensor(self.image_settings[name])[:, None, None] for name in ("mean", "std"))
        return (pixels * std + mean).float()

    def trace(self, pixel_values: torch.Tensor) -> ImageTrace:
        """Encode images and keep each patch's direct contribution (CHILI, equation 2)."""
        pixels = pixel_values.to(self.device, self.model.dtype)
        return ImageTrace(*self._run(f"trace {pixels.shape[1:]}", self._trace, self._image_parts, (pixels, [])))

    @contextmanager
    def _watching(self, layer: int) -> Iterator[list[torch.Tensor]]:
        """A list to which each pass adds its `activations(..., layer)`."""
        seen: list[torch.Tensor] = []
        entry = self.model.vision_model.encoder.layers[layer].layer_norm1
        with hooked({entry: lambda hidden, _output: seen.append(hidden)}):
            yield seen

    @abstractmethod
    def _patch_sources(self) -> list[nn.Module]:
        """The modules whose outputs `_read_patches` needs, in the order in which they run."""

    @abstractmethod
    def _read_patches(self, outputs: list[torch.Tensor], window: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]: ...

    def _trace_patches(self, pixel_values: torch.Tensor, windows: torch.Tensor) -> Tensors:
        outputs: list[torch.Tensor] = []
        with (
            observed(dict.fromkeys(self._patch_sources(), outputs.append)),
            self._watching(self.depth * 5 // 12) as middle,
            self._watching(self.tuned_layer) as activations,
        ):
            trace = self._trace(pixel_values)
        views = middle[0][:, -(self.grid**2) :], *self._read_patches(outputs, windows)
        return *trace, *(view.float() for view in views), activations[0]

    def trace_patches(self, pixel_values: torch.Tensor, window: torch.Tensor) -> tuple[ImageTrace, PatchViews]:
        """`trace` and the patches' views in one pass. Row i of `window` weights the surroundings of patch i."""
        pixels = pixel_values.to(self.device, self.model.dtype)
        windows, name = window.to(pixels).expand(len(pixels), -1, -1), f"patches {pixels.shape[1:]}"
        outputs = self._run(name, self._trace_patches, self._image_parts, (pixels, []), (windows, []))
        return ImageTrace(*outputs[:2]), PatchViews(*outputs[2:])

    @abstractmethod
    def head_directions(self, text: torch.Tensor) -> torch.Tensor:
        """Pull text embeddings (texts, dim) back into each head's value space: (layers * heads, head_dim, texts)."""

    def _layers(self, hidden: torch.Tensor, start: int, stop: int) -> torch.Tensor:
        for layer in self.model.vision_model.encoder.layers[start:stop]:
            hidden = layer(hidden, None)
        return hidden

    def activations(self, pixel_values: torch.Tensor, layer: int) -> torch.Tensor:
        """The residual stream after `layer` encoder layers, (images, tokens, width), in the model's precision."""
        pixels, vision = pixel_values.to(self.device, self.model.dtype), self.model.vision_model
        if not layer:
            return self._stem(pixels)

        def below(pixels: torch.Tensor) -> Tensors:
            return (self._layers(self._stem(pixels), 0, layer),)

        parts = [*(part for part in vision.children() if part is not vision.encoder), *vision.encoder.layers[:layer]]
        return self._run(f"below {layer} {pixels.shape[1:]}", below, parts, (pixels, []))[0]

    def finish(self, hidden: torch.Tensor, layer: int, registers: torch.Tensor | None = None) -> torch.Tensor:
        """Run the layers above `activations(..., layer)`. Register tokens take part in them and are then dropped."""
        hidden = hidden.to(self.device, self.model.dtype)
        tokens = hidden.shape[1]
        if layer == self.depth:
            return hidden
        if registers is not None:
            hidden = torch.cat([hidden, registers.to(hidden.dtype).expand(len(hidden), -1, -1)], 1)

        def above(hidden: torch.Tensor) -> Tensors:
            return (self._layers(hidden, layer, self.depth),)

        parts = list(self.model.vision_model.encoder.layers[layer:])
        return self._run(f"above {layer}", above, parts, (hidden, [1]))[0][:, :tokens]

    def embed_activations(self, hidden: torch.Tensor, layer: int) -> torch.Tensor:
        """Unit image embeddings, (images, dim), from `activations(..., layer)`."""
        return self.pool(self.finish(hidden, layer))

    def pool(self, final: torch.Tensor) -> torch.Tensor:
        """Unit image embeddings of the last layer's tokens."""
        return nn.functional.normalize(finite(self._pool(final).float()), dim=-1)

    def embed_patches(self, final: torch.Tensor) -> torch.Tensor:
        """The last layer's patches after the projection into the shared space, (images, patches, dim)."""
        return finite(self._project_patches(final).float())

    def projection_path(self, name: str) -> str:
        """Where an attention projection such as "text.3.q_proj" lies in the transformers model."""
        tower, layer, projection = name.split(".")
        return f"{tower}_model.encoder.layers.{layer}.self_attn.{projection}"

    def frame(self, texts: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        """Add special tokens and padding to token ids. Returns the ids and each text's length before padding."""
        before, after = self.special_tokens
        rows = [[*before, *text, *after] for text in texts]
        length = self.padded_length([len(row) for row in rows], self.window)
        padded = [row + [self.tokenizer.pad_token_id] * (length - len(row)) for row in rows]
        return torch.tensor(padded, device=self.device), torch.tensor([len(row) for row in rows], device=self.device)

    @cached_property
    def special_tokens(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before and after a text."""
        framed, bare = (self.tokenizer("a", add_special_tokens=add)["input_ids"] for add in (True, False))
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]

    @property
    def text_capacity(self) -> int:
        return self.window - sum(map(len, self.special_tokens))

    def _allowed(self, lengths: torch.Tensor, length: int) -> torch.Tensor:
        """Which token may attend to which, (texts or 1, from, to)."""
        everything = torch.ones(1, length, length, dtype=torch.bool, device=self.device)
        return everything.tril() if self.causal_text else everything

    def _attending(self, lengths: torch.Tensor, length: int) -> torch.Tensor:
        """The tokens that bear on each text's embedding."""
        return torch.arange(length, device=self.device) <= self._pooled_position(lengths)[:, None]

    def _text_layers(self, hidden: torch.Tensor, mask: torch.Tensor) -> Tensors:
        text = self.model.text_model
        for layer in text.encoder.layers:
            hidden = layer(hidden, mask)
        return (text.final_layer_norm(hidden),)

    def read_text(
        self, input_ids: torch.Tensor, lengths: torch.Tensor, visible: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Projected tokens (texts, tokens, dim) and unit embeddings (texts, dim) of `frame`'s output.

        `visible[text, i, j]` says whether token i may attend to token j.
        """
        text = self.model.text_model
        hidden = text.embeddings(input_ids=input_ids)
        allowed = self._allowed(lengths, input_ids.shape[1])
        allowed = (allowed if visible is None else allowed & visible.to(self.device))[:, None]
        mask = hidden.new_zeros(allowed.shape).masked_fill(~allowed, _BLOCKED)
        inputs = (hidden, [1]), (mask.expand(len(hidden), -1, -1, -1), [2, 3])
        [final] = self._run("text", self._text_layers, [text.encoder, text.final_layer_norm], *inputs)
        tokens = finite(self._project_text(final).float())
        pooled = tokens[torch.arange(len(tokens)), self._pooled_position(lengths).clamp(max=tokens.shape[1] - 1)]
        return tokens, nn.functional.normalize(pooled, dim=-1)

    def text_attention(self, input_ids: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Attention summed over heads, (texts, layers, from, to), and the unit embeddings.

        Padding after the pooled token attends to nothing here, so that a text's batch does not change its result.
        """
        heads = self.model.config.text_config.num_attention_heads
        blocked = ~self._allowed(lengths, input_ids.shape[1])[:, None]
        seen: dict[str, torch.Tensor] = {}
        layers = []

        def record(name: str, output: torch.Tensor) -> None:
            seen[name] = output.float().unflatten(-1, (heads, -1)).transpose(1, 2)
            if len(seen) == 2:
                queries, keys = seen.pop("q_proj"), seen.pop("k_proj")
                with torch.autocast("cpu", enabled=False):
                    logits = queries @ keys.mT / keys.shape[-1] ** 0.5
                layers.append(logits.masked_fill(blocked, -torch.inf).softmax(-1).sum(1))

        blocks = [layer.self_attn for layer in self.model.text_model.encoder.layers]
        with observed(
            {getattr(block, name): partial(record, name) for block in blocks for name in ("q_proj", "k_proj")}
        ):
            _, embeddings = self.read_text(input_ids, lengths)
        counted = self._attending(lengths, input_ids.shape[1])
        return torch.stack(layers, 1) * counted[:, None, :, None], embeddings

    def embed_tokens(self, input_ids: torch.Tensor) -> torch.Tensor:
        """Unit text embeddings, (texts, dim)."""
        input_ids = input_ids.to(self.device)
        return self.read_text(input_ids, self._lengths(input_ids))[1]

    @staticmethod
    @abstractmethod
    def padded_length(lengths: Sequence[int], window: int) -> int: ...

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], window: int) -> torch.Tensor:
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
