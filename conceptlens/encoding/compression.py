"""Photos' compressed features, through the cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch

from conceptlens.data import Sample
from conceptlens.encoding.scores import Scorer
from conceptlens.storage.keys import digest, tensors_digest
from modeling_localizer.compressed_features import CompressedFeatures
from modeling_localizer.image_features import ImageFeatures


class Compressor:
    """Gives a row of bytes for each photo, as `CompressedFeatures.packed` makes them."""

    def __init__(self, scorer: Scorer) -> None:
        self.encoder, self.localizer = scorer.encoder, scorer.localizer
        space = self.localizer.word_space
        words = digest(scorer.model.config.built_in_words, tensors_digest([space.axes] if space else []))
        self.kind = f"compressed {words}"
        self.fine_kind = f"fine {words}"

    def has_room_for_scoring(self, photos: int, keep: bool) -> bool:
        """For what `for_scoring` keeps: the messages or all features, and three bytes for each compressed number."""
        if (space := self.localizer.word_space) is None:
            return False
        numbers = 1.3 * self.encoder.backbone.grid**2 * space.axes.shape[1]  # of patches, regions and colours
        beside = self.encoder.photo_bytes if keep else self.encoder.message_bytes
        return self.encoder.has_room_for(photos, beside + round(3 * numbers))

    def for_scoring(self, samples: Sequence[Sample], pixels: torch.Tensor | None, keep: bool) -> CompressedFeatures:
        """All that scores and untaught concepts are read from: a third of the whole features, which it may `keep`."""
        whole = cache(lambda: self.encoder.whole(samples, pixels, keep))
        compressed = cache(lambda: self.localizer.compress(whole()))
        self.encoder.cached(self.kind, samples, lambda rows: compressed().packed()[rows])
        fine = self.encoder.cached(self.fine_kind, samples, lambda rows: compressed().packed(fine=True)[rows])
        return replace(self.localizer.unpack(fine, fine=True), messages=self.encoder.messages(samples, whole))

    def keep(self, samples: Sequence[Sample], features: ImageFeatures) -> None:
        """Of photos that are encoded anyway."""
        self.encoder.cached(self.kind, samples, lambda rows: self.localizer.compress(features).packed()[rows])

    def rows(self, samples: Sequence[Sample], pixels: torch.Tensor | None, keep: bool) -> torch.Tensor:
        """With `keep`, the whole features are cached too."""

        def compute(rows: list[int]) -> torch.Tensor:
            features = self.encoder.whole(
                [samples[row] for row in rows], None if pixels is None else pixels[rows], keep
            )
            return self.localizer.compress(features).packed()

        return self.encoder.cached(self.kind, samples, compute)
