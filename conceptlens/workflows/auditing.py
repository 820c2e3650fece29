"""`audit`: where any classifier fails, what it leans on, and what its training data hides."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from conceptlens.auditing.auditor import Auditor
from conceptlens.auditing.cases import choose_cases, labels_in, regrouped, with_fit_splits
from conceptlens.auditing.classifier_runner import ClassifierRunner
from conceptlens.auditing.examples import examples_of
from conceptlens.auditing.folder_labels import with_folder_labels
from conceptlens.auditing.interpretation import Interpretation
from conceptlens.celf.lists import Concepts, read_concepts
from conceptlens.cleaning.duplicates import cached_originals
from conceptlens.cleaning.suspects import SUSPECTS, counted, find_suspects, shown_suspects
from conceptlens.data import Data, DataLike, Sample, read_data
from conceptlens.data.class_lists import Classes, ClassList, read_classes
from conceptlens.data.predictions import Headings, answer, find_headings, true_labels
from conceptlens.data.short_names import shown_skips
from conceptlens.encoding import PhotoIndex, PhotoPass, Scorer
from conceptlens.localization.loading import load_chili
from conceptlens.messages import InputError, amount, logger
from conceptlens.models.classifiers import (
    ClassifierLike,
    Transform,
    fit_splits_file,
    is_our_classifier,
    load_classifier,
)
from conceptlens.models.resolving import Dtype, ModelLike
from conceptlens.probing.grouping import label_of
from conceptlens.report.exports import Export, Photo
from conceptlens.report.folder import check_folder, staged_run
from conceptlens.report.formats import chosen_exports
from conceptlens.report.pages import render
from conceptlens.storage.tables import four_digits, table_text
from conceptlens.storage.workspace import Workspace, workspace
from conceptlens.workflows.audit_result import Audit
from modeling_localizer.presence import PRESENT_FROM

_SAID = 3  # findings, on the terminal
_TABLES = "findings.csv", "leanings.csv", SUSPECTS
_REMEDY = "Add a `prediction` column, name yours with --prediction-column, or give the model with --classifier."


def _headings(data: Data, runs: bool, prediction: str | None, confidence: str | None) -> Headings:
    """With a classifier to run, a table's own answers are not read."""
    if runs and {prediction, confidence} - {None, "none"}:
        raise InputError("--classifier gives the predictions and confidences. Leave it out, or name no such column.")
    headings = find_headings(data, prediction, confidence)
    if runs and headings.prediction is not None:
        logger.info("The classifier is run, so the column '%s' is not used.", headings.prediction)
    return headings._replace(prediction=None, confidence=None) if runs else headings


def _photos_to_export(
    index: PhotoIndex, auditor: Auditor, headings: Headings, meaning: Interpretation, classes: ClassList
) -> Iterator[Photo]:
    """Each photo of the index, also those that the audit had no use for. Every process must call it."""
    probabilities = index.presence(index.scorer.parsed(auditor.evidence.concepts))
    answers = {id(case.sample): case.answer for case in auditor.everything.cases}

    group = label_of(classes.groups)

    def photos() -> Iterator[Photo]:
        opened = PhotoPass(1, strict=True).loop(index.samples, Sample.open, "Exporting")
        for [(sample, image)], row, embedding in zip(opened, probabilities, index.embeddings(), strict=True):
            labels = [meaning.label(group(name)) for name in true_labels(sample, headings)]
            given = answer(sample, headings)
            said = answers.get(id(sample)) or meaning.answer(given._replace(label=given.label and group(given.label)))
            yield Photo(sample, image, row.tolist(), (row >= PRESENT_FROM).tolist(), embedding.tolist(), labels, said)

    return photos()


def _short(cell: str | float) -> str | float:
    return four_digits(cell) if isinstance(cell, float) else cell


