"""From the things that a photo holds to whether a concept does, with its descriptions and denials."""

from collections.abc import Callable, Mapping
from functools import partial
from math import isqrt
from typing import NamedTuple

import torch
from torch.nn.functional import normalize

from modeling_chili.colours import COLOURS, colour_shares
from modeling_chili.refinement import EncodedImages
from modeling_chili.wording import FAMILIES, Claim, Wording, described

PRESENT_FROM, UNSURE_FROM = 0.5, 0.2
# Chosen between the fits to the colours that COCO train's captions give things and that CUB train's labels give parts.
_MARGIN, _PIXELS, _BIAS = 1.2, 0.4, 2.0
_LEAST_SHARE = 0.005


def verdict(probability: float) -> str:
    return "present" if probability >= PRESENT_FROM else "unsure" if probability >= UNSURE_FROM else "absent"


class Looks(NamedTuple):
    """What descriptions are checked against: the (images, places, dim) `regions`, and their `colour_shares`."""

    regions: torch.Tensor
    colours: Callable[[], torch.Tensor] | None

    @classmethod
    def of(cls, images: EncodedImages) -> "Looks":
        grid = isqrt(images.regions.shape[1])
        return cls(images.regions, None if images.rgb is None else partial(colour_shares, images.rgb, grid))


def _fits(images: Looks, wording: Wording, claims: list[Claim], maps: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """(images, claims): the probability that all of a claim's descriptions fit where its thing is."""
    things = {thing: at for at, thing in enumerate(dict.fromkeys(c.thing for c in claims if c.descriptions))}
    fits = images.regions.new_ones(len(images.regions), len(claims))
    if not things:
        return fits
    places = normalize(normalize(torch.stack([maps[thing] for thing in things], 1), torch.inf, -1) ** 3, 1, -1)
    looks = normalize(places @ images.regions, dim=-1)
    for family in FAMILIES:
        pairs = [(at, word) for at, claim in enumerate(claims) for word in claim.descriptions if word in family]
        if not pairs:
            continue
        where, words = [things[claims[at].thing] for at, _ in pairs], [family.index(word) for _, word in pairs]
        scores = 100 * looks @ wording.stacked(list(map(described, family))).T
        # The other colour of a black and white dog is no rival.
        allies = [[other != word and other in claims[at].descriptions for other in family] for at, word in pairs]
        rivals = scores[:, where].masked_fill(torch.tensor(allies, device=fits.device), -torch.inf)
        odds, seen = _MARGIN * (scores[:, where, words] - rivals.logsumexp(-1)) + _BIAS, fits.new_ones(1)
        if family is COLOURS and images.colours:
            # The backbone knows what colour things usually have, and would see that in a grey photo too.
            shares = (places @ images.colours().to(fits.device))[:, where, words] / _LEAST_SHARE
            odds, seen = odds + _PIXELS * shares.log1p(), shares.clamp(max=1)
        owners = torch.tensor([at for at, _ in pairs], device=fits.device).expand_as(odds)
        fits = fits.scatter_reduce(1, owners, seen * odds.sigmoid(), "prod")
    return fits


def concept_chances(
    images: Looks, wording: Wording, chances: Mapping[str, torch.Tensor], maps: Mapping[str, torch.Tensor]
) -> torch.Tensor:
    """(images, concepts), from each thing's probability (images,) and map (images, patches)."""
    claims = [claim for reading in wording.readings for claim in reading.claims]
    held = torch.stack([chances[claim.thing] for claim in claims], 1) * _fits(images, wording, claims, maps)
    roles = [(at, n >= len(each.shown)) for at, each in enumerate(wording.readings) for n in range(len(each.claims))]
    owners, denied = torch.tensor(roles, device=held.device).T
    terms = torch.where(denied.bool(), 1 - held, held)
    return held.new_ones(len(held), len(wording.readings)).scatter_reduce(1, owners.expand_as(held), terms, "prod")
