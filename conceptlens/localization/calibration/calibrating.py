"""One pass over masks, the user's or our own, that fits everything a CHILI model holds."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from conceptlens.chili.head_weights import head_credit, head_ious
from conceptlens.data import Data, Sample
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.localization.calibration.built_in import add_built_in_words
from conceptlens.localization.calibration.refining import Examples
from conceptlens.localization.calibration.sharpening import LEAST_MASKS, fit_sharpening
from conceptlens.messages import InputError, ResourceError, logger
from conceptlens.storage.keys import digest
from modeling_chili import ChiliModel
from modeling_common.lexicon import NEUTRAL_CONCEPTS
from modeling_localizer.background_vocabulary import BLANK_PROMPT, STUFF, THINGS

ALPHA, MIN_AREA = 10.0, 0.02
_KEPT_PHOTOS = 2000  # ample for a dozen numbers, and it bounds the memory


def _read(model: ChiliModel, min_area: float, sample: Sample) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """A photo's pixels, and the covered share of each patch for every large enough region."""
    image, preparation = sample.open(), model.config.preparation
    covered = {name: preparation.coverage(sample.mask(name, image.size)) for name in sample.regions}
    return preparation.pixels(image), {
        name: torch.nn.functional.adaptive_avg_pool2d(mask[None], model.backbone.grid)[0]
        for name, mask in covered.items()
        if mask.any() and mask.mean() >= min_area
    }


def settings_of(model: ChiliModel) -> dict[str, Any]:
    """What a calibration found, but for the weights of the localizer's parts."""
    return {
        "calibration": model.config.calibration,
        "head_weights": model.localizer.head_weights.tolist(),
        "refinement": model.config.refinement,
        "built_in_words": digest(model.config.built_in_words),
    }


@torch.no_grad()
def fit_calibration(
    model: ChiliModel, data: Data, images: PhotoPass, alpha: float, min_area: float, real: bool
) -> None:
    """Enough masks in `real` photos also fit the background vocabulary, and with it sharp maps and more cues."""
    names = sorted({name for sample in data for name in sample.regions})
    column = {name: index for index, name in enumerate(names)}
    scorer = Scorer(model)
    model.config.refinement = {"neutral": [round(x, 7) for x in scorer.embed(NEUTRAL_CONCEPTS).mean(0).tolist()]}
    add_built_in_words(model)
    concepts = scorer.concepts(names)
    localizer, examples = model.localizer, Examples()
    ample = real and sum(len(sample.regions) for sample in data) >= LEAST_MASKS
    if ample:
        [blank] = scorer.encoder.texts([BLANK_PROMPT])
        words = {"background.stuff": scorer.embed(STUFF), "background.things": scorer.embed(THINGS)}
        localizer.set_parts({**words, "background.blank": blank})
    total, pairs, photos = torch.zeros(localizer.head_weights.numel(), dtype=torch.float64), 0, 0
    stride = math.ceil(len(data) / _KEPT_PHOTOS)
    for batch in images.batches(data, partial(_read, model, min_area), "Calibrating"):
        encoded = model.encode_images(torch.stack([pixels for _, (pixels, _) in batch]))
        where, evidence, whether = localizer.cues(encoded, concepts)
        for row, (sample, (_, regions)) in enumerate(batch):
            if not regions:
                continue
            columns, truth = [column[name] for name in regions], torch.stack(list(regions.values()))
            ious = head_ious(encoded.trace.messages[row], concepts.directions[..., columns], truth.to(model.device))
            total += head_credit(ious.cpu(), alpha).sum(1)
            if photos % stride == 0:
                examples.where.append({name: cue[row, columns].cpu() for name, cue in where.items()})
                examples.covered.append(truth.flatten(1))
                if sample.concepts is not None:
                    there = {*sample.concepts, *sample.regions}
                    examples.evidence.append({name: cue[row].cpu() for name, cue in evidence.items()})
                    if real:  # collages hold no look-alikes, and no scene that suggests a thing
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
    localizer.set_head_weights((total / pairs).view_as(localizer.head_weights), record)
    model.config.refinement = asdict(examples.fit(model.config.fitted))
    if ample and pairs >= LEAST_MASKS:
        try:
            fit_sharpening(scorer, data.samples, images, min_area)
        except ResourceError as error:
            logger.warning("Sharp maps keep their default weights. %s", error)
