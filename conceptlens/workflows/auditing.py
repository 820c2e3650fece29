"""`audit`: where any classifier fails, what it leans on, and what its training data hides."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import torch

from conceptlens.celf.lists import Concepts, read_concepts
from conceptlens.chili.cards import Cards
from conceptlens.data import Data, DataLike, Sample, read_data
from conceptlens.data.predictions import Headings, find_headings
from conceptlens.encoding import PhotoIndex, PhotoPass, Scorer
from conceptlens.evaluation.auditing.auditor import Auditor
from conceptlens.evaluation.auditing.cases import choose_cases, labels_of, respelt
from conceptlens.evaluation.auditing.classes import require_numbers
from conceptlens.evaluation.auditing.examples import examples_of
from conceptlens.evaluation.auditing.findings import COLUMNS
from conceptlens.evaluation.auditing.judging import Judge, class_names
from conceptlens.messages import InputError, amount, logger
from conceptlens.models.classifiers import ClassifierLike, load_classifier
from conceptlens.models.resolving import Dtype, ModelLike, best_method, fast_by_default, load_chili
from conceptlens.report.exports import Export, Photo
from conceptlens.report.formats import chosen_exports
from conceptlens.report.pages import inline_page, render
from conceptlens.storage.tables import table_text
from conceptlens.storage.workspace import refuse_to_replace, workspace
from modeling_common.staging import staged

_SAID = 3  # findings, on the terminal


class Audit:
    """The result of `audit`. In a notebook it shows the report inline.

    `findings` and `leanings` hold what their CSV files do, and `notes` say what could not be tested.
    """

    findings: pd.DataFrame
    leanings: pd.DataFrame
    concepts: list[str]

    def __init__(self, folder: Path, skipped: dict[str, str]) -> None:
        self.folder = folder
        self.skipped = skipped
        self.notes: list[str] = []

    def _repr_html_(self) -> str:
        return inline_page(self.folder / "report.html")


def _headings(data: Data, runs: bool, prediction: str | None, confidence: str | None) -> Headings:
    """With a classifier to run, a table's own answers are not read."""
    if runs and {prediction, confidence} - {None, "none"}:
        raise InputError("--classifier gives the predictions and confidences. Leave it out, or name no such column.")
    headings = find_headings(data, prediction, confidence)
    if runs and headings.prediction is not None:
        logger.info("The classifier is run, so the column '%s' is not used.", headings.prediction)
    if not runs and headings.prediction is None:
        raise InputError(
            f"'{data.name}' has no predictions. Add a `prediction` column, name yours with --prediction-column, or "
            "give the model with --classifier."
        )
    return Headings(headings.truth, None, None) if runs else headings


def _listed(classes: Concepts | None) -> list[str]:
    """In a list, unlike among concepts, a name may stand twice."""
    if isinstance(classes, str | os.PathLike):
        return read_concepts(classes)
    return [] if classes is None else list(map(str, classes))


def _export(auditor: Auditor, export: Export) -> None:
    evidence = auditor.evidence
    photos = PhotoPass(1, strict=True).loop([case.sample for case in evidence.cases], Sample.open, "Exporting")
    for row, ([(sample, image)], embedding) in enumerate(zip(photos, auditor.index.embeddings(), strict=True)):
        case, concepts = evidence.cases[row], (evidence.chances[row].tolist(), evidence.present[row].tolist())
        export.photo(Photo(sample, image, *concepts, embedding.tolist(), [case.label], case.answer))
    export.finish()


def _short(cell: str | float) -> str | float:
    return float(f"{cell:.4g}") if isinstance(cell, float) else cell


