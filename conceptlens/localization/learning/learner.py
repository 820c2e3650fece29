"""From what is said of some photos, and what was believed before, to each concept's log odds in any photo."""

from collections.abc import Sequence
from functools import cached_property

import torch

from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from conceptlens.localization.learning.descriptors import descriptor_axes
from conceptlens.localization.learning.regressions import Linear, Regression, joined
from conceptlens.localization.learning.weak_labels import Block
from modeling_localizer.detectors import feature_sizes

_LEAST_SPREAD = 0.2  # of colours and layout, so that a rare colour does not decide when it comes
_CLEARLY, _CLEARLY_FROM = 0.97, 100  # times the error, among so many photos
# Priors of slopes, and their precision. Few captions cannot say which cue is better, but can say how sure both are.
_MIXING, _MIXING_IF_DOUBTED, _MIXING_PRECISION = (0.8, 0.8), (0.0, 1.6), 10.0
_SURENESS, _SURENESS_PRECISION = 1.5, 0.3


class Learner:
    """`features` are `photo_features`, whose parts have these `sizes`. Only the photos in `rows` shape anything."""

    def __init__(self, features: torch.Tensor, rows: torch.Tensor, sizes: Sequence[int]) -> None:
        self.features, self.rows, self.sizes = features, rows, sizes
        self._ways: tuple[torch.Tensor, list[Regression]] = torch.empty(0), []

    @classmethod
    def of(cls, scorer: Scorer, photos: Sequence[Sample]) -> "Learner":
        """It learns from all but the test split."""
        sizes = feature_sizes(scorer.model.backbone.embedding_size, scorer.localizer.patch_encoder.width)
        return cls(scorer.photo_features(photos), torch.tensor([photo.split != "test" for photo in photos]), sizes)

    @cached_property
    def axes(self) -> torch.Tensor:
        return descriptor_axes(self.features[self.rows], self.sizes)

    def _layout_axes(self, rows: torch.Tensor) -> torch.Tensor:
        """The embedding, colours and layout as they are, each standardised."""
        embedding, layout, *_ = self.features[rows].std(0, correction=0).split(list(self.sizes))
        scales = 1 / torch.cat([embedding.clamp(min=1e-6), layout.clamp(min=_LEAST_SPREAD)])
        return torch.eye(self.features.shape[1], len(scales)) * scales

    def regress(self, rows: torch.Tensor, targets: torch.Tensor) -> Linear:
        """On the descriptor, unless colours and layout do clearly better, as they do for "on the left"."""
        if not torch.equal(rows, self._ways[0].to(rows)):
            bases = [self.axes, self._layout_axes(rows)] if len(rows) >= _CLEARLY_FROM else [self.axes]
            self._ways = rows, [Regression(self.features, rows, axes) for axes in bases]
        (usual, error), *others = (way.fit(targets) for way in self._ways[1])
        for other, its_error in others:
            better = (its_error < _CLEARLY * error).float()
            usual = usual.scaled(1 - better) + other.scaled(better)
        return usual

    def learn(self, block: Block, before: Linear, believed: torch.Tensor) -> Linear:
        """A concept that the block says too little of stays as `before`. One that is not `believed` starts anew."""
        learnt, rows, shares = block.learnable, block.rows, block.shares
        if not learnt.any():
            return before
        cues = [before.standard(self.rows), self.regress(rows, shares.sign() * shares.abs().sqrt()).standard(rows)]
        slopes = torch.where(believed[:, None], torch.tensor(_MIXING), torch.tensor(_MIXING_IF_DOUBTED))
        mixed = joined(cues, rows, shares, slopes, _MIXING_PRECISION).standard(rows)
        sure = joined([mixed], rows, shares, torch.tensor(_SURENESS), _SURENESS_PRECISION)
        return before.scaled((~learnt).float()) + sure.scaled(learnt.float())
