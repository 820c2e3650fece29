"""Fitting the small networks of the sharp maps."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn.functional import adaptive_avg_pool2d, binary_cross_entropy_with_logits

from conceptlens.data import Sample
from conceptlens.encoding import PhotoPass, Scorer
from modeling_common.patch_grids import resized
from modeling_localizer.sharp_maps import GRID
from modeling_localizer.sharpening import PatchAffinity, network

LEAST_MASKS = 100  # with fewer, the default weights are the safer guess
_MOST_PHOTOS, _CROPS = 150, 2
_ROUNDS, _HIDDEN = 2, 16
_STEPS, _BATCH, _RATE, _DECAY = 600, 2048, 0.02, 0.3

View = tuple[Image.Image, dict[str, np.ndarray]]


@dataclass
class _Example:
    """One view: the patch encoder's features, and for each mask its cues, its map so far and the truth."""

    features: torch.Tensor
    competition: list[torch.Tensor]
    logits: torch.Tensor
    covered: torch.Tensor


def _views(sample: Sample) -> Iterator[View]:
    """The photo and some mirrored crops, in which things are larger."""
    image, rng = sample.open(), random.Random(sample.name)
    masks = {name: sample.mask(name, image.size) for name in sample.regions}
    yield image, masks
    for _ in range(_CROPS):
        share = rng.uniform(0.45, 0.8)
        width, height = (max(round(share * side), 1) for side in image.size)
        left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
        inside = {name: mask[top : top + height, left : left + width][:, ::-1] for name, mask in masks.items()}
        yield ImageOps.mirror(image.crop((left, top, left + width, top + height))), inside


def _fitted(cues: torch.Tensor, covered: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights of one `network`, from cues (masks, patches, n). A small object's patches count a little more."""
    weights = (1 + covered * ((0.2 / covered.mean(1, keepdim=True)) ** 0.25 - 1)).flatten()
    cues, covered, rng = cues.flatten(0, 1), covered.flatten(), torch.Generator().manual_seed(0)
    mean, spread = cues.mean(0), cues.std(0) + 1e-6
    inner = (torch.randn(len(mean) + 1, 1 + _HIDDEN, generator=rng) / (3 * len(mean)) ** 0.5).requires_grad_()
    outer = (torch.randn(_HIDDEN, generator=rng) / (3 * _HIDDEN) ** 0.5).requires_grad_()
    optimiser = torch.optim.AdamW([inner, outer], weight_decay=_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=_STEPS)
    with torch.enable_grad():
        for rows in torch.randint(len(cues), (_STEPS, _BATCH), generator=rng):
            optimiser.zero_grad()
            logits = network((cues[rows] - mean) / spread, inner, outer)
            binary_cross_entropy_with_logits(logits, covered[rows], weights[rows]).backward()
            optimiser.step()
            schedule.step()
    scaled = inner[:-1] / spread[:, None]
    return torch.cat([scaled, inner[-1:] - mean @ scaled]).detach(), outer.detach()


@torch.no_grad()
def fit_sharpening(scorer: Scorer, samples: list[Sample], images: PhotoPass, min_area: float) -> None:
    """For a model that has its refinement and its background vocabulary."""
    localizer, background = scorer.localizer, scorer.localizer.background
    assert background is not None
    preparation, examples = localizer.patch_encoder.preparation(GRID), []
    samples = samples[:: -(-len(samples) // _MOST_PHOTOS)]
    for batch in images.batches(samples, lambda sample: list(_views(sample)), "Calibrating sharp maps"):
        for view, masks in (view for _, views in batch for view in views):
            large = {name: mask for name, mask in masks.items() if mask.any() and mask.mean() >= min_area}
            if not large:
                continue
            features, texts = localizer.encode_view(view), scorer.embed(list(large))
            affinity = PatchAffinity(localizer.encode_patches(preparation.pixels(view)[None], GRID)[0])
            logits = resized(localizer.text_maps(features, texts)[0].logit(1e-6), GRID)
            covered = adaptive_avg_pool2d(torch.stack([preparation.coverage(mask) for mask in large.values()]), GRID)
            competition = affinity.competition(features, texts, background, localizer.neutral)
            examples.append(_Example(affinity.features, competition, logits, covered.flatten(1)))
    rounds = []
    for _ in range(_ROUNDS):
        cues = [torch.stack([*e.competition, *PatchAffinity(e.features).cues(e.logits)], -1).cpu() for e in examples]
        rounds.append(_fitted(torch.cat(cues), torch.cat([example.covered for example in examples])))
        for example, own in zip(examples, cues, strict=True):
            example.logits = network(own, *rounds[-1]).to(scorer.model.device)
    inner, outer = map(torch.stack, zip(*rounds, strict=True))
    localizer.set_parts({"sharpener.inner": inner, "sharpener.outer": outer})
