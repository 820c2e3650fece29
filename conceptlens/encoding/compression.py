"""Photos' compressed features, through the cache."""

from collections.abc import Sequence

import torch

from conceptlens.data import Sample
from conceptlens.encoding.identity import tensors_digest
from conceptlens.encoding.scores import Scorer
from modeling_localizer.image_features import ImageFeatures


class Compressor:
    """Gives a row of bytes for each photo, as `ConceptLocalizer.compress` makes them."""

    def __init__(self, scorer: Scorer) -> None:
        self.encoder, self.localizer = scorer.encoder, scorer.localizer
        background = self.localizer.background
        self.kind = f"compressed {tensors_digest([background.words, self.localizer.neutral] if background else [])}"

    def keep(self, samples: Sequence[Sample], features: ImageFeatures) -> None:
        """Of photos that are encoded anyway."""
        self.encoder.cached(self.kind, samples, lambda rows: self.localizer.compress(features)[rows])

    def rows(self, samples: Sequence[Sample], pixels: torch.Tensor | None, keep: bool) -> torch.Tensor:
        """With `keep`, the whole features are cached too."""

        def compute(rows: list[int]) -> torch.Tensor:
            features = self.encoder.whole(
                [samples[row] for row in rows], None if pixels is None else pixels[rows], keep
            )
            return self.localizer.compress(features)

        return self.encoder.cached(self.kind, samples, compute)
