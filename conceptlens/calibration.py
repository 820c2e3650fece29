"""CHILI's head weights: w = mean of 1 - exp(-α IoU) between each head's thresholded map and true masks."""

import json
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from conceptlens.concepts import encode_concepts
from conceptlens.data import Data, read_data
from conceptlens.data.batches import ImageStream
from conceptlens.loading import load_chili
from conceptlens.output import staged
from modeling_chili import ChiliModel
from modeling_chili.median import median_filter

logger = logging.getLogger(__name__)


@torch.no_grad()
def head_ious(model: ChiliModel, data: Data, images: ImageStream, min_area: float) -> Iterator[torch.Tensor]:
    """For each image, the IoU of every head's mask with every large enough region: (layers * heads, regions)."""
    names = sorted({name for sample in data for name in sample.regions})
    column = {name: index for index, name in enumerate(names)}
    directions = encode_concepts(model, names).directions
    preparation, grid = model.config.preparation, model.backbone.grid
    for batch in images.batches(data, preparation, "Calibrating"):
        trace = model.backbone.trace(batch.pixels)
        for sample, size, messages in zip(batch.samples, batch.sizes, trace.messages, strict=True):
            covered = {name: preparation.coverage(sample.mask(name, size)) for name in sample.regions}
            if not (covered := {n: mask for n, mask in covered.items() if mask.any() and mask.mean() >= min_area}):
                continue
            # Each patch's covered share gives the IoU at full resolution without enlarging the maps.
            truth = torch.nn.functional.adaptive_avg_pool2d(torch.stack(list(covered.values())), grid)
            truth = truth.permute(1, 2, 0).to(model.device)
            maps = messages @ directions[..., [column[name] for name in covered]]
            filtered = median_filter(maps.unflatten(1, (grid, grid)))
            guess = filtered > filtered.mean((1, 2), keepdim=True)
            overlap = (guess * truth).sum((1, 2))
            yield (overlap / (guess.sum((1, 2)) + truth.sum((0, 1)) - overlap)).cpu()


def calibrate(
    data: Any,
    out: str | Path | None = None,
    *,
    backbone: str | Path | ChiliModel | None = None,
    alpha: float = 10.0,
    split: str | None = None,
    min_area: float = 0.02,
    template: str | None = None,
    resize: str | None = None,
    self_contained: bool = False,
    strict: bool = False,
    device: str | None = None,
    dtype: Any = None,
    batch_size: int = 8,
) -> ChiliModel:
    """Fit head weights on masks or boxes in one pass, and save the model in `out` if that is given.

    Only the train split is used where DATA has one. Regions below `min_area` of their image are left out.
    """
    if not (math.isfinite(alpha) and alpha > 0):
        raise ValueError(f"alpha must be a positive number, not {alpha}.")
    if out is not None:
        ChiliModel.check_destination(out)
    images = ImageStream(batch_size, strict)
    data = read_data(data)
    data = data.split(split or ("train" if "train" in data.splits else None)).where(lambda sample: sample.regions)
    if not data:
        raise ValueError(f"'{data.name}' has no masks or boxes to calibrate on. Give COCO instance annotations.")
    base = load_chili(backbone, device=device, dtype=dtype)
    template, resize = template or base.config.prompt_template, resize or base.config.resize
    model = ChiliModel.from_backbone(base.backbone, prompt_template=template, resize=resize)

    total, pairs, photos = torch.zeros(model.head_weights.numel(), dtype=torch.float64), 0, 0
    for ious in head_ious(model, data, images, min_area):
        total += (1 - torch.exp(-alpha * ious)).sum(1)
        pairs, photos = pairs + ious.shape[1], photos + 1
    images.require_some(data)
    if not pairs:
        raise ValueError(f"No region in '{data.name}' covers {min_area:.0%} of its image. Lower --min-area.")
    record = {
        "data": data.name,
        "images": photos,
        "pairs": pairs,
        "alpha": alpha,
        "min_area": min_area,
        "prompt_template": template,
        "resize": resize,
        "backbone_fingerprint": model.config.backbone_fingerprint,
    }
    model.set_head_weights((total / pairs).view_as(model.head_weights), record)
    if out is not None:
        with staged(out, last="config.json") as folder:
            model.save_pretrained(folder, self_contained=self_contained)
            document = {"calibration": record, "head_weights": model.head_weights.tolist()}
            (folder / "head_weights.json").write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
    logger.info("%s %d images were skipped.", model.calibration_note, len(images.skipped))
    return model
