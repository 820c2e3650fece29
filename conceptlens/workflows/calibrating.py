"""`calibrate`: a CHILI model for a backbone, from the user's masks or our own."""

import json
import math
from pathlib import Path

from conceptlens.data import DataLike, read_data
from conceptlens.encoding import PhotoPass
from conceptlens.localization.calibration.calibrating import ALPHA, MIN_AREA, fit_calibration, settings_of
from conceptlens.localization.calibration.collages import collages
from conceptlens.localization.teaching.lessons import refuse_to_forget
from conceptlens.messages import InputError, logger
from conceptlens.models.resolving import Dtype, ModelLike, Models, is_converted
from conceptlens.storage.workspace import refuse_to_replace
from modeling_chili import ChiliModel
from modeling_common.staging import staged


def calibrate(
    data: DataLike | None = None,
    out: str | Path | None = None,
    *,
    backbone: ModelLike | None = None,
    alpha: float = ALPHA,
    split: str | None = None,
    min_area: float = MIN_AREA,
    template: str | None = None,
    resize: str | None = None,
    self_contained: bool = False,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> ChiliModel:
    """Fit a CHILI model that serves every method to a backbone.

    Args:
        data: Photos with masks or boxes. The default is collages of sample photos.
        out: The folder to save the model in.
        backbone: Anything that `load_chili` takes.
        alpha: α in a head's weight, the mean of 1 - exp(-α IoU).
        split: The split to use, or "all". The default is train, where there is one.
        min_area: The least share of its image that a region covers.
        template: The prompt, with {} for the concept.
        resize: "squash" keeps the whole photo, and "crop" its centre.
        self_contained: Save the backbone and the sharp maps' DINOv2 too.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.calibrate("coco", "chili", backbone="openai/clip-vit-base-patch16")
    """
    if not (math.isfinite(alpha) and alpha > 0):
        raise InputError(f"alpha must be a positive number, not {alpha}.")
    images = PhotoPass(batch_size, strict)
    real = data is not None
    data = collages() if data is None else read_data(data)
    if out is not None:
        ChiliModel.check_destination(out, self_contained)
        refuse_to_forget(out, kept=())
        refuse_to_replace(Path(out), ["head_weights.json"], data.sources())
    data = data.split(split or ("train" if "train" in data.splits else None)).where(lambda sample: sample.regions)
    if not data:
        raise InputError(
            f"'{data.name}' has no masks or boxes to calibrate on. Give COCO instance annotations, or leave out DATA "
            "to calibrate without any."
        )
    base = Models(backbone, device=device, dtype=dtype).chili()
    template, resize = template or base.config.prompt_template, resize or base.config.resize
    model = ChiliModel.from_backbone(base.backbone, prompt_template=template, resize=resize)
    fit_calibration(model, data, images, alpha, min_area, real)
    if out is not None:
        model.save_pretrained(out, self_contained=self_contained or is_converted(model.backbone))
        with staged(out, "head-weights") as folder:
            document = json.dumps(settings_of(model), indent=1)
            (folder / "head_weights.json").write_text(document + "\n", encoding="utf-8")
    logger.info("%s %d images were skipped.", model.config.calibration_note, len(images.skipped))
    return model
