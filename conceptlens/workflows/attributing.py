"""`explain --classifier`: the named regions behind any classifier's answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from conceptlens.attribution.attribution import COLUMNS, Attribution, short_name
from conceptlens.attribution.attributor import Attributor
from conceptlens.attribution.pictures import alone, card
from conceptlens.attribution.questioning import Questioner
from conceptlens.celf.lists import Concepts, read_concepts
from conceptlens.data import Data, Sample
from conceptlens.data.class_lists import Classes, read_classes
from conceptlens.data.short_names import shown_skips
from conceptlens.encoding import PhotoPass, ResumablePass, Scorer
from conceptlens.encoding.photos import Results
from conceptlens.localization.discovery import spread
from conceptlens.messages import amount, logger
from conceptlens.models.classifiers import ClassifierLike, Transform, load_classifier
from conceptlens.probing.identity import classifier_identity
from conceptlens.report.folder import check_folder, staged_run
from conceptlens.report.pages import render
from conceptlens.storage.tables import table_text
from conceptlens.storage.workspace import workspace
from conceptlens.workflows.classifier_explanation import ClassifierExplanation
from modeling_chili import ChiliModel

REGIONS = "regions.csv"
_SHOWN, _SAID = 40, 5  # photos in the report, and on the terminal
_CLASSES, _CONCEPTS, _EXAMPLES = 30, 6, 6


@dataclass
class Question:
    """The options of `explain` that say what to ask of which classifier."""

    classifier: ClassifierLike
    transform: Transform | None
    classes: Classes | None
    target: str | None
    concepts: Concepts | None


def _classes(result: ClassifierExplanation) -> list[dict[str, Any]]:
    """Those with several photos, each with its concepts and some photos' first regions."""
    classes = []
    for name, rows in list(result.summary[result.summary.class_photos > 1].groupby("class", sort=False))[:_CLASSES]:
        own = [pair for pair in result.explained.values() if pair[1].target == name and pair[1].is_explained]
        examples = [
            (sample.shown_name, found.regions[0], alone(sample.open(), found, found.regions[0]))
            for sample, found in spread(own, _EXAMPLES)
        ]
        largest = rows.contribution.abs().nlargest(_CONCEPTS).index.sort_values()
        concepts = rows.loc[largest].to_dict("records")
        classes.append({"name": short_name(str(name)), "concepts": concepts, "examples": examples})
    return classes


def _notes(result: ClassifierExplanation, concepts: Sequence[str]) -> list[str]:
    found, notes = [each for _, each in result.explained.values()], []
    named = {region.concept for each in found for region in each.regions}
    if unexplained := sum(not each.is_explained for each in found):
        notes.append(
            f"In {unexplained} of {amount(len(found), 'photo')} the classifier's answers do not follow the regions: "
            "they look random, or never change. Check that it is trained, and that it gives scores and not just labels."
        )
    if missing := [name for name in concepts if name not in named]:
        notes.append(f"These concepts were not surely found in what the classifier sees: {', '.join(missing[:20])}.")
    if 2 * (wordless := sum(not any(region.concept for region in each.regions) for each in found)) > len(found):
        notes.append(
            f"No everyday word fits any region in {wordless} of {amount(len(found), 'photo')}. To name such regions, "
            "mark a few with `conceptlens teach`, and give the result as --model."
        )
    return notes


def _attribute(attributor: Attributor, work: ResumablePass, target: str | None, concepts: list[str]) -> dict[str, Any]:
    def compute(_places: list[int], images: list[Image.Image]) -> Results:
        return [attributor(image, target, concepts).as_facts() for image in images], {}

    questioner = attributor.questioner
    classifier = classifier_identity(questioner.classifier, questioner.classes, work.journal.processes)
    settings = classifier, questioner.batch_size, target, concepts, attributor.method
    work.work(Sample.open, compute, "Explaining", attributor.scorer.model_identity, settings)
    pairs = (pair for places, chunk in work for pair in zip(places, chunk.facts, strict=True))
    return {work.samples[at].name: (work.samples[at], Attribution.of(facts)) for at, facts in pairs}


def _write(result: ClassifierExplanation, **about: object) -> None:
    explained, notes = list(result.explained.values()), _notes(result, result.concepts)
    cards = [{"name": sample.shown_name, **card(sample.open(), found)} for sample, found in spread(explained, _SHOWN)]
    page = render("attribution.html", cards=cards, classes=_classes(result), count=len(explained), notes=notes, **about)
    with staged_run(result.folder) as folder:
        table = table_text([COLUMNS, *(row for sample, found in explained for row in found.rows(sample.name))])
        (folder / REGIONS).write_text(table, encoding="utf-8", errors="replace", newline="")
        (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
    for note in notes:
        logger.warning(note)
    logger.info("Explained the answers to %s; skipped %d.", amount(len(explained), "image"), len(result.skipped))
    for sample, found in explained[:_SAID]:
        logger.info("  %s: %s", sample.shown_name, found.sentence)


def explain_classifier(
    data: Data,
    out: str | Path | None,
    question: Question,
    load_chili: Callable[..., ChiliModel],
    template: str | None,
    method: str | None,
    images: PhotoPass,
    device: str | None,
) -> ClassifierExplanation:
    photos = PhotoPass(1, images.strict)  # each takes seconds, so each is a part that a killed run keeps
    concepts = [] if question.concepts is None else read_concepts(question.concepts)
    result, listed = ClassifierExplanation(out, concepts, photos.skipped), read_classes(question.classes)
    check_folder(result.folder, [REGIONS], [], [question.concepts, question.classes], data.sources())
    with workspace(out, "explain", device) as space:
        classifier = load_classifier(question.classifier, space.processes.device, question.transform)
        questioner = Questioner(classifier, listed, images.batch_size)
        questioner.require(question.target)
        scorer = Scorer(load_chili(device=space.processes.device), template=template)
        result.bind(data, scorer, scorer.localizer.map_method(method).name)
        attributor, work = Attributor(scorer, questioner, method), ResumablePass(photos, data, space.journal)
        result.explained = _attribute(attributor, work, question.target, concepts)
        if space.processes.is_main:
            _write(result, title=data.name, classifier=classifier.name, skipped=shown_skips(photos.skipped, data))
    return result
