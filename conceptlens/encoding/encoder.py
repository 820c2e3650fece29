"""A frozen backbone that encodes each photo and text once, into the cache."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import dropwhile, repeat

import torch
from tqdm.auto import tqdm

from conceptlens.data import Sample
from conceptlens.encoding.identity import encoder_identity
from conceptlens.encoding.photos import PhotoPass
from conceptlens.messages import logger
from conceptlens.storage.keys import digest
from conceptlens.storage.tensors import TensorCache
from modeling_common.backbone import Backbone, ImageTrace, finite
from modeling_common.images import ImagePreparation
from modeling_localizer.image_features import ImageFeatures, encode_images

TUNED_LAYERS = 2  # activations are kept this far below the top of the image encoder
_MESSAGE_SCALE = 256.0  # they are tiny, and would lose their digits at the bottom of fp16's range
_TEXT_BATCH = 32
_ROOM = 0.8  # of the cache, for the whole encodings of one set of photos


def _rounded(values: torch.Tensor) -> torch.Tensor:
    return values.half() if finite(values).abs().max() < 65000 else values.float()


def compact(values: torch.Tensor) -> torch.Tensor:
    """As stored: in fp16 where that holds them. Rounding at once makes a first run and a cached one agree."""
    return _rounded(values).cpu()


def _packed(images: ImageFeatures) -> torch.Tensor:
    """The views of each photo as one row."""
    views = images.trace.embedding, images.patches, images.regions, images.affinity, images.plainness, images.rgb
    return torch.cat([view.flatten(1).to(images.patches.device) for view in views], 1)


class Encoder:
    """Its methods take photos that are known to be readable, and `pixels` where those are prepared already."""

    def __init__(self, backbone: Backbone, preparation: ImagePreparation | None = None, batch_size: int = 8) -> None:
        self.backbone, self.preparation = backbone, preparation or ImagePreparation.of(backbone.image_settings)
        self.identity = encoder_identity(backbone, self.preparation)
        self.layer = max(backbone.depth - TUNED_LAYERS, 0)
        self.photos, self.cache = PhotoPass(batch_size, strict=True), TensorCache()

    def _key(self, kind: str, item: Sample | str) -> str:
        return f"{self.identity} {kind} {item.content_hash() if isinstance(item, Sample) else digest(item)}"

    def has(self, kind: str, sample: Sample) -> bool:
        return self._key(kind, sample) in self.cache

    def cached(
        self, kind: str, items: Sequence[Sample | str], compute: Callable[[list[int]], Iterable[torch.Tensor]]
    ) -> torch.Tensor:
        """A tensor for each photo or text. `kind` must name all else that it depends on, beside this encoder."""
        return self.cache.tensors([self._key(kind, item) for item in items], compute)

    def forget(self, kind: str, samples: Sequence[Sample]) -> None:
        for sample in samples:
            self.cache.drop(self._key(kind, sample))

    def _texts(self, ids: torch.Tensor, compute: Callable[[list[int]], torch.Tensor]) -> torch.Tensor:
        """Kept by their tokens without the padding, whose length may depend on the batch."""
        padding = self.backbone.tokenizer.pad_token_id
        unpadded = (dropwhile(lambda token: token == padding, reversed(row)) for row in ids.tolist())
        return self.cached("text", [repr(list(tokens)) for tokens in unpadded], compute)

    def read_text(self, ids: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """`Backbone.read_text`, which spares `texts` another pass."""
        tokens, embeddings = self.backbone.read_text(ids, lengths)
        self._texts(ids, lambda rows: embeddings[rows])
        return tokens, embeddings

    def texts(self, prompts: Sequence[str]) -> torch.Tensor:
        """Unit text embeddings, (prompts, dim)."""

        def embedded(batch: Sequence[str]) -> torch.Tensor:
            ids = self.backbone.tokenize(self.backbone.tokenizer, batch, self.backbone.window)  # warns of a long one
            return self._texts(ids, lambda rows: self.backbone.embed_tokens(ids[rows]))

        starts = tqdm(range(0, len(prompts), _TEXT_BATCH), "Encoding concepts", unit="batch", delay=2, disable=None)
        return torch.cat([embedded(prompts[start : start + _TEXT_BATCH]) for start in starts]).to(self.backbone.device)

    def pixels(self, samples: Sequence[Sample], rows: Iterable[int] | None = None) -> torch.Tensor:
        chosen = samples if rows is None else [samples[row] for row in rows]
        return torch.stack([self.preparation.pixels(sample.open()) for sample in chosen])

    def unless_cached(self, kind: str, sample: Sample) -> torch.Tensor | None:
        """A photo's pixels, unless its `kind` is cached or can be had from its views."""
        known = self.has(kind, sample) or self.has("views", sample)
        return None if known else self.preparation.pixels(sample.open())

    @staticmethod
    def stacked(pixels: Sequence[torch.Tensor | None]) -> torch.Tensor | None:
        """What `unless_cached` gave for a batch, as the `pixels` that the other methods take."""
        prepared = [each for each in pixels if each is not None]
        return torch.stack(prepared) if len(prepared) == len(pixels) else None

    def activations(self, samples: Sequence[Sample], pixels: torch.Tensor | None = None) -> torch.Tensor:
        """The residual stream after `layer` encoder layers, (photos, tokens, width)."""

        def compute(rows: list[int]) -> Iterable[torch.Tensor]:
            prepared = self.pixels(samples, rows) if pixels is None else pixels[rows]
            return map(compact, self.backbone.activations(prepared, self.layer))

        return self.cached("activations", samples, compute)

    def _embeddings(self, samples: Sequence[Sample], pixels: torch.Tensor | None = None) -> torch.Tensor:
        def compute(rows: list[int]) -> torch.Tensor:
            hidden = self.activations([samples[row] for row in rows], None if pixels is None else pixels[rows])
            return self.backbone.embed_activations(hidden, self.layer)

        return self.cached("embedding", samples, compute)

    def batches(self, samples: Sequence[Sample], task: str) -> Iterable[list[Sample]]:
        return (batch.samples for batch in self.photos.loop(samples, Sample.content_hash, task))

    def embeddings(self, samples: Sequence[Sample]) -> torch.Tensor:
        """Unit image embeddings of any number of photos, (photos, dim)."""
        return torch.cat([self._embeddings(batch) for batch in self.batches(samples, "Encoding images")])

    def _encode(self, samples: Sequence[Sample], pixels: torch.Tensor) -> ImageFeatures:
        """What the pass yields beside the views is kept at once, so that no other pass follows."""
        with self.backbone.watching(self.layer) as hidden:
            images = encode_images(self.backbone, pixels)
        self.cached("activations", samples, lambda rows: map(compact, hidden[0][rows]))
        self.cached("messages", samples, lambda rows: map(compact, images.trace.messages[rows] * _MESSAGE_SCALE))
        return images

    def _unpacked(self, rows: torch.Tensor) -> ImageFeatures:
        shapes = self._view_shapes
        parts = rows.to(self.backbone.device).float().split(list(map(math.prod, shapes)), 1)
        embedding, patches, regions, affinity, plainness, rgb = map(torch.unflatten, parts, repeat(1), shapes)
        return ImageFeatures(ImageTrace(embedding, embedding[:, :0]), patches, regions, affinity, plainness, rgb)

    def views(self, samples: Sequence[Sample], pixels: torch.Tensor | None = None) -> ImageFeatures:
        """All that presence is read from. Its trace has the embeddings, but no messages."""

        def compute(rows: list[int]) -> Iterable[torch.Tensor]:
            prepared = self.pixels(samples, rows) if pixels is None else pixels[rows]
            return map(compact, _packed(self._encode([samples[row] for row in rows], prepared)))

        return self._unpacked(self.cached("views", samples, compute))

    @property
    def photo_bytes(self) -> int:
        """What `whole` keeps of a photo."""
        layer = self.backbone.grid**2 * self.backbone.width
        return 2 * (sum(map(math.prod, self._view_shapes)) + layer * (1 + self.backbone.traced_layers))

    def has_room_for(self, photos: int, bytes_each: int | None = None) -> bool:
        """A pass over more would push out what it had just stored, and all else with it."""
        return photos * (bytes_each or self.photo_bytes) <= _ROOM * self.cache.cap

    def whole(self, samples: Sequence[Sample], pixels: torch.Tensor | None = None, keep: bool = True) -> ImageFeatures:
        """The views with their messages: all that scores and maps are read from. `keep` does not change the numbers."""

        @cache  # one pass gives both, even if the cache keeps nothing
        def passed(*rows: int) -> ImageFeatures:
            prepared = self.pixels(samples, rows) if pixels is None else pixels[list(rows)]
            if keep:
                return self._encode([samples[row] for row in rows], prepared)
            return encode_images(self.backbone, prepared)

        def read(kind: str, part: Callable[[ImageFeatures], torch.Tensor]) -> torch.Tensor:
            if keep or all(self.has(kind, sample) for sample in samples):
                return self.cached(kind, samples, lambda rows: map(compact, part(passed(*rows))))
            return _rounded(part(passed(*range(len(samples)))))

        images = self._unpacked(read("views", _packed))
        messages = read("messages", lambda encoded: encoded.trace.messages * _MESSAGE_SCALE)
        images.trace = ImageTrace(images.trace.embedding, messages.to(self.backbone.device).float() / _MESSAGE_SCALE)
        return images

    @property
    def _view_shapes(self) -> list[tuple[int, ...]]:
        patches, dim, size = self.backbone.grid**2, self.backbone.embedding_size, self.preparation.size
        return [(dim,), (patches, dim), (patches, dim), (patches, patches), (patches,), (3, size, size)]

    def lacking(self, traced: Sequence[Sample], embedded: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
        """Of the photos that need their `whole` features, and of those that need an embedding, the ones to `fill`."""
        known = set(map(id, traced))
        others = [sample for sample in embedded if id(sample) not in known]
        size = len(traced) * self.photo_bytes + len(others) * 2 * self.backbone.grid**2 * self.backbone.width
        if size > self.cache.cap:
            logger.warning(
                "These photos need %.1f GB of cache, more than its cap, so they pass the backbone whenever they are "
                "used. Raise CONCEPTLENS_CACHE_GB to save that time.",
                size / 1e9,
            )
            return [], []
        return [s for s in traced if not self.has("views", s)], [s for s in others if not self.has("embedding", s)]

    def fill(self, traced: Sequence[Sample], embedded: Sequence[Sample]) -> None:
        """Encode photos ahead of their use, decoding each batch while the one before is encoded."""
        for samples, encode in ((traced, self.views), (embedded, self._embeddings)):
            for batch, pixels in self.photos.pixels(samples, self.preparation, "Encoding images"):
                encode(batch, pixels)
