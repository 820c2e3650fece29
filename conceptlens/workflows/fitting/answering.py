"""What `fit` makes of a person's answers and marks."""

from dataclasses import replace
from pathlib import Path

from conceptlens.celf.vocabulary import Entry, Vocabulary
from conceptlens.data import Data, Sample
from conceptlens.data.answers import REJECT, Answers, AnswersLike, classes_of, column_headed, read_answers
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.localization.teaching.from_marks import teach_from_marks
from conceptlens.localization.teaching.support_set import read_support_set
from conceptlens.messages import InputError, logger
from conceptlens.storage.workspace import read_records
from conceptlens.workflows.fitting.config import FitConfig
from conceptlens.workflows.fitting.stages import Stages
from modeling_chili import ChiliModel

_LEAST_MARKED = 2  # photos


def fit_answers(
    source: AnswersLike | None, drop: list[str], data: Data, listed: Vocabulary | None, out: Path
) -> tuple[list[Answers], list[str]]:
    """The answers, and the words to drop: to drop a visual concept is to reject it.

    A visual concept whose heading has no id is the one of that label in `out`.
    """
    names, classes = listed.names if listed else [], classes_of(data)
    dropped = {name: column_headed(name, "--drop", classes, {n.casefold(): n for n in names}) for name in drop}
    rejected = {column.concept: replace(column, name=REJECT) for column in dropped.values() if column.visual}
    read = [] if source is None else read_answers(source, data, names)
    columns = [each for each in read if (each.said or each.name or not each.visual) and each.concept not in rejected]
    columns += rejected.values()
    ids = read_records(out).get("classifier", {}).get("visual_ids", {})
    for column in (column for column in columns if column.visual and not column.id):
        if column.concept not in ids:
            raise InputError(
                f"{column.place}: '{column.concept}' is no visual concept of a classifier in '{out}'. Name the folder "
                "that was reviewed as --out, or download the answers from review.html, which records what you saw."
            )
        column.id = ids[column.concept]
    return columns, [name for name in drop if not dropped[name].visual]


def answered_photos(
    columns: list[Answers], data: Data, everything: Data, scorer: Scorer, images: PhotoPass
) -> list[Sample]:
    """One that has neither label nor caption is not in `data`, and joins no split but train."""
    names = {name for column in columns for name in column.said}
    outside = names - {sample.name for sample in data} - images.skipped.keys()
    others = [replace(s, split=s.split or "train") for s in everything if s.name in outside]
    photos = [*(sample for sample in data if sample.name in names), *scorer.readable(others, images)]
    if tested := sum(sample.split == "test" for sample in photos):
        logger.warning("%d answered photos lie in the test split, so nothing is learnt from them.", tested)
    return photos


def with_answered_words(offered: Vocabulary, config: FitConfig) -> Vocabulary:
    """The words of the answers join those of the captions, and take their spelling. A list of concepts stays."""
    spelt = {name.casefold(): name for name in offered.names}
    words = [column for column in config.answers if not column.visual]
    for column in words:
        column.concept = spelt.get(column.concept.casefold(), column.concept)
    new = [Entry(each.concept) for each in words if each.concept.casefold() not in spelt and config.concepts is None]
    return Vocabulary([*offered.entries, *new], offered.encoder) if new else offered


def with_marks_taught(stages: Stages, data: Data, offered: Vocabulary, images: PhotoPass) -> Stages:
    """A table's points and boxes teach where the classifier's concepts are, as they do in `teach`."""
    learning = data.where(lambda sample: sample.split != "test" and sample.source is not None)
    spelt = {name.casefold(): name for name in offered.names}
    marked = [{mark.concept.casefold() for mark in sample.marks if not mark.is_blank} for sample in learning]
    names = [name for key, name in spelt.items() if sum(key in own for own in marked) >= _LEAST_MARKED]
    if not names:
        return stages
    try:
        _, support = read_support_set(learning, names, images, crop=stages.scorer.model.config.resize == "crop")
    except InputError as error:  # `x` and `y` can mean anything
        logger.warning("The table's marks are not used. %s", error)
        return stages
    scorer = Scorer(ChiliModel.from_model(stages.scorer.model), stages.config.batch_size, stages.scorer.template)
    return replace(stages, scorer=scorer, unseen=teach_from_marks(scorer, names, support, images).unseen)