def _write(result: Audit, auditor: Auditor, formats: list[type[Export]], **about: str) -> None:
    scorer, findings = auditor.index.scorer, auditor.findings
    cards = Cards(scorer, best_method(scorer.model))
    examples = examples_of(findings, auditor.evidence, cards, auditor.leanings, auditor.experiment)
    page = render("audit.html", audit=auditor, examples=examples, skipped=result.skipped, **about)
    with staged(result.folder, last="report.html") as folder:
        for name, table in (("findings.csv", result.findings), ("leanings.csv", result.leanings)):
            text = table_text([table.columns, *(map(_short, row) for row in table.itertuples(index=False))])
            (folder / name).write_text(text, encoding="utf-8", errors="replace", newline="")
        (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
        for kind in formats:
            _export(auditor, kind(folder, result.concepts))
    for note in result.notes:
        logger.warning(note)
    judged, wrong = amount(int(auditor.evidence.judged.sum()), "photo"), auditor.evidence.wrong.sum()
    counts = judged, wrong, amount(len(result.concepts), "concept"), amount(len(findings), "finding")
    logger.info("Judged %s, %d of them wrong, against %s: %s.", *counts)
    for finding in findings[:_SAID]:
        logger.info("  %s", finding.sentence)


@torch.no_grad()
def audit(
    data: DataLike,
    out: str | Path | None = None,
    *,
    classifier: ClassifierLike | None = None,
    concepts: Concepts | None = None,
    classes: Concepts | None = None,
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

    Args:
        data: Labelled photos, in any form that `read_data` takes. Without `classifier`, a table with predictions.
        out: The folder to write, by default a temporary one. With it, a killed run resumes and processes share work.
        classifier: A transformers, timm or conceptlens classifier, as a Hub id, a folder or a loaded model; or a
            function from a list of PIL images to a label, a dict of scores or a row of scores for each.
        concepts: A list, a comma-separated string or a file. The default is the built-in words that fit the photos.
        classes: The classes' names in the classifier's order. The default is a model's own, or the sorted labels.
        split: The split to judge, or "all". The default is all but train.
        prediction_column: Its name, if unusual.
        confidence_column: Its name, if unusual, or "none".
        export: "parquet" also writes one table of photos, embeddings, concepts, labels and predictions.
        model: What finds the concepts: anything that `load_chili` takes.
        template: Its prompt, with {} for the concept.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The precision of the model that finds the concepts: "fast", "float32", "float16" or "bfloat16".
            The default is "fast", unless `model` is a loaded one.
        batch_size: Items in one forward pass.

    >>> conceptlens.audit("predictions.csv", "audit").findings
    """
    data, images = read_data(data).with_images(), PhotoPass(batch_size, strict)
    headings = _headings(data, classifier is not None, prediction_column, confidence_column)
    listed, names = _listed(classes), None if concepts is None else read_concepts(concepts)
    cases = choose_cases(data, headings, split, [], [])  # fail before any model loads
    if listed and classifier is None:
        require_numbers(name or "" for case in cases for name in (case.label, case.answer.label))
    result = Audit(Path(tempfile.mkdtemp() if out is None else out), images.skipped)
    if out is None:
        weakref.finalize(result, shutil.rmtree, result.folder, ignore_errors=True)
    formats = chosen_exports(export, result.folder)
    if any(kind.draws for kind in formats):
        raise InputError("An audit exports only parquet. For masks, run `conceptlens explain --export coco,png`.")
    outputs = ["findings.csv", "leanings.csv", "report.html", *(kind.entry for kind in formats)]
    refuse_to_replace(result.folder, outputs, [concepts, classes], data.sources())
    with workspace(out, "audit", device) as space:
        audited = None if classifier is None else load_classifier(classifier, space.processes.device)
        cases = choose_cases(data, headings, split, listed := class_names(audited, listed), result.notes)
        judge = audited and Judge(audited, listed, labels_of(cases), space.journal)
        cases = respelt(judge.answered(cases, images) if judge else cases, listed)
        chili = load_chili(model, device=space.processes.device, dtype=fast_by_default(model, dtype))
        result.notes += [] if chili.config.calibration else [chili.calibration_note]
        index = PhotoIndex(Scorer(chili, batch_size, template), [case.sample for case in cases], images, space.journal)
        auditor = Auditor(index, cases, names, result.notes)
        if judge:
            auditor.intervene(judge, batch_size)
        else:
            result.notes.append("What the classifier leans on was not tested: that needs the model, as --classifier.")
        result.concepts = auditor.evidence.concepts
        result.findings = pd.DataFrame([each.row() for each in auditor.findings], columns=COLUMNS)
        tried = [{**each.finding.row(), "verdict": each.verdict} for each in auditor.leanings]
        result.leanings = pd.DataFrame(tried, columns=[*COLUMNS[:-2], "verdict"])
        if space.processes.is_main:
            _write(result, auditor, formats, title=data.name, audited=audited.name if audited else "")
    return result
