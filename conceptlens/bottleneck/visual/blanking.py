"""Whether a pattern rests on the place that it shows: blanking that must lower it far more than blanking another."""

from collections.abc import Sequence
from itertools import product

import torch
from torch.nn.functional import interpolate, max_pool2d

from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from modeling_common.patch_grids import as_squares
from modeling_localizer.map_methods import HEAT_SHARE
from modeling_localizer.patch_patterns import PatchPatterns, best_match, match_heat

TRIED_PHOTOS = 3
_LEAST_FALL, _FAR_MORE = 0.3, 2.5  # as a share of the gap between the class and the rest; times the other's fall
_APART = 0.15  # another pattern's region is elsewhere if it covers less than this of one's own


def _elsewhere(masks: torch.Tensor) -> torch.Tensor:
    """The largest of the masks, moved to where it meets all of them least, and without them."""
    largest, taken = masks[masks.sum((1, 2)).argmax()], masks.any(0)
    steps = range(0, len(largest), 2)
    moved = torch.stack([largest.roll(shift, (0, 1)) for shift in product(steps, steps)]) & ~taken
    return moved[moved.sum((1, 2)).argmax()]


def _falls(scorer: Scorer, patterns: PatchPatterns, columns: list[int], sample: Sample) -> torch.Tensor:
    """(2, columns): what each pattern's score loses when its own region is blanked, and when another one is."""
    localizer, preparation, features = scorer.localizer, scorer.encoder.preparation, scorer.with_dense([sample])
    before = patterns.matches(patterns.embed(features, localizer.dense_features(features)))[0, columns].cpu()
    regions = as_squares(match_heat(before, patterns.thresholds[columns].cpu())) > HEAT_SHARE
    masks = max_pool2d(regions.float(), 3, 1, 1) > 0  # one patch wider, since a patch's features know its neighbours
    rgb = features.rgb.cpu()
    blanked = interpolate(torch.cat([masks, _elsewhere(masks)[None]])[:, None].float(), rgb.shape[-1]) > 0
    mean, std = torch.tensor([preparation.mean, preparation.std])[..., None, None]
    edited = localizer.encode_images((torch.where(blanked, rgb.mean((2, 3), keepdim=True), rgb) - mean) / std)
    after = best_match(patterns.matches(patterns.embed(edited, localizer.dense_features(edited))))[:, columns].cpu()
    falls, areas = best_match(before) - after, masks.flatten(1).float()  # falls: (blanked regions, patterns)
    # The class's other regions are the hardest test: a patch of water beside a bird knows of the bird.
    apart = areas @ areas.T < _APART * areas.sum(1)
    return torch.stack([falls.diagonal(), torch.cat([falls[:-1] * apart, falls[-1:]]).amax(0)])


def rest_on_their_place(
    scorer: Scorer, patterns: PatchPatterns, columns: list[int], gaps: torch.Tensor, photos: Sequence[Sample]
) -> list[int]:
    """Those of one class's patterns that pass. One that fails in a photo is tried in the next, on the mean of all."""
    totals, doubted = torch.zeros(2, len(gaps)), columns
    for tried, sample in enumerate(photos[:TRIED_PHOTOS], 1):
        totals[:, columns] += _falls(scorer, patterns, columns, sample)
        own, other = totals / gaps / tried
        doubted = [at for at in doubted if own[at] < max(_LEAST_FALL, _FAR_MORE * other[at])]
        if not doubted:
            break
    return [column for column in columns if column not in doubted]
