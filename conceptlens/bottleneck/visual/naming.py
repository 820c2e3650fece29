"""Words for visual concepts. Most get none: a word must fit the patches, and then win on the crops alone."""

from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

from conceptlens.bottleneck.concepts import naming_a_class
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.bottleneck.visual.crops import Spot, crop_at
from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from conceptlens.localization.learning.trust import are_unusual
from modeling_common.patch_grids import as_squares, standardised

# In z-scores among the built-in words, as means over a concept's examples. Chosen by reading the words that
# training photos of birds, of actions and from the air got.
_IN_PATCHES, _IN_CROPS, _TRAILS = 4.4, 3.3, 0.3
_LEAST_EXAMPLES, _KINDS = 4, ("part", "material", "thing", "place")
_MOST_TRIED = 30  # concepts, the most promising first, as each costs six encodings
_CENTRE = 0.3  # of a crop's side: the pattern lies there, and the rest of the subject around it


class _Namer:
    def __init__(self, scorer: Scorer, classes: Sequence[str]) -> None:
        words, taxonomy = scorer.localizer.built_in_concepts(), scorer.localizer.taxonomy
        assert taxonomy is not None
        self.scorer, self.classes, self.names, self.texts = scorer, classes, words.names, words.embeddings.cpu()
        self.roots = torch.tensor(taxonomy.roots)
        self.rivals = torch.tensor([taxonomy.kinds[name] in _KINDS for name in self.names])
        self.things = torch.tensor([taxonomy.kinds[name] == "thing" for name in self.names])

    def _fits(self, vectors: torch.Tensor) -> torch.Tensor:
        return standardised(normalize(vectors.cpu(), dim=-1) @ self.texts.T).mean(0)

    def candidates(self, samples: list[Sample], spots: list[Spot]) -> dict[int, float]:
        """With their fits. No class's name, and no kind of what the photos show: that would call a crow "hawk"."""
        features = self.scorer.encoder.views(samples)
        places = [int(spot.y * features.grid) * features.grid + int(spot.x * features.grid) for spot in spots]
        fits = self._fits(features.patches[range(len(samples)), places])
        subject = self._fits(features.embedding).masked_fill(~self.things, -torch.inf).argmax()
        found = ((fits >= _IN_PATCHES) & self.rivals & (self.roots != self.roots[subject])).nonzero()[:, 0].tolist()
        named = naming_a_class([self.names[at] for at in found], self.classes)
        return {at: float(fits[at]) for at in found if self.names[at] not in named}

    def _in_crops(self, samples: list[Sample], spots: list[Spot]) -> torch.Tensor:
        """Seen alone, a crop cannot borrow a word from the rest of its photo."""
        preparation = self.scorer.encoder.preparation
        crops = (
            crop_at(each.open(), spot, preparation, preparation.size) for each, spot in zip(samples, spots, strict=True)
        )
        features = self.scorer.localizer.encode_images(torch.stack(list(map(preparation.pixels, crops))))
        margin = int(features.grid * (1 - _CENTRE) / 2 + 0.5)
        centre = slice(margin, features.grid - margin)
        return self._fits(as_squares(features.regions.mT)[..., centre, centre].mean((-2, -1)))

    def winner(self, samples: list[Sample], spots: list[Spot], candidates: list[int]) -> str | None:
        fits = self._in_crops(samples, spots)
        best = candidates[int(fits[candidates].argmax())]
        return self.names[best] if fits[best] >= max(_IN_CROPS, float(fits[self.rivals].max()) - _TRAILS) else None


def checked_words(
    scorer: Scorer, labelled: LabelledData, examples: Sequence[Sequence[tuple[int, float, float]]]
) -> list[str | None]:
    """For each concept's examples. In unusual photos the backbone's words are likenesses at best, so it gives none."""
    if are_unusual(scorer, labelled.where(test=False)):
        return [None] * len(examples)
    namer = _Namer(scorer, labelled.classes)
    shown = [([labelled.data[row] for row, _, _ in own], [Spot(x, y) for _, x, y in own]) for own in examples]
    candidates = [namer.candidates(*each) if len(each[0]) >= _LEAST_EXAMPLES else {} for each in shown]
    promising = sorted((at for at, own in enumerate(candidates) if own), key=lambda at: -max(candidates[at].values()))
    words = {at: namer.winner(*shown[at], list(candidates[at])) for at in promising[:_MOST_TRIED]}
    return [words.get(at) for at in range(len(examples))]
