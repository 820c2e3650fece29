"""Opening a CHILI model that is ready to judge: a bare backbone is calibrated on first use."""

from conceptlens.encoding import PhotoPass
from conceptlens.localization.calibration.built_in import add_built_in_words
from conceptlens.localization.calibration.calibrating import ALPHA, MIN_AREA, fit_calibration, settings_of
from conceptlens.localization.calibration.collages import collages
from conceptlens.localization.calibration.kept import Kept, cached, shipped_for
from conceptlens.messages import logger
from conceptlens.models.resolving import Dtype, ModelLike, Models, is_converted
from modeling_chili import ChiliModel
from modeling_common.backbone import Backbone


def _on_collages(model: ChiliModel) -> Kept:
    logger.info("Calibrating '%s' on collages of sample photos. This is done once.", model.config.backbone_name)
    fit_calibration(model, collages(), PhotoPass(strict=True), ALPHA, MIN_AREA, real=False)
    return settings_of(model), {}


def _calibrated(model: ChiliModel) -> ChiliModel:
    """A new model, with what ships for exactly its backbone and image preparation, or else a calibration of its own."""
    shipped = (each for each in shipped_for(model) if each[0]["calibration"]["resize"] == model.config.resize)
    settings, tensors = next(shipped, None) or cached("collages", model, lambda: _on_collages(model))
    model.localizer.set_head_weights(settings["head_weights"], settings["calibration"])
    model.config.refinement = settings["refinement"]
    model.localizer.set_parts(tensors)
    add_built_in_words(model)
    if is_converted(model.backbone):
        model.config.bundled_fingerprint = model.config.backbone_fingerprint
    return model


def on_backbone(backbone: Backbone) -> ChiliModel:
    """A model that knows nothing that a user taught or calibrated."""
    return _calibrated(ChiliModel.from_backbone(backbone))


def chili_of(models: Models) -> ChiliModel:
    """`Models.chili`, ready to judge. A stored model keeps all that it has, and gains only the built-in words."""
    model = models.chili(_calibrated)
    if model.localizer.word_space is None:
        model = ChiliModel.from_model(model)  # one that was given loaded stays as it is
        add_built_in_words(model)
    return model


def load_chili(model: ModelLike | None = None, *, device: str | None = None, dtype: Dtype = None) -> ChiliModel:
    """Open a CHILI model, or make one on a backbone.

    A backbone for which no calibration ships gets one on first use, which takes some minutes and is cached.

    Args:
        model: A CHILI model; a CLIP, SigLIP or OpenCLIP backbone; or what `fit` wrote, whose backbone then serves.
            Give a folder, a Hub id or a loaded model. The default is SigLIP 2 B/16.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: "fast", which is the default, "float32", "float16" or "bfloat16". A loaded model keeps its
            precision unless you name another, and is then copied.

    >>> conceptlens.load_chili().save_pretrained("chili")
    """
    return chili_of(Models(model, device=device, dtype=dtype))
