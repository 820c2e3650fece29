"""Zero-shot evidence for a text: what learnt detectors start from, and by which sharp maps choose where to zoom.

Stored classifiers rest on these cues as they are. What users are told is the presence head's.
"""

from collections.abc import Mapping
from math import isqrt

import torch
from torch.nn.functional import normalize

from modeling_common.backbone import finite
from modeling_common.patch_grids import standardised
from modeling_localizer.background_vocabulary import BackgroundVocabulary
from modeling_localizer.image_features import ImageFeatures

Cues = dict[str, torch.Tensor]


def evidence_cues(
    features: ImageFeatures, texts: torch.Tensor, neutral: torch.Tensor, background: BackgroundVocabulary | None
) -> Cues:
    """Each (images, texts). Only a model that was calibrated on enough masks has a `background`."""
    patches = normalize(features.patches, dim=-1)
    matches = (texts - neutral) @ patches.mT
    cues = {
        "best_region": 10 * ((texts - neutral) @ features.regions.mT).amax(-1),
        "best_patches": 10 * matches.topk(min(4, isqrt(matches.shape[-1]))).values.mean(-1),
    }
    if background is None:
        return cues
    levels = background.levels(patches, neutral)
    z_scores = (matches - levels[:, :1]).div_(levels[:, 1:])
    usual = background.words @ background.blank
    own = (texts @ background.blank).clamp(*usual.aminmax())
    return cues | {
        "standing": z_scores.topk(min(4, z_scores.shape[-1])).values.mean(-1),
        "sharpness": standardised(matches).amax(-1),
        "generality": ((own - usual.mean()) / usual.std()).expand(len(matches), -1),
    }


def logits_of(cues: Cues, weights: Mapping[str, float]) -> torch.Tensor:
    """A linear model of the cues that have a weight."""
    terms = [weights[name] * cue for name, cue in cues.items() if name in weights]
    return finite(torch.stack(terms).sum(0) + weights["bias"])
