"""From the things that a photo holds to whether a concept does, with its attributes and negations."""

from collections.abc import Mapping

import torch
from torch.nn.functional import normalize

from modeling_common.lexicon import ATTRIBUTE_FAMILIES, BASIC_COLOURS
from modeling_localizer.compressed_features import CompressedFeatures
from modeling_localizer.concept_parser import ParsedConcepts, attribute_text
from modeling_localizer.image_features import ImageFeatures

PRESENT_FROM, UNSURE_FROM = 0.5, 0.2
# Chosen between the fits to the colours that COCO train's captions give things and that CUB train's labels give parts.
_MARGIN_WEIGHT, _PIXEL_WEIGHT, _BIAS = 1.2, 0.4, 2.0
_LEAST_SHARE = 0.005

Features = ImageFeatures | CompressedFeatures
ByThing = Mapping[str, torch.Tensor]


def verdict(probability: float) -> str:
    return "present" if probability >= PRESENT_FROM else "unsure" if probability >= UNSURE_FROM else "absent"


def _attributes_fit(features: Features, concepts: ParsedConcepts, places: ByThing) -> torch.Tensor:
    """(images, noun phrases): the probability that all of a phrase's attributes fit where its thing is."""
    phrases = concepts.phrases
    fits = features.regions.new_ones(len(features.regions), len(phrases))
    if not places:
        return fits
    columns = {thing: column for column, thing in enumerate(places)}
    focus = normalize(torch.stack(list(places.values()), 1), torch.inf, -1) ** 3
    weights = normalize(focus, 1, -1)
    region_features = features.pooled(weights)
    for family in ATTRIBUTE_FAMILIES:
        pairs = [(at, word) for at, phrase in enumerate(phrases) for word in phrase.attributes if word in family]
        if not pairs:
            continue
        things = [columns[phrases[at].thing] for at, _ in pairs]
        words = [family.index(word) for _, word in pairs]
        scores = 100 * region_features @ concepts.stacked(list(map(attribute_text, family))).T
        # The other colour of a black and white dog does not compete.
        allies = [[other != word and other in phrases[at].attributes for other in family] for at, word in pairs]
        competing = scores[:, things].masked_fill(torch.tensor(allies, device=fits.device), -torch.inf)
        logits = _MARGIN_WEIGHT * (scores[:, things, words] - competing.logsumexp(-1)) + _BIAS
        if family is BASIC_COLOURS:
            # The backbone knows what colour things usually have, and would see that in a grey photo too.
            shares = (weights @ features.colours)[:, things, words] / _LEAST_SHARE
            probabilities = shares.clamp(max=1) * (logits + _PIXEL_WEIGHT * shares.log1p()).sigmoid()
        else:
            probabilities = logits.sigmoid()
        owners = torch.tensor([at for at, _ in pairs], device=fits.device)
        fits = fits.scatter_reduce(1, owners.expand_as(logits), probabilities, "prod")
    return fits


def composed_presence(features: Features, concepts: ParsedConcepts, things: ByThing, places: ByThing) -> torch.Tensor:
    """(images, concepts), from each thing's probability (images,) and each described one's place (images, patches)."""
    found = torch.stack([things[phrase.thing] for phrase in concepts.phrases], 1)
    holding = found * _attributes_fit(features, concepts, places)
    owners = [at for at, parse in enumerate(concepts.parses) for _ in parse.phrases]
    negated = [at >= len(parse.affirmed) for parse in concepts.parses for at in range(len(parse.phrases))]
    terms = torch.where(torch.tensor(negated, device=holding.device), 1 - holding, holding)
    product = holding.new_ones(len(holding), len(concepts.parses))
    return product.scatter_reduce(1, torch.tensor(owners, device=holding.device).expand_as(holding), terms, "prod")
