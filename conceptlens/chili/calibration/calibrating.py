"""One pass over masks, the user's or our own, that fits everything a CHILI model holds.

A head's weight is the mean of 1 - exp(-α IoU) between its thresholded map and the true masks.
"""

import math
from dataclasses import asdict
from functools import partial

import torch

from conceptlens.chili.calibration.refining import Examples
from conceptlens.chili.calibration.sharpening import LEAST_MASKS, fit_sharpening
from conceptlens.data import Data, Sample
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.messages import InputError, ResourceError, logger
from modeling_chili import ChiliModel
from modeling_chili.everyday import BLANK_PROMPT, STUFF, THINGS
from modeling_chili.median import median_filter
from modeling_chili.refinement import NEUTRAL_CONCEPTS

_KEPT_PHOTOS = 2000  # ample for a dozen numbers, and it bounds the memory


def head_ious(messages: torch.Tensor, directions: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The IoU of every head's mask with every region of one image: (layers * heads, regions).

    `truth` holds each patch's covered share, (regions, rows, columns), which gives the IoU at full resolution.
    """
    truth = truth.permute(1, 2, 0)
    filtered = median_filter((messages @ directions).unflatten(1, truth.shape[:2]))
    guess = filtered > filtered.mean((1, 2), keepdim=True)
    overlap = (guess * truth).sum((1, 2))
    return overlap / (guess.sum((1, 2)) + truth.sum((0, 1)) - overlap)


def _read(model: ChiliModel, min_area: float, sample: Sample) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """A photo's pixels, and the covered share of each patch for every large enough region."""
    image, preparation = sample.open(), model.config.preparation
    covered = {name: preparation.coverage(sample.mask(name, image.size)) for name in sample.regions}
    return preparation.pixels(image), {
        name: torch.nn.functional.adaptive_avg_pool2d(mask[None], model.backbone.grid)[0]
        for name, mask in covered.items()
        if mask.any() and mask.mean() >= min_area
    }


@torch.no_grad()
def fit_calibration(
    model: ChiliModel, data: Data, images: PhotoPass, alpha: float, min_area: float, real: bool
) -> None:
    """Enough masks in `real` photos also fit what rests on the everyday words: sharp maps, and more of presence."""
    names = sorted({name for sample in data for name in sample.regions})
    column = {name: index for index, name in enumerate(names)}
    scorer = Scorer(model)
    model.config.refinement = {"neutral": [round(x, 7) for x in scorer.embed(NEUTRAL_CONCEPTS).mean(0).tolist()]}
    concepts = scorer.concepts(names)
    if ample := real and sum(len(sample.regions) for sample in data) >= LEAST_MASKS:
        model._keep(
            stuff=scorer.embed(STUFF), things=scorer.embed(THINGS), blank=scorer.encoder.texts([BLANK_PROMPT])[0]
        )
    finder, examples = model._finder(), Examples()
    total, pairs, photos = torch.zeros(model.head_weights.numel(), dtype=torch.float64), 0, 0
    stride = math.ceil(len(data) / _KEPT_PHOTOS)
    for batch in images.batches(data, partial(_read, model, min_area), "Calibrating"):
        encoded = model.encode_images(torch.stack([pixels for _, (pixels, _) in batch]))
        where, whether = finder.cues(encoded, concepts.embeddings)
        for row, (sample, (_, regions)) in enumerate(batch):
            if not regions:
                continue
            columns, truth = [column[name] for name in regions], torch.stack(list(regions.values()))
            ious = head_ious(encoded.trace.messages[row], concepts.directions[..., columns], truth.to(model.device))
            total += (1 - torch.exp(-alpha * ious.cpu())).sum(1)
            if photos % stride == 0:
                examples.where.append({name: cue[row, columns].cpu() for name, cue in where.items()})
                examples.covered.append(truth.flatten(1))
                if sample.concepts is not None:
                    there = {*sample.concepts, *sample.regions}
                    examples.whether.append({name: cue[row].cpu() for name, cue in whether.items()})
                    examples.present.append(torch.tensor([float(name in there) for name in names]))
            pairs, photos = pairs + len(regions), photos + 1
    if not pairs:
        raise InputError(f"No region in '{data.name}' covers {min_area:.0%} of its image. Lower --min-area.")
    record = {
        "data": data.name,
        "images": photos,
        "pairs": pairs,
        "alpha": alpha,
        "min_area": min_area,
        "prevalence": examples.prevalence(),
        "prompt_template": model.config.prompt_template,
        "resize": model.config.resize,
        "backbone_fingerprint": model.config.backbone_fingerprint,
    }
    model.set_head_weights((total / pairs).view_as(model.head_weights), record)
    model.config.refinement = asdict(examples.fit(model.refinement))
    if ample and pairs >= LEAST_MASKS:
        try:
            model._loaded_guide()
        except ResourceError as error:
            logger.warning("Sharp maps keep their default weights. %s", error)
        else:
            fit_sharpening(scorer, data.samples, images, min_area)