def _write(result: Audit, page: str, formats: Sequence[type[Export]] = (), photos: Iterable[Photo] = ()) -> None:
    with staged_run(result.folder) as folder:
        for name, table in zip(_TABLES, (result.findings, result.leanings, result.suspects), strict=True):
            text = table_text([table.columns, *(map(_short, row) for row in table.itertuples(index=False))])
            (folder / name).write_text(text, encoding="utf-8", errors="replace", newline="")
        (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
        exports = [kind(folder, result.concepts) for kind in formats]
        for photo in photos:
            for export in exports:
                export.photo(photo)
        for export in exports:
            export.finish()
    for note in result.notes:
        logger.warning(note)


def _say(auditor: Auditor) -> None:
    judged, wrong = amount(int(auditor.everything.judged.sum()), "photo"), auditor.everything.wrong.sum()
    counts = judged, wrong, amount(len(auditor.evidence.concepts), "concept"), amount(len(auditor.findings), "finding")
    logger.info("Judged %s, %d of them wrong, against %s: %s.", *counts)
    for finding in auditor.findings[:_SAID]:
        logger.info("  %s", finding.sentence)
    if wrong:
        logger.info(auditor.coverage)


def _check_labels(result: Audit, data: Data, index: PhotoIndex, headings: Headings, writes: bool) -> None:
    embeddings, labels = index.embeddings(), [true_labels(each, headings) for each in index.samples]
    originals = cached_originals(index.scorer.encoder, index.samples, embeddings)
    result.fill(None, suspects := find_suspects(index.samples, labels, embeddings, originals))
    if writes:
        about = {"title": data.name, "count": len(labels), "skipped": shown_skips(result.skipped, data)}
        _write(result, render("labels.html", notes=result.notes, suspects=shown_suspects(suspects), **about))
        logger.info("Checked %s: %s.", amount(len(labels), "photo"), counted(suspects))


@torch.no_grad()
def audit(
    data: DataLike,
    out: str | Path | None = None,
    *,
    classifier: ClassifierLike | None = None,
    transform: Transform | None = None,
    concepts: Concepts | None = None,
    classes: Classes | None = None,
    split: str | None = None,
    prediction_column: str | None = None,
    confidence_column: str | None = None,
    export: str | Iterable[str] | None = None,
    model: ModelLike | None = None,
    template: str | None = None,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> Audit:
    """Find where a classifier fails, what it leans on and what its training data hides, in `report.html` and CSV.

    It also lists likely wrong labels, outliers and duplicates. For that, labels are enough.

    Args:
        data: Labelled photos, in any form that `read_data` takes. A table may hold predictions too.
        out: The folder to write, by default a temporary one. With it, a killed run resumes and processes share work.
        classifier: A transformers, timm or conceptlens classifier, as a Hub id, a folder or a loaded model; or a
            function from a list of PIL images to a label, a dict of scores or a row of scores for each.
        transform: For a plain `torch.nn.Module`: what turns one PIL image into its tensor.
        concepts: A list, a comma-separated string or a file. The default is the built-in words that fit the photos.
        classes: The classes' names in the classifier's order, or a mapping between names and numbers, or a file with
            either. The default is a model's own, or the sorted labels. `{"dog": ["beagle", "pug"]}` groups some.
        split: The split to judge, or "all". The default is all but train, and all but what `fit` learnt from.
        prediction_column: Its name, if unusual.
        confidence_column: Its name, if unusual, or "none".
        export: "parquet" also writes one table of photos, embeddings, concepts, labels and predictions.
        model: What finds the concepts: anything that `load_chili` takes.
        template: Its prompt, with {} for the concept.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The precision of the model that finds the concepts, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.audit("predictions.csv", "audit").findings
    """
    data, images = read_data(data).with_images(), PhotoPass(batch_size, strict)
    headings = _headings(data, classifier is not None, prediction_column, confidence_column)
    listed, names = read_classes(classes), None if concepts is None else read_concepts(concepts)
    notes: list[str] = []
    if not headings.has_truth and any(sample.columns is not None for sample in data):
        data = with_folder_labels(data, headings, listed, notes)
    if transform is not None and classifier is None:
        raise InputError("`transform` needs the `classifier` that it is for.")
    result, formats = Audit(out, images.skipped, notes), chosen_exports(export)
    if any(kind.draws for kind in formats):
        raise InputError("An audit exports only parquet. For masks, run `conceptlens explain --export coco,png`.")
    check_folder(result.folder, list(_TABLES), formats, [concepts, classes], data.sources())

    def index_of(samples: Sequence[Sample], space: Workspace) -> PhotoIndex:
        chili = load_chili(model, device=space.processes.device, dtype=dtype)
        notes.extend([] if chili.config.calibration else [chili.config.calibration_note])
        return PhotoIndex(Scorer(chili, batch_size, template), samples, images, space.journal)

    if classifier is None and headings.prediction is None:
        if names or listed or listed.groups or formats:
            raise InputError(f"'{data.name}' has no predictions, which that option needs. {_REMEDY}")
        labels_in(data := data.split(split), headings)
        notes.append(f"There are no predictions, so only the photos and their labels were checked. {_REMEDY}")
        with workspace(out, "audit", device) as space:
            _check_labels(result, data, index_of(data, space), headings, space.processes.is_main)
        return result

    learnt: set[int] = set()
    if transform is None and is_our_classifier(classifier):
        data, learnt = with_fit_splits(data, fit_splits_file(classifier), notes)
    cases = regrouped(choose_cases(data, headings, split, notes, learnt), listed)
    if classifier is None:
        meaning = Interpretation(cases, listed, "table", notes)  # fail before any model loads
    with workspace(out, "audit", device) as space:
        audited = None if classifier is None else load_classifier(classifier, space.processes.device, transform)
        runner = audited and ClassifierRunner(audited, listed, cases, space.journal)
        if runner:
            cases, meaning = runner.answered(cases, images, notes), runner.interpretation
        cases = list(map(meaning.case, cases))
        index = index_of([case.sample for case in cases], space)
        auditor = Auditor(index, cases, names, notes)
        if runner:
            auditor.intervene(runner, batch_size)
        else:
            notes.append("What the classifier leans on was not tested: that needs the model, as --classifier.")
        result.fill(auditor, suspects := auditor.suspects())
        if formats and len(cases) < len(data):
            index = PhotoIndex(index.scorer, data, images, space.journal)
        exported = _photos_to_export(index, auditor, headings, meaning, listed) if formats else ()
        if space.processes.is_main:
            about = {"title": data.name, "audited": audited.name if audited else "", "audit": auditor}
            shown = {"examples": examples_of(auditor.findings, auditor), "suspects": shown_suspects(suspects)}
            page = render("audit.html", skipped=shown_skips(images.skipped, data), **about, **shown)
            _write(result, page, formats, exported)
            _say(auditor)
            logger.info("%s lists %s.", SUSPECTS, counted(suspects))
    return result
