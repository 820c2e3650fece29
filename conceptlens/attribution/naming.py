"""Words for a photo's segments. A word must lead in its region, and gives way to a broader one if a sibling is near."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d, normalize, one_hot

from conceptlens.localization.discovery import is_setting, meanings
from conceptlens.probing.edits import grown, removed
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.judging import unusualness
from modeling_localizer.localizer import ConceptLocalizer

# In z-scores among the built-in words. Chosen by reading the names in ImageNet's photos that no benchmark uses.
_EARNED, _FITS_TOO, _SIBLING_TRAILS, _AS_GOOD = 3.35, 2.2, 0.6, 0.5
_SYNONYMS = 0.6  # the cosine of two words' meanings
_SAME_SETTING, _SAME_UNNAMED = 0.65, 0.85  # the correlation of all words' fits in two segments that are no things
_ECHO = 0.5  # of the peak of a word's map, below which a segment only echoes it
_FEATURELESS = 1.5  # the median step between neighbouring pixels, in grey levels


class _Described(NamedTuple):
    word: int | None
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

    def _is_thing(self, each: _Described) -> bool:
        return each.word is not None and not is_setting(self.taxonomy.words[each.word])

    def _say_the_same(self, one: _Described, other: _Described) -> bool:
        """Settings do if all words fit them alike.

        Things do if one word is a kind of the other or its synonym, or if each one's word suits both.
        """
        if not self._is_thing(one) and not self._is_thing(other):
            correlation = torch.stack([one.fits, other.fits])[:, one.fits.isfinite()].corrcoef()[0, 1]
            if one.word is None:
                return bool(correlation > _SAME_UNNAMED)
            return bool(correlation > _SAME_SETTING and other.fits[one.word] >= _FITS_TOO)
        if one.word is None or other.word is None:
            return False
        if self.taxonomy.roots[one.word] == self.taxonomy.roots[other.word]:
            return other.word not in self.taxonomy.relatives(one.word).siblings
        pairs = (one.fits, other.fits), (other.fits, one.fits)
        suit_both = all(own[theirs.argmax()] > own.max() - _AS_GOOD for own, theirs in pairs)
        return suit_both or bool(self.meanings[one.word] @ self.meanings[other.word] > _SYNONYMS)

    def _described(self, features: ImageFeatures, masks: torch.Tensor, places: list[int]) -> dict[int, _Described]:
        """A segment has a word if that has earned it, and if the word's map lies there."""
        # Patches on a border count little.
        weights = normalize(adaptive_avg_pool2d(masks, features.grid).flatten(1).square(), 1, 1).to(features.patches)
        pooled = torch.stack([weights @ features.regions[0], weights @ features.patches[0]], 1)
        described = {}
        for at in places:
            fits = self._fits(pooled[at])
            heat = weights @ self.localizer.text_maps(features, self.embeddings[fits.argmax()][None])[0, 0]
            word = self._word(fits) if heat[at] >= _ECHO * heat.max() else None
            described[at] = _Described(word, fits, float(masks[at].mean()) * pooled[at])
        return described

    def __call__(self, view: Image.Image, segments: np.ndarray, free: list[int]) -> list[tuple[str, list[int]]]:
        """The `free` segments, joined into regions. A name is empty where no word has earned it."""
        features = self.localizer.encode_view(view)
        if unusualness(self.localizer.compress(features))[0] > 0.5:  # its words would be likenesses at best
            return [("", [at]) for at in free]
        masks = one_hot(torch.from_numpy(segments).long()).permute(2, 0, 1).float()
        described, backdrops = self._described(features, masks, free), _backdrops(view, segments)
        things = [at for at, each in described.items() if self._is_thing(each) and at not in backdrops]
        # The sky beside a castle echoes "castle". With the things painted over, it can speak for itself.
        if things:
            hidden = np.array(Image.fromarray(np.isin(segments, things)).resize(view.size))
            features = self.localizer.encode_view(removed(view, grown(hidden)))
        for at, each in self._described(features, masks, [at for at in free if at not in things]).items():
            # The paint may look like anything, so the photo as it is must bear the word out.
            fits = torch.minimum(each.fits, described[at].fits + _EARNED - _FITS_TOO)
            named = each._replace(word=self._word(fits) if each.word is not None else None, fits=fits)
            described[at] = named._replace(word=None) if self._is_thing(named) else named
        return self._joined(described)

    def _name(self, members: list[_Described]) -> int | None:
        """The word of them all together, if it is of their sort; else that of the clearest."""
        together = members[0]._replace(word=self._word(self._fits(torch.stack([m.pooled for m in members]).sum(0))))
        is_of_their_sort = together.word is not None and self._is_thing(together) == self._is_thing(members[0])
        is_borne_out = is_of_their_sort and members[0].word is not None and members[0].fits[together.word] >= _EARNED
        return together.word if is_borne_out else members[0].word

    def _joined(self, described: dict[int, _Described]) -> list[tuple[str, list[int]]]:
        """Each joins the first that it agrees with, so that a chain of near words cannot swallow the photo."""
        regions: list[list[int]] = []
        for at in sorted(described, key=lambda at: (described[at].word is None, -float(described[at].fits.max()))):
            if same := next((own for own in regions if self._say_the_same(described[own[0]], described[at])), None):
                same.append(at)
            else:
                regions.append([at])
        named, unnamed = defaultdict[str, list[int]](list), []
        for own in regions:
            if (word := self._name([described[at] for at in own])) is None:
                unnamed.append(("", own))
            else:
                named[self.taxonomy.words[word]] += own
        return [*named.items(), *unnamed]
