"""Whether a text, taken as a whole, is in a photo: a logistic model of cues, each of which registers itself here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import torch
from torch.nn.functional import normalize

from modeling_common.backbone import finite
from modeling_localizer.background_vocabulary import BackgroundVocabulary
from modeling_localizer.compressed_features import CompressedFeatures
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.patch_grids import standardised

Features = ImageFeatures | CompressedFeatures
Cues = dict[str, torch.Tensor]
# For ranking, chosen on the train splits of COCO and the aerial set. Most photos of a set lack what is searched for,
# and at the usual odds an empty runway's hint of "airplane" would count against it. The whole photo tells places apart.
_WHOLE_PHOTO_WEIGHT, _RANKING_BIAS = 0.75, -2.5


@dataclass
class CueInputs:
    """Some photos and texts. Only a model that was calibrated on enough masks has a `background`."""

    features: Features
    embeddings: torch.Tensor
    neutral: torch.Tensor
    background: BackgroundVocabulary | None

    @cached_property
    def matches(self) -> torch.Tensor:
        """(images, texts, patches)."""
        return self.features.matches(self.embeddings - self.neutral)


Cue = Callable[[CueInputs], torch.Tensor | None]  # (images, texts), or None where it cannot be had
PRESENCE_CUES: dict[str, Cue] = {}


def presence_cue(cue: Cue) -> Cue:
    """Register a cue under its name. It counts once `calibrate` has fitted its weight."""
    PRESENCE_CUES[cue.__name__] = cue
    return cue


@presence_cue
def best_region(inputs: CueInputs) -> torch.Tensor:
    return 10 * ((inputs.embeddings - inputs.neutral) @ inputs.features.regions.mT).amax(-1)


@presence_cue
def best_patches(inputs: CueInputs) -> torch.Tensor:
    count = min(4, isqrt(inputs.matches.shape[-1]))
    return 10 * inputs.matches.topk(count).values.mean(-1)


@presence_cue
def standing(inputs: CueInputs) -> torch.Tensor | None:
    """How far the best patches prefer the text to the background vocabulary."""
    if inputs.background is None:
        return None
    if isinstance(inputs.features, CompressedFeatures):
        levels = inputs.features.unmerged(inputs.features.levels)
    else:
        levels = inputs.background.levels(normalize(inputs.features.patches, dim=-1), inputs.neutral)
    z_scores = (inputs.matches - levels[:, :1]).div_(levels[:, 1:])
    return z_scores.topk(min(4, z_scores.shape[-1])).values.mean(-1)


@presence_cue
def sharpness(inputs: CueInputs) -> torch.Tensor | None:
    return None if inputs.background is None else standardised(inputs.matches).amax(-1)


@presence_cue
def generality(inputs: CueInputs) -> torch.Tensor | None:
    """A score says how much likelier a word is than usual, which is little for one that suits most photos."""
    if inputs.background is None:
        return None
    usual = inputs.background.words @ inputs.background.blank
    own = (inputs.embeddings @ inputs.background.blank).clamp(*usual.aminmax())
    return ((own - usual.mean()) / usual.std()).expand(len(inputs.matches), -1)


def presence_cues(inputs: CueInputs) -> Cues:
    values = {name: cue(inputs) for name, cue in PRESENCE_CUES.items()}
    return {name: value for name, value in values.items() if value is not None}


def logits_of(cues: Cues, weights: Mapping[str, float]) -> torch.Tensor:
    """A linear model of the cues that have a weight."""
    terms = [weights[name] * cue for name, cue in cues.items() if name in weights]
    return finite(torch.stack(terms).sum(0) + weights["bias"])


def ranking_logits(inputs: CueInputs) -> torch.Tensor | float:
    """What search adds: how the photo as a whole prefers the text to the background vocabulary."""
    if inputs.background is None:
        return 0.0
    others = inputs.features.embedding @ inputs.background.words.T
    own = inputs.features.embedding @ inputs.embeddings.T
    z_scores = (own - others.mean(1, keepdim=True)) / others.std(1, keepdim=True)
    return _WHOLE_PHOTO_WEIGHT * z_scores + _RANKING_BIAS
