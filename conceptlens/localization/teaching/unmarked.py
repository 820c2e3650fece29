"""Targets for photos without marks: the backbone's vague guesses, made to agree across the photos."""

import torch
from torch.nn.functional import normalize, pad

from modeling_common.patch_grids import resized
from modeling_localizer.few_shot_probes import LOCATION_GRID
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.localizer import ConceptLocalizer

_RIDGE, _ROUNDS, _SHARPNESS = 3.0, 3, 12


def guesses(localizer: ConceptLocalizer, images: ImageFeatures, concepts: torch.Tensor) -> torch.Tensor:
    """(1 + concepts, patches): where the whole thing is, and how far each patch prefers one part to the others."""
    whole = normalize(localizer.text_maps(images, concepts)[0].mean(0, keepdim=True), torch.inf)
    contrasts = (concepts - concepts.mean(0)) @ normalize(images.patches[0], dim=-1).T
    return resized(torch.cat([whole, contrasts]), LOCATION_GRID).cpu()


def agreed_targets(features: torch.Tensor, guessed: torch.Tensor) -> torch.Tensor:
    """(photos, patches, concepts). A linear fit on the patches' features keeps what the photos' guesses share."""
    inputs = pad(features.flatten(0, 1), (0, 1), value=1)
    inverse = torch.linalg.inv(inputs.T @ inputs + _RIDGE * torch.eye(inputs.shape[1]))

    def agreed(maps: torch.Tensor) -> torch.Tensor:
        fitted = (inputs @ (inverse @ (inputs.T @ maps.flatten(0, 1)))).view_as(maps)
        return normalize(fitted.clamp(min=0), torch.inf)

    inside, contrasts = agreed(guessed[:, :1].mT) ** 2, guessed[:, 1:].mT
    if contrasts.shape[2] == 1:
        return inside
    weights = normalize(inside, 1)
    contrasts = contrasts - (contrasts * weights).sum(1, keepdim=True)
    targets = (2 * contrasts / ((contrasts**2 * weights).sum(1, keepdim=True).sqrt() + 1e-12)).softmax(2) * inside
    for _ in range(_ROUNDS):
        peaks = (_SHARPNESS / 2 * (agreed(targets) - 1)).exp()
        targets = peaks**2 / peaks.sum(2, keepdim=True)
    return targets
