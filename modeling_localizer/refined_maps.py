"""The cues from which refined maps are read. They are not in the paper, and change none of its four scores."""

import torch

from modeling_common.patch_grids import TINY, TUNED_GRID, blur, flush_subnormals, squared_distances, standardised
from modeling_localizer.image_features import ImageFeatures


def location_cues(features: ImageFeatures, texts: torch.Tensor) -> dict[str, torch.Tensor]:
    """The cues to where each concept is, each (images, concepts, patches).

    `texts` have the neutral embedding subtracted. No cue depends on the length of a backbone's vectors.
    """
    grid, device = features.grid, texts.device
    evidence = texts @ features.patches.mT @ blur(grid, 1.0, device).T
    standard = standardised(evidence)
    low, high = evidence.aminmax(dim=-1, keepdim=True)
    evidence = (evidence - low) / (high - low + TINY)
    regions = 10 * texts @ features.regions.mT  # cosines are small, and weights are easier to fit on one scale

    # A random walk between near patches that look alike carries evidence over an object, and seldom off it.
    reach = 3 * grid / TUNED_GRID
    step_logits = 10 * features.affinity - squared_distances(grid, device) / (2 * reach**2)
    step = flush_subnormals(step_logits.softmax(-1)).mT
    peak_weights = flush_subnormals((2 * standard).softmax(-1))
    return {
        "evidence": evidence,
        "spread": evidence @ step @ step @ step,
        "affinity": peak_weights @ features.affinity @ blur(grid, 0.5, device).T,
        "regions": regions @ step @ step,
        "plainness": features.plainness[:, None].expand_as(evidence),
        # A sharp peak means a small object, and a flat map a close-up.
        "peak": standard.amax(-1, keepdim=True).expand_as(evidence),
    }
