"""Words for a photo's segments. A word must lead in its region, and gives way to a broader one if a sibling is near."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d, normalize, one_hot

from conceptlens.localization.discovery import is_setting, meanings
from conceptlens.probing.edits import grown, removed
from modeling_localizer.judging import unusualness
from modeling_localizer.localizer import ConceptLocalizer

# In z-scores among the built-in words. Chosen by reading the names in ImageNet's photos that no benchmark uses.
_EARNED, _SIBLING_TRAILS, _AS_GOOD = 3.35, 0.6, 0.5
_SYNONYMS = 0.6  # the cosine of two words' meanings
_ECHO = 0.5  # of the peak of a word's map, below which a segment only echoes it
_FEATURELESS = 1.5  # the median step between neighbouring pixels, in grey levels


class _Described(NamedTuple):
    word: int
    fits: torch.Tensor  # of all words
    pooled: torch.Tensor  # (2, dim), as long as the segment is large


def _backdrops(view: Image.Image, segments: np.ndarray) -> set[int]:
    """Featureless segments at the edge. The backbone keeps its notes on the whole photo in such patches."""
    grey = np.array(view.convert("L").resize(segments.shape[::-1]), float)
    steps, edge = np.hypot(*np.gradient(grey)), np.concatenate([segments[[0, -1]], segments.T[[0, -1]]]).ravel()
    along_edge = np.flatnonzero(np.bincount(edge) >= len(segments) / 4).tolist()
    return {at for at in along_edge if np.median(steps[segments == at]) < _FEATURELESS}


class Namer:
    """The classifier's answer plays no part, so that a name cannot echo its mistake."""

    def __init__(self, localizer: ConceptLocalizer) -> None:
        words, taxonomy, space = localizer.built_in_concepts(), localizer.taxonomy, localizer.word_space
        assert taxonomy is not None and space is not None
        self.localizer, self.taxonomy, self.space = localizer, taxonomy, space
        self.embeddings, self.coordinates = words.embeddings, localizer.placed(words).coordinates
        self.meanings = meanings(words.embeddings, words.embeddings)
        self.placeless = taxonomy.of_kinds(("picture",))

    def _fits(self, pooled: torch.Tensor) -> torch.Tensor:
        """Each word's mean z-score over a region's two views."""
        projected = pooled @ self.space.axes
        fits = (projected / self.space.spread(projected)).mean(0) @ self.coordinates.T
        fits[self.placeless] = -torch.inf
        return fits

    def _word(self, fits: torch.Tensor) -> int | None:
        best = int(fits.argmax())
        if fits[best] < _EARNED:
            return None
        near = set((fits > fits[best] - _SIBLING_TRAILS).nonzero()[:, 0].tolist())
        rivals = near & set(self.taxonomy.relatives(best).siblings)
        return self.taxonomy.common_kind([best, *rivals]) if rivals else best

    def _say_the_same(self, one: _Described, other: _Described) -> bool:
        """One word is a kind of the other or its synonym, or each segment's best word suits the other as well."""
        if self.taxonomy.roots[one.word] == self.taxonomy.roots[other.word]:
            return other.word not in self.taxonomy.relatives(one.word).siblings
        pairs = (one.fits, other.fits), (other.fits, one.fits)
        suit_both = all(own[theirs.argmax()] > own.max() - _AS_GOOD for own, theirs in pairs)
        return suit_both or bool(self.meanings[one.word] @ self.meanings[other.word] > _SYNONYMS)

    def _described(self, view: Image.Image, masks: torch.Tensor, places: list[int]) -> dict[int, _Described]:
        """Those of some segments that earn a word, and lie where the word's map does."""
        features = self.localizer.encode_view(view)
        if unusualness(self.localizer.compress(features))[0] > 0.5:  # its words would be likenesses at best
            return {}
        # Patches on a border count little.
        weights = normalize(adaptive_avg_pool2d(masks, features.grid).flatten(1).square(), 1, 1).to(features.patches)
        pooled = torch.stack([weights @ features.regions[0], weights @ features.patches[0]], 1)
        fits = {at: self._fits(pooled[at]) for at in places}
        best = torch.stack([fits[at].argmax() for at in places])
        heat = self.localizer.text_maps(features, self.embeddings[best])[0] @ weights.T
        placed = heat[range(len(places)), places] >= _ECHO * heat.amax(1)
        words = {at: self._word(fits[at]) for at, is_placed in zip(places, placed, strict=True) if is_placed}
        areas = masks.mean((1, 2)).tolist()
        return {
            at: _Described(word, fits[at], areas[at] * pooled[at]) for at, word in words.items() if word is not None
        }

    def __call__(self, view: Image.Image, segments: np.ndarray, free: list[int]) -> list[tuple[str, list[int]]]:
        """The `free` segments, joined into regions. A name is empty where no word has earned it."""
        masks = one_hot(torch.from_numpy(segments).long()).permute(2, 0, 1).float()
        described = self._described(view, masks, free) if free else {}
        # The sky beside a castle echoes "castle". With the things painted over, it can speak for itself.
        things = [at for at, each in described.items() if not is_setting(self.taxonomy.words[each.word])]
        backdrops = _backdrops(view, segments)
        described = {at: each for at, each in described.items() if at not in things or at not in backdrops}
        things = [at for at in things if at in described]
        if things and (left := [at for at in free if at not in described]):
            hidden = np.array(Image.fromarray(np.isin(segments, things)).resize(view.size))
            again = self._described(removed(view, grown(hidden)), masks, left)
            described |= {at: each for at, each in again.items() if is_setting(self.taxonomy.words[each.word])}
        unnamed = [("", [at]) for at in free if at not in described]
        return [*self._joined(described), *unnamed]

    def _joined(self, described: dict[int, _Described]) -> list[tuple[str, list[int]]]:
        """Each joins the first that it agrees with, so that a chain of near words cannot swallow the photo."""
        regions: list[list[int]] = []
        for at in sorted(described, key=lambda at: -float(described[at].fits.max())):
            if same := next((own for own in regions if self._say_the_same(described[own[0]], described[at])), None):
                same.append(at)
            else:
                regions.append([at])
        named = defaultdict[int, list[int]](list)
        for own in regions:
            word = self._word(self._fits(torch.stack([described[at].pooled for at in own]).sum(0)))
            named[described[own[0]].word if word is None else word] += own
        return [(self.taxonomy.words[word], own) for word, own in named.items()]
