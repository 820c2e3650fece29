"""`explain`: score photos against concepts in one streaming pass, and report what was found where."""

from collections import deque
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from conceptlens.celf.lists import Concepts, commonest_concepts, read_concepts
from conceptlens.data import Data, DataLike, Sample, read_data
from conceptlens.data.class_lists import Classes
from conceptlens.data.predictions import Headings, answer, check_answers, find_headings, true_labels
from conceptlens.data.short_names import shown_skips
from conceptlens.encoding import PhotoIndex, PhotoPass, ResumablePass, Scorer
from conceptlens.localization.discovery import LOOKED_AT, USUAL_COUNT, discover, spread
from conceptlens.localization.explaining import Explainer
from conceptlens.localization.loading import load_chili
from conceptlens.localization.selection import concepts_by_label
from conceptlens.messages import InputError, amount, logger
from conceptlens.models.resolving import Dtype, ModelLike
from conceptlens.report.exports import Export, Found, Photo
from conceptlens.report.folder import check_folder, staged_run
from conceptlens.report.formats import chosen_exports
from conceptlens.report.pages import render
from conceptlens.report.parquet import ParquetExport
from conceptlens.storage.workspace import workspace
from conceptlens.workflows.explanation import Explanation
from modeling_localizer.map_methods import checked_method

if TYPE_CHECKING:
    from conceptlens.models.classifiers import ClassifierLike, Transform

_FROM_CAPTIONS = 20


def _export(explainer: Explainer, exports: list[Export], headings: Headings) -> None:
    """Masks only of what is present: an absent concept has a map too, which would be a false annotation."""
    scorer, method, count = explainer.scorer, explainer.scorer.localizer.map_method(explainer.method), 0
    samples, draws = [sample for sample, *_ in explainer.photos()], any(export.draws for export in exports)
    batches = PhotoPass(1, strict=True).loop(samples, Sample.open, "Exporting")
    for [(sample, image)], (_, probabilities, present, embedding) in zip(batches, explainer.photos(), strict=True):
        said = true_labels(sample, headings), answer(sample, headings)
        for export in exports:
            export.photo(Photo(sample, image, probabilities.tolist(), present.tolist(), embedding.tolist(), *said))
        if not (found := present.nonzero().flatten().tolist() if draws else []):
            continue
        features = scorer.encoder.whole([sample], keep=explainer.keeps)
        drawings = scorer.heatmaps(image, [explainer.names[at] for at in found], method.name, features)
        for at, (heatmap, mask) in zip(found, drawings, strict=True):
            heatmap = method.to_unit_range(heatmap)
            for export in exports if mask.any() else ():
                export.add(Found(at, float(probabilities[at]), heatmap, mask))
            count += bool(mask.any())
    for export in exports:
        export.finish()
    if draws:
        logger.info("Exported %d masks: one for each concept that is present in a photo.", count)


def _named(data: Data, concepts: Concepts | None, most: int | None, device: str | None) -> list[str]:
    """The user's concepts, or those of the captions. Without any, they are to be discovered."""
    if most is not None and most < 1:
        raise InputError(f"max_concepts must be 1 or more, not {most}.")
    if concepts is None:
        return commonest_concepts(data, most or _FROM_CAPTIONS, device)
    if most is not None:
        logger.warning("All the concepts that you named are used: --max-concepts limits only those that are found.")
    return read_concepts(concepts)


def _refuse(options: dict[str, object], reason: str) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{given[0]} {reason}.")


