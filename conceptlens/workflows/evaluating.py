"""`evaluate`: the figures that DATA's annotations allow for a model."""

from typing import Any

from conceptlens.celf.lists import Concepts
from conceptlens.data import DataLike, read_data
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.evaluation.annotations import held_out, training_beside
from conceptlens.evaluation.fitted import FIGURES, unseen
from conceptlens.evaluation.localization import Settings, chili_figures
from conceptlens.evaluation.outputs import OutputReader
from conceptlens.evaluation.segmentation import MIN_AREA
from conceptlens.evaluation.triplets import Triplets, read_triplets
from conceptlens.localization.loading import chili_of
from conceptlens.messages import InputError
from conceptlens.models.resolving import FITTED, Dtype, ModelLike, Models


def evaluate(
    data: DataLike,
    model: ModelLike | None = None,
    *,
    split: str | None = None,
    protocol: str | None = None,
    classes: Concepts | None = None,
    triplets: Triplets | None = None,
    min_area: float = MIN_AREA,
    template: str | None = None,
    seed: int = 0,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> dict[str, Any]:
    """Score a model. The options from `protocol` to `seed` concern CHILI models and backbones.

    Args:
        data: Annotated photos or captions, in any form that `read_data` takes.
        model: What `fit` wrote, a CHILI model, or a backbone. The default is SigLIP 2 B/16.
        split: The split to score, or "all". The default is test, then validation, less what the model learnt from.
        protocol: Of segmentation: "aligned", or "gandelsman", which is the default for masks without names.
        classes: For that protocol, a list or a file. The default is ImageNet's.
        triplets: As in `conceptlens.evaluation.probe_hallucination`.
        min_area: The least share of its image that a region covers.
        template: The prompt, with {} for the concept. The default is the model's.
        seed: Of the samplings and the bootstrap.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.evaluate("labelled-photos", "birds")["classifier"]["accuracy"]
    """
    settings = Settings(protocol, classes, None if triplets is None else read_triplets(triplets), min_area, seed)
    data, images, models = read_data(data), PhotoPass(batch_size, strict), Models(model, device=device, dtype=dtype)
    if not (kinds := [kind for kind in FIGURES if kind in models]):
        scored = held_out(data, split).with_images()
        reader = OutputReader(Scorer(chili_of(models), template=template), images)
        figures = chili_figures(reader, scored, training_beside(data, scored), settings)
        return {"data": scored.name, "chili": figures, "skipped": images.skipped}
    if settings != Settings() or template:
        raise InputError(
            "--protocol, --classes, --triplets, --min-area, --template and --seed concern CHILI models and backbones. "
            "Leave them out for a fitted model."
        )
    files = {models.splits_file(kind) for kind in kinds}
    scored, left_out = unseen(data, split, files.pop() if len(files) == 1 else None)
    results = {FITTED[kind]: found for kind in kinds if (found := FIGURES[kind](models.load(kind), scored, images))}
    if not results:
        raise InputError(
            f"'{scored.name}' has nothing to judge this model by. An extractor needs captions with a concept column; "
            "a retriever needs images with concepts, instances or captions; a classifier needs images with labels."
        )
    return {"data": scored.name, **results, "left_out": left_out, "skipped": images.skipped}
