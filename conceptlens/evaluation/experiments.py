"""The papers' experiments on any method. Each takes DATA and a callable, and returns figures that suit JSON.

A scorer or localiser is called as `method(image, concepts)`, with an upright RGB PIL image, and returns one answer for
each concept. To compare several in one pass, return a dictionary of such lists by name.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from PIL import Image

from conceptlens.celf.lists import Concepts
from conceptlens.data import Data, DataLike, Sample
from conceptlens.encoding import PhotoPass
from conceptlens.evaluation.annotations import NothingToJudgeError, Presence, held_out, says_presence
from conceptlens.evaluation.answers import Method, ScoreTable
from conceptlens.evaluation.detection import detection_aurocs
from conceptlens.evaluation.gandelsman import GandelsmanSegmentation
from conceptlens.evaluation.hallucination import find_cases, probe_figures
from conceptlens.evaluation.pointing import NO_POINTS, PartPointing, visible_parts
from conceptlens.evaluation.segmentation import MIN_AREA, NO_REGIONS, AlignedSegmentation
from conceptlens.evaluation.triplets import Triplets, read_triplets
from conceptlens.messages import InputError, as_our_errors
from modeling_common.offline import reachable_copy


def _photos(data: Data, images: PhotoPass, if_empty: str = "") -> Iterator[tuple[Sample, Image.Image]]:
    if not data:
        raise NothingToJudgeError(if_empty)
    return (pair for batch in images.batches(data, Sample.open, "Scoring") for pair in batch)


def _scored(data: Data, names: list[str], scorer: Method, images: PhotoPass) -> ScoreTable:
    table = ScoreTable(names)
    for sample, image in _photos(data, images):
        table.add(sample, image, scorer)
    return table


def evaluate_segmentation(
    data: DataLike, localizer: Method, *, split: str | None = None, min_area: float = MIN_AREA, strict: bool = False
) -> dict[str, Any]:
    """Pixel accuracy, mIoU, mAP, foreground AP and pointing against masks or boxes, also by object size.

    An answer is a heatmap of any size that covers the whole image, a (heatmap, mask) tuple, or a dictionary of the
    `concept-localization` pipeline. Without a mask, the heatmap is cut at its mean.

    Args:
        data: Photos with masks or boxes, in any form that `read_data` takes.
        localizer: From `(image, concepts)` to a heatmap for each concept.
        split: The split to score, or "all". The default is test, then validation.
        min_area: The least share of its image that a region covers.
        strict: Stop at an unreadable image instead of skipping it.

    >>> evaluation.evaluate_segmentation("coco/", my_localizer)["methods"]
    """
    data, images, experiment = held_out(data, split), PhotoPass(strict=strict), AlignedSegmentation(min_area)
    for sample, image in _photos(data.where(lambda sample: sample.regions), images, NO_REGIONS):
        experiment.add(sample, image, localizer)
    return {"data": data.name, **experiment.figures(), "skipped": images.skipped}


def evaluate_gandelsman(
    data: DataLike,
    localizer: Method,
    scorer: Method,
    *,
    classes: Concepts | None = None,
    subtract_mean: bool = True,
    split: str | None = None,
    strict: bool = False,
) -> dict[str, Any]:
    """Segmentation by Gandelsman et al.'s protocol: the top class's map against the foreground.

    Args:
        data: Photos with masks, in any form that `read_data` takes.
        localizer: From `(image, concepts)` to a heatmap for each concept. Patch grids suit it best.
        scorer: From `(image, concepts)` to a number for each concept. It picks the top class.
        classes: A list or a file. The default is ImageNet's.
        subtract_mean: Subtract the mean map of all classes. Without it, the localiser is asked for the top one alone.
        split: The split to score, or "all". The default is test, then validation.
        strict: Stop at an unreadable image instead of skipping it.

    >>> evaluation.evaluate_gandelsman("gtsegs_ijcv.mat", my_localizer, my_scorer)["methods"]
    """
    data, images = held_out(data, split), PhotoPass(strict=strict)
    experiment = GandelsmanSegmentation(classes, subtract_mean)
    for sample, image in _photos(data.where(lambda sample: sample.regions), images, NO_REGIONS):
        experiment.add(sample, image, localizer, scorer)
    return {"data": data.name, **experiment.figures(), "skipped": images.skipped}


def evaluate_pointing(
    data: DataLike, localizer: Method, *, split: str | None = None, strict: bool = False
) -> dict[str, Any]:
    """How often a part's heatmap peaks at the part's point, as CUB annotates them.

    Args:
        data: Photos with part points, in any form that `read_data` takes.
        localizer: From `(image, concepts)` to a heatmap for each concept.
        split: The split to score, or "all". The default is test, then validation.
        strict: Stop at an unreadable image instead of skipping it.

    >>> evaluation.evaluate_pointing("CUB_200_2011/", my_localizer)["methods"]
    """
    data, images, experiment = held_out(data, split), PhotoPass(strict=strict), PartPointing()
    for sample, image in _photos(data.where(visible_parts), images, NO_POINTS):
        experiment.add(sample, image, localizer)
    return {"data": data.name, **experiment.figures(), "skipped": images.skipped}


def evaluate_detection(
    data: DataLike, scorer: Method, *, split: str | None = None, seed: int = 0, strict: bool = False
) -> dict[str, Any]:
    """Macro AUROC of present against absent, with a 95% bootstrap interval.

    Args:
        data: Photos with concepts, instances or part points, in any form that `read_data` takes.
        scorer: From `(image, concepts)` to a number for each concept.
        split: The split to score, or "all". The default is test, then validation.
        seed: Of the bootstrap.
        strict: Stop at an unreadable image instead of skipping it.

    >>> evaluation.evaluate_detection("coco/", my_scorer)["methods"]
    """
    data, images = held_out(data, split).where(says_presence), PhotoPass(strict=strict)
    table = _scored(data, Presence(data).varied(), scorer, images)
    return {"data": data.name, **detection_aurocs(table, seed), "skipped": images.skipped}


def probe_hallucination(
    data: DataLike,
    scorer: Method,
    *,
    triplets: Triplets | None = None,
    split: str | None = None,
    seed: int = 0,
    strict: bool = False,
) -> dict[str, Any]:
    """Mean scores, failure rate and AUROC where a class suggests a concept that is sometimes absent.

    Args:
        data: Photos with concepts, instances or part points, in any form that `read_data` takes.
        scorer: From `(image, concepts)` to a number for each concept.
        triplets: "imagenet", "monumai" or "cub" for the paper's, a CSV file, or a list of (class, other class,
            concept). By default they are derived from the annotations.
        split: The split to score, or "all". The default is test, then validation.
        seed: Of the samplings and the bootstrap.
        strict: Stop at an unreadable image instead of skipping it.

    >>> evaluation.probe_hallucination("coco/", my_scorer)["methods"]
    """
    data, images = held_out(data, split).where(says_presence), PhotoPass(strict=strict)
    asked = None if triplets is None else read_triplets(triplets)
    cases, _ = find_cases(data, asked)
    table = _scored(data, sorted({case.triplet.concept for case in cases}), scorer, images)
    figures = probe_figures(table, asked or [case.triplet for case in cases], seed)
    return {"data": data.name, **figures, "skipped": images.skipped}


def evaluate_extraction(
    data: DataLike, extractor: Callable[[list[str]], list[list[str]]], *, split: str | None = None
) -> dict[str, Any]:
    """SCS, plain and strict, against the concept column.

    Args:
        data: Captions with a concept column, in any form that `read_data` takes.
        extractor: From a list of captions to a list of phrases for each.
        split: The split to score, or "all". The default is test, then validation.

    >>> evaluation.evaluate_extraction("captions.csv", conceptlens.default_labeller())["scs"]
    """
    from evaluate_metrics.scs.scs import MODEL, NLI_MODEL, SCS

    captions = [caption for _, caption in held_out(data, split).captions() if caption.concepts is not None]
    if not captions:
        raise NothingToJudgeError("An extractor needs captions with a concept column. Add one, or name it.")
    found, references = list(extractor([c.text for c in captions])), [caption.concepts for caption in captions]
    if len(found) != len(captions):
        raise InputError(f"The extractor gave {len(found)} answers for {len(captions)} captions. Return a list each.")
    models: dict[str, Any] = {"model": reachable_copy(MODEL), "nli_model": reachable_copy(NLI_MODEL)}
    scs = partial(SCS().compute, predictions=found, references=references, **models)
    with as_our_errors():
        return {"captions": len(captions), "scs": scs(), "strict_scs": scs(strict=True)}
