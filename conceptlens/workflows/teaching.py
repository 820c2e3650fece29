"""`teach`: a CHILI model that knows the user's concepts from a few marked photos, or from many unmarked ones."""

from pathlib import Path

from conceptlens.celf.lists import Concepts, read_concepts
from conceptlens.data import DataLike, read_data
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.localization.loading import load_chili
from conceptlens.localization.teaching.support_set import read_support_set
from conceptlens.localization.teaching.teaching import refuse_to_forget, teach_from
from conceptlens.messages import logger
from conceptlens.models.resolving import Dtype, ModelLike
from modeling_chili import ChiliModel
from modeling_common.configuration_base import saved_config


def teach(
    data: DataLike,
    out: str | Path | None = None,
    *,
    concepts: Concepts | None = None,
    model: ModelLike | None = None,
    split: str | None = None,
    template: str | None = None,
    self_contained: bool = False,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> ChiliModel:
    """Teach a model where some concepts are. Its maps and its verdicts then use what was taught.

    The result's `config.results` says how each concept did on marks that were held out.

    Args:
        data: A table of `image`, `concept`, `x` and `y` in pixels; photos with boxes or masks; or unmarked photos
            of one kind.
        out: The folder to save the model in.
        concepts: The marked concepts to teach, by default all. For unmarked photos, their parts.
        model: Anything that `load_chili` takes. It is left as it is, and what it was taught before is kept.
            The default is the model in `out`, if there is one.
        split: The split to use, or "all". The default is train, where there is one.
        template: For unmarked photos, the prompt of the first guesses, as in "a photo of a bird's {}.".
        self_contained: Save the backbone and the sharp maps' DINOv2 too.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The encoders' precision, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.teach("clicks.csv", "parts").config.results
    """
    photos, data = PhotoPass(batch_size, strict), read_data(data).with_images()
    data = data.split(split or ("train" if "train" in data.splits else None))
    asked = None if concepts is None else [name.strip('"“”') for name in read_concepts(concepts)]
    names, support = read_support_set(data, asked, photos, crop=False)
    if out is not None:
        ChiliModel.check_destination(out, self_contained)
        if model is None and saved_config(out):
            model = out
            logger.info("Adding to the model in '%s'.", model)
    taught = ChiliModel.from_model(load_chili(model, device=device, dtype=dtype))
    if out is not None:
        refuse_to_forget(out, kept=[*names, *(taught.config.taught or ())])
    if taught.config.resize == "crop":
        names, support = read_support_set(data, names, photos, crop=True)
    figures = teach_from(Scorer(taught, template=template), names, support, photos)
    taught.config.results = {**(taught.config.results or {}), **figures}
    for name, figure in figures.items():
        logger.info("%s: %s.", name, figure)
    if out is not None:
        taught.save_pretrained(out, self_contained=self_contained or None)
    return taught
