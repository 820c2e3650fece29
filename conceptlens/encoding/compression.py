"""Photos' compressed features, through the cache."""

from collections.abc import Sequence

import torch

from conceptlens.data import Sample
from conceptlens.encoding.identity import tensors_digest
from conceptlens.encoding.scores import Scorer
from conceptlens.storage.keys import digest
from modeling_localizer.image_features import ImageFeatures


class Compressor:
    """Gives a row of bytes for each photo, as `CompressedFeatures.packed` makes them."""

    def __init__(self, scorer: Scorer) -> None:
        self.encoder, self.localizer = scorer.encoder, scorer.localizer
        space = self.localizer.word_space
        words = digest(scorer.model.config.built_in_words, tensors_digest([space.axes] if space else []))
        self.kind = f"compressed {words}"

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
