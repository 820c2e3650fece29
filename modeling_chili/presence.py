"""From the things that a photo holds to whether a concept does, with its descriptions and denials."""

from collections.abc import Mapping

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


def _log_odds(rivals: torch.Tensor, family: tuple[str, ...], word: str, claim: Claim) -> torch.Tensor:
    """Of one word against its rivals' scores. The other colour of a black and white dog is no rival."""
    others = [index for index, other in enumerate(family) if other == word or other not in claim.descriptions]
    return _MARGIN * (rivals[:, family.index(word)] - rivals[:, others].logsumexp(1)) + _BIAS


def concept_chances(
    images: EncodedImages, wording: Wording, chances: Mapping[str, torch.Tensor], maps: Mapping[str, torch.Tensor]
) -> torch.Tensor:
    """(images, concepts), from each thing's probability (images,) and map (images, patches)."""
    claims = {claim for reading in wording.readings for claim in reading.claims}
    used = {word for claim in claims for word in claim.descriptions}
    scores = {f: wording.stacked(list(map(described, f))) for f in FAMILIES if used.intersection(f)}
    grid = round(images.regions.shape[1] ** 0.5)
    seen = images.rgb if COLOURS in scores else None
    colours = None if seen is None else colour_shares(seen, grid).to(images.regions.device)

    def holds(claim: Claim) -> torch.Tensor:
        chance = chances[claim.thing]
        if claim.descriptions:
            place = normalize(normalize(maps[claim.thing], torch.inf) ** 3, 1)[:, None]
            looks = normalize((place @ images.regions)[:, 0], dim=-1)
        for word in claim.descriptions:
            family = next(family for family in scores if word in family)
            odds = _log_odds(100 * looks @ scores[family].T, family, word, claim)
            if colours is not None and word in COLOURS:
                # The backbone knows what colour things usually have, and would see that in a grey photo too.
                share = (place @ colours)[:, 0, COLOURS.index(word)]
                odds = odds + _PIXELS * (share / _LEAST_SHARE + 1).log()
                chance = chance * (share / _LEAST_SHARE).clamp(max=1)
            chance = chance * odds.sigmoid()
        return chance

    held = {claim: holds(claim) for claim in claims}
    terms = ([*(held[claim] for claim in r.shown), *(1 - held[claim] for claim in r.denied)] for r in wording.readings)
    return torch.stack([each[0] if len(each) == 1 else torch.stack(each).prod(0) for each in terms], 1)