@torch.no_grad()
def explain(
    data: DataLike,
    out: str | Path | None = None,
    *,
    concepts: Concepts | None = None,
    classifier: "ClassifierLike | None" = None,
    transform: "Transform | None" = None,
    classes: Classes | None = None,
    target: str | int | None = None,
    split: str | None = None,
    model: ModelLike | None = None,
    method: str | None = None,
    export: str | Iterable[str] | None = None,
    template: str | None = None,
    max_concepts: int | None = None,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int | None = None,
) -> Explanation:
    """Say which concepts are in photos, and where, in `report.html` and `scores.csv`.

    With a `classifier`, say which regions are behind its answers instead, in `report.html` and `regions.csv`.

    Args:
        data: Photos, in any form that `read_data` takes.
        out: The folder to write, by default a temporary one. With it, a killed run resumes and processes share work.
        concepts: A list, a comma-separated string or a file. The default is the commonest ones in the captions, or
            without captions the built-in words that describe the photos best. With a classifier, they are regions.
        classifier: Any that `audit` takes. Only its answers are used.
        transform: For a plain `torch.nn.Module`: what turns one PIL image into its tensor.
        classes: The classifier's classes, or groups of them, as in `audit`.
        target: The class to explain, by its name or its place. The default is each photo's predicted one.
        split: The split of DATA to explain. The default is all photos.
        model: Anything that `load_chili` takes.
        method: The heatmaps to draw: "sharp", "refined", "chili", "context" or "raw". The default is "sharp", or
            "refined" with a warning if DINOv2 cannot be had.
        export: "coco" and "png" write the present concepts' masks, boxes and heatmaps at full size; "parquet" writes
            one table of photos, embeddings, concepts, labels and predictions. Name any of them.
        template: The prompt, with {} for the concept. The default is the model's.
        max_concepts: The most to take from the captions (20 by default), or to discover (40).
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Photos in one forward pass. The default is 8, or 64 on CUDA.

    >>> conceptlens.explain("photo.jpg", concepts=["beak", "wing"]).scores
    """
    if method is not None:
        checked_method(method)
    images, data = PhotoPass.on(device, batch_size, strict), read_data(data).with_images().split(split)
    if len(data) == 1:
        data[0].preview()  # fail before the model loads
    if classifier is not None:
        from conceptlens.workflows.attributing import Question, explain_classifier  # its libraries take a second

        _refuse({"--export": export, "--max-concepts": max_concepts}, "has no use beside --classifier. Leave it out")
        question = Question(classifier, transform, classes, None if target is None else str(target), concepts)
        chili_on = partial(load_chili, model, dtype=dtype)
        return explain_classifier(data, out, question, chili_on, template, method, images, device)
    _refuse({"--classes": classes, "--target": target, "transform": transform}, "needs the --classifier that it is for")
    names = _named(data, concepts, max_concepts, device)
    result = Explanation(out, names, images.skipped)
    formats = chosen_exports(export)
    headings = find_headings(data, None if ParquetExport in formats else "none")
    check_answers(data, headings)
    check_folder(result.folder, ["scores.csv"], formats, [concepts], data.sources())
    with workspace(out, "explain", device) as space:
        chili = load_chili(model, device=space.processes.device, dtype=dtype)
        if space.processes.is_main and not chili.config.calibration:
            logger.warning(chili.config.calibration_note)
        scorer, method = Scorer(chili, template=template), chili.localizer.map_method(method).name
        result.bind(data, scorer, method)
        if discovered := not names:
            index = PhotoIndex(scorer, spread(data, LOOKED_AT), images, space.journal)
            result.concepts = names = discover(index, max_concepts or USUAL_COUNT)
            if space.processes.is_main:
                logger.info("Discovered %d concepts: %s.", len(names), ", ".join(names))
        explainer = Explainer(scorer, names, method, ResumablePass(images, data, space.journal))
        explainer.run()
        if not space.processes.is_main:
            deque(explainer.work, maxlen=0)  # only to learn what the others skipped
            return result
        with staged_run(result.folder) as folder:
            explainer.write_table(folder / "scores.csv")
            labelled = ((true_labels(sample, headings), present) for sample, _, present, _ in explainer.photos())
            about = {"title": data.name, "method": method, "config": chili.config, "template": scorer.template}
            about |= {"skipped": shown_skips(images.skipped, data), "discovered": discovered}
            about["by_label"] = concepts_by_label(labelled, names)
            page = render("explanation.html", **explainer.findings(), **about)
            (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
            if formats:
                _export(explainer, [kind(folder, names) for kind in formats], headings)
    counts = amount(explainer.selection.count, "image"), amount(len(names), "concept"), len(images.skipped)
    logger.info("Explained %s with %s; skipped %d.", *counts)
    return result
