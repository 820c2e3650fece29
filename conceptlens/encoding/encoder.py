"""A frozen backbone that encodes each photo and text once, into the cache."""

import math
from collections.abc import Callable, Iterable, Sequence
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
from modeling_common.patch_reader import PatchReader
from modeling_localizer.image_features import ImageFeatures, encode_images

_MESSAGE_SCALE = 256.0  # they are tiny, and would lose their digits at the bottom of fp16's range
_LARGEST_HALF = 65000
_TEXT_BATCH = 32
_ROOM = 0.8  # of the cache, for the whole encodings of one set of photos


def compact(rows: torch.Tensor) -> torch.Tensor:
    """As stored: in fp16 where that holds a row. Rounding at once makes a first run and a cached one agree."""
    if torch.stack(rows.aminmax()).abs().max() < _LARGEST_HALF:
        return rows.half()
    fits = finite(rows).abs().reshape(len(rows), -1).amax(1) < _LARGEST_HALF
    return torch.where(fits.view(-1, *[1] * (rows.dim() - 1)), rows.half().float(), rows.float())


def _stored(images: ImageFeatures) -> dict[str, torch.Tensor]:
    """Each kind's rows. A photo's views are one row."""
    assert images.activations is not None
    views = images.trace.embedding, images.patches, images.regions, images.affinity, images.plainness, images.rgb
    return {
        "views": torch.cat([compact(view).flatten(1) for view in views], 1),
        "messages": compact(images.trace.messages * _MESSAGE_SCALE),
        "activations": compact(images.activations),
    }


class Encoder:
    """Its methods take photos that are known to be readable, and `pixels` where those are prepared already."""

    def __init__(self, backbone: Backbone, preparation: ImagePreparation | None = None, batch_size: int = 8) -> None:
        self.backbone, self.preparation = backbone, preparation or ImagePreparation.of(backbone.image_settings)
        self.identity = encoder_identity(backbone, self.preparation)
        self.layer = backbone.tuned_layer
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
        return torch.stack([sample.pixels(self.preparation) for sample in chosen])

    def unless_cached(self, kinds: Sequence[str], sample: Sample) -> torch.Tensor | None:
        """A photo's pixels, unless one of the `kinds` is cached or can be had from its views."""
        known = any(self.has(kind, sample) for kind in (*kinds, "views"))
        return None if known else sample.pixels(self.preparation)

    @staticmethod
    def stacked(pixels: Sequence[torch.Tensor | None]) -> torch.Tensor | None:
        """What `unless_cached` gave for a batch, as the `pixels` that the other methods take."""
        prepared = [each for each in pixels if each is not None]
        return torch.stack(prepared) if len(prepared) == len(pixels) else None

    def activations(self, samples: Sequence[Sample], pixels: torch.Tensor | None = None) -> torch.Tensor:
        """The residual stream after `layer` encoder layers, (photos, tokens, width)."""

        def compute(rows: list[int]) -> torch.Tensor:
            prepared = self.pixels(samples, rows) if pixels is None else pixels[rows]
            return compact(self.backbone.activations(prepared, self.layer))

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

    def _read(
        self, kinds: Sequence[str], samples: Sequence[Sample], pixels: torch.Tensor | None, keep: bool
    ) -> list[torch.Tensor]:
        """Some of the `_stored` kinds. With `keep`, a pass stores them all, so that no other pass follows."""
        kept = [[self.cache.get(self._key(kind, sample)) for sample in samples] for kind in kinds]
        found = [{row: each for row, each in enumerate(rows) if each is not None} for rows in kept]
        if missing := [row for row in range(len(samples)) if any(row not in rows for rows in found)]:
            prepared = self.pixels(samples, missing) if pixels is None else pixels[missing]
            with torch.no_grad():
                made = _stored(encode_images(self.backbone, prepared))
            for kind, rows in made.items() if keep else ():
                self.cache.put_all(dict(zip((self._key(kind, samples[at]) for at in missing), rows.cpu(), strict=True)))
            if len(missing) == len(samples):
                return [made[kind] for kind in kinds]
            for kind, rows_found in zip(kinds, found, strict=True):
                rows_found.update(zip(missing, made[kind].cpu(), strict=True))
        return [torch.stack([rows[row] for row in range(len(samples))]).to(self.backbone.device) for rows in found]

    def _unpacked(self, rows: torch.Tensor) -> ImageFeatures:
        shapes = self._view_shapes
        parts = (part.float() for part in rows.split(list(map(math.prod, shapes)), 1))
        embedding, patches, regions, affinity, plainness, rgb = map(torch.unflatten, parts, repeat(1), shapes)
        return ImageFeatures(ImageTrace(embedding, embedding[:, :0]), patches, regions, affinity, plainness, rgb)

    def views(self, samples: Sequence[Sample], pixels: torch.Tensor | None = None) -> ImageFeatures:
        """All that presence is read from. Its trace has the embeddings, but no messages."""
        return self._unpacked(*self._read(["views"], samples, pixels, keep=True))

    def dense(self, reader: PatchReader, samples: Sequence[Sample], rgb: torch.Tensor) -> torch.Tensor:
        """The patch encoder's features of the photos whose views hold this `rgb`."""
        rows = self.cached(
            f"dense {reader.dense_key()}", samples, lambda rows: compact(reader.encode_patches(rgb[rows]))
        )
        return rows.to(rgb)

    def messages(self, samples: Sequence[Sample], encoded: Callable[[], ImageFeatures]) -> torch.Tensor:
        """Kept without the views. `encoded` gives the photos' `whole` features, if any is missing."""
        rows = self.cached("messages", samples, lambda rows: compact(encoded().trace.messages[rows] * _MESSAGE_SCALE))
        return rows.to(self.backbone.device).float() / _MESSAGE_SCALE

    @property
    def message_bytes(self) -> int:
        return 2 * self.backbone.grid**2 * self.backbone.width * self.backbone.traced_layers

    @property
    def photo_bytes(self) -> int:
        """What `whole` keeps of a photo."""
        activations = self.backbone.grid**2 * self.backbone.width
        return 2 * (sum(map(math.prod, self._view_shapes)) + activations) + self.message_bytes

    def has_room_for(self, photos: int, bytes_each: int | None = None) -> bool:
        """A pass over more would push out what it had just stored, and all else with it."""
        return photos * (bytes_each or self.photo_bytes) <= _ROOM * self.cache.cap

    def whole(self, samples: Sequence[Sample], pixels: torch.Tensor | None = None, keep: bool = True) -> ImageFeatures:
        """The views with their messages: all that scores and maps are read from. `keep` does not change the numbers."""
        views, messages = self._read(["views", "messages"], samples, pixels, keep)
        images = self._unpacked(views)
        images.trace = ImageTrace(images.embedding, messages.to(torch.float32, copy=True).div_(_MESSAGE_SCALE))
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
        with self.cache.writing_behind():
            for samples, encode in ((traced, self.views), (embedded, self._embeddings)):
                for batch, pixels in self.photos.pixels(samples, self.preparation, "Encoding images"):
                    encode(batch, pixels)
