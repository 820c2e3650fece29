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
from modeling_chili.sharpening import GRID, Layout, network, resized

LEAST_MASKS = 100  # with fewer, the default weights are the safer guess
_MOST_PHOTOS, _CROPS = 150, 2
_ROUNDS, _HIDDEN = 2, 16
_STEPS, _BATCH, _RATE, _DECAY = 600, 2048, 0.02, 0.3

View = tuple[Image.Image, dict[str, np.ndarray]]


@dataclass
class _Example:
    features: torch.Tensor
    rivalry: list[torch.Tensor]
    logits: torch.Tensor
    covered: torch.Tensor


def _views(sample: Sample) -> Iterator[View]:
    """The photo and some mirrored crops, in which things are larger."""
    image, chance = sample.open(), random.Random(sample.name)
    masks = {name: sample.mask(name, image.size) for name in sample.regions}
    yield image, masks
    for _ in range(_CROPS):
        share = chance.uniform(0.45, 0.8)
        width, height = (max(round(share * side), 1) for side in image.size)
        left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
        inside = {name: mask[top : top + height, left : left + width][:, ::-1] for name, mask in masks.items()}
        yield ImageOps.mirror(image.crop((left, top, left + width, top + height))), inside


def _fitted(cues: torch.Tensor, covered: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights of one `network`, from cues (masks, patches, n). A small object's patches count a little more."""
    weights = (1 + covered * ((0.2 / covered.mean(1, keepdim=True)) ** 0.25 - 1)).flatten()
    cues, covered, chance = cues.flatten(0, 1), covered.flatten(), torch.Generator().manual_seed(0)
    mean, spread = cues.mean(0), cues.std(0) + 1e-6
    inner = (torch.randn(len(mean) + 1, 1 + _HIDDEN, generator=chance) / (3 * len(mean)) ** 0.5).requires_grad_()
    outer = (torch.randn(_HIDDEN, generator=chance) / (3 * _HIDDEN) ** 0.5).requires_grad_()
    optimiser = torch.optim.AdamW([inner, outer], weight_decay=_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=_STEPS)
    with torch.enable_grad():
        for rows in torch.randint(len(cues), (_STEPS, _BATCH), generator=chance):
            optimiser.zero_grad()
            logits = network((cues[rows] - mean) / spread, inner, outer)
            binary_cross_entropy_with_logits(logits, covered[rows], weights[rows]).backward()
            optimiser.step()
            schedule.step()
    scaled = inner[:-1] / spread[:, None]
    return torch.cat([scaled, inner[-1:] - mean @ scaled]).detach(), outer.detach()


@torch.no_grad()
def fit_sharpening(scorer: Scorer, samples: list[Sample], images: PhotoPass, min_area: float) -> None:
    """For a model that has its refinement and its everyday words."""
    model, finder = scorer.model, scorer.model._finder()
    assert finder.everyday is not None
    preparation, examples = finder.guide().preparation(GRID), []
    samples = samples[:: -(-len(samples) // _MOST_PHOTOS)]
    for batch in images.batches(samples, lambda sample: list(_views(sample)), "Calibrating sharp maps"):
        for view, masks in (view for _, views in batch for view in views):
            if not (large := {name: mask for name, mask in masks.items() if mask.any() and mask.mean() >= min_area}):
                continue
            encoded, embeddings = finder.encoded(view), scorer.embed(list(large))
            layout = Layout(finder.features(preparation.pixels(view)[None])[0])
            logits = resized(finder.things(encoded, embeddings)[0][0].logit(1e-6), GRID)
            covered = adaptive_avg_pool2d(torch.stack([preparation.coverage(mask) for mask in large.values()]), GRID)
            rivalry = layout.rivalry(encoded, embeddings, finder.everyday)
            examples.append(_Example(layout.features, rivalry, logits, covered.flatten(1)))
    rounds = []
    for _ in range(_ROUNDS):
        cues = [torch.stack([*e.rivalry, *Layout(e.features).cues(e.logits)], -1).cpu() for e in examples]
        rounds.append(_fitted(torch.cat(cues), torch.cat([example.covered for example in examples])))
        for example, own in zip(examples, cues, strict=True):
            example.logits = network(own, *rounds[-1]).to(model.device)
    inner, outer = map(torch.stack, zip(*rounds, strict=True))
    model._keep(sharp_inner=inner, sharp_outer=outer)
