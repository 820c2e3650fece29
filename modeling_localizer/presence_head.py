"""Whether a text, taken as a whole, is in a photo: a logistic model of cues, each of which registers itself here."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import torch

from modeling_common.patch_grids import resized, standardised
from modeling_localizer.compressed_features import CompressedFeatures, on_regions
from modeling_localizer.evidence import Cues
from modeling_localizer.word_space import PlacedTexts, WordSpace

_NO_WORD = -1e6  # the z-score of the best among no words
_BEST_PATCHES, _AMPLE_MARGIN = 4, 3.0
_REGION_FOCUS, _PLACE_FOCUS = 2.0, 0.3  # inverse temperatures


@dataclass
class CueInputs:
    """Some photos and texts. Matches are z-scores, as (images, texts, patches or regions)."""

    features: CompressedFeatures
    texts: PlacedTexts
    space: WordSpace
    neutral: torch.Tensor

    @cached_property
    def _patch_matches(self) -> torch.Tensor:
        """The neutral text's come last. The patches are large, so one product reads them for both."""
        texts = torch.cat([self.texts.coordinates, self.space.coordinates(self.neutral[None])])
        return texts.expand(len(self.features.patches), -1, -1) @ self.features.patches.mT

    @property
    def patch_matches(self) -> torch.Tensor:
        return self._patch_matches[:, :-1]

    @property
    def neutral_matches(self) -> torch.Tensor:
        return self._patch_matches[:, -1:]

    @cached_property
    def region_matches(self) -> torch.Tensor:
        return self.texts.coordinates @ self.features.regions.mT

    @cached_property
    def focus(self) -> torch.Tensor:
        """Each text's own region, as weights. Patches find small things, and regions the whole of large ones."""
        return (on_regions(self.patch_matches.softmax(-1)) + (_REGION_FOCUS * self.region_matches).softmax(-1)) / 2

    def place(self, text: int) -> torch.Tensor:
        """Where one text's thing is, as weights (images, patches). They cover all of it, for its attributes' sake."""
        patches = self.patch_matches[:, text]
        regions = resized(self.region_matches[:, text], isqrt(patches.shape[-1]))
        return (_PLACE_FOCUS * (patches + regions)).softmax(-1)

    def _best_among(self, word_sets: list[tuple[int, ...]]) -> torch.Tensor:
        """The best match in each region among each text's own set of built-in words."""
        texts_by_set = defaultdict(list)
        for text, words in enumerate(word_sets):
            texts_by_set[words].append(text)
        needed = sorted(set[int]().union(*texts_by_set))
        rows = {word: row for row, word in enumerate(needed)}
        matches = self.space.derived.coordinates[needed] @ self.features.regions.flatten(0, 1).T
        best = matches.new_full((len(word_sets), matches.shape[1]), _NO_WORD)
        for words, texts in texts_by_set.items():
            if words:
                best[texts] = matches[[rows[word] for word in words]].amax(0)
        return best.unflatten(1, self.features.regions.shape[:2]).transpose(0, 1)

    @cached_property
    def own_matches(self) -> torch.Tensor:
        """In each region, of the text or of a narrower word: a kitten counts for "cat"."""
        return torch.maximum(self.region_matches, self._best_among([each.narrower for each in self.texts.relatives]))

    @cached_property
    def sibling_matches(self) -> torch.Tensor:
        return self._best_among([each.siblings for each in self.texts.relatives])

    @cached_property
    def margin(self) -> torch.Tensor:
        """(images, texts): by how much a text beats its siblings in its own region."""
        return (self.focus * (self.own_matches - self.sibling_matches).clamp(max=_AMPLE_MARGIN)).sum(-1)

    @cached_property
    def echo(self) -> torch.Tensor:
        """(images, texts): by how much the best sibling leads, less what the text gains away from that sibling.

        A text that only echoes a sibling matches weakly all over, so its own region says little.
        """
        own_best = self.own_matches.amax(-1)
        at_sibling = ((_REGION_FOCUS * self.sibling_matches).softmax(-1) * self.own_matches).sum(-1)
        return (self.sibling_matches.amax(-1) - own_best) - (own_best - at_sibling)


Cue = Callable[[CueInputs], torch.Tensor]  # (images, texts)
PRESENCE_CUES: dict[str, Cue] = {}


def presence_cue(cue: Cue) -> Cue:
    """Register a cue under its name. It counts once `calibrate` has fitted its weight."""
    PRESENCE_CUES[cue.__name__] = cue
    return cue


@presence_cue
def lead(inputs: CueInputs) -> torch.Tensor:
    """How near the text comes to the best built-in words, where it comes nearest."""
    return (inputs.own_matches - inputs.features.levels[:, None]).amax(-1)


@presence_cue
def best_patches(inputs: CueInputs) -> torch.Tensor:
    return inputs.patch_matches.topk(min(_BEST_PATCHES, inputs.patch_matches.shape[-1])).values.mean(-1)


@presence_cue
def sharpness(inputs: CueInputs) -> torch.Tensor:
    """A thing stands out in one place. What its scene only suggests is spread all over."""
    return standardised(inputs.patch_matches - inputs.neutral_matches).amax(-1)


@presence_cue
def sibling_margin(inputs: CueInputs) -> torch.Tensor:
    return inputs.margin.clamp(max=1)


@presence_cue
def whole_photo(inputs: CueInputs) -> torch.Tensor:
    return inputs.features.whole @ inputs.texts.coordinates.T


def presence_cues(inputs: CueInputs) -> Cues:
    return {name: cue(inputs) for name, cue in PRESENCE_CUES.items()}
