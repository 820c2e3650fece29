"""`teach`: a CHILI model that knows the user's concepts from answers, from marks, or from many unmarked photos."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conceptlens.celf.lists import Concepts, read_concepts
from conceptlens.data import Data, DataLike, read_data
from conceptlens.data.answers import Answers, AnswersLike, read_answers
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.localization.discovery import LOOKED_AT, spread
from conceptlens.localization.learning.mentions import Mentions
from conceptlens.localization.loading import load_chili
from conceptlens.localization.teaching.figures import UNCHECKED
from conceptlens.localization.teaching.from_answers import teach_from_answers
from conceptlens.localization.teaching.from_marks import teach_from_marks
from conceptlens.localization.teaching.lessons import Unseen, refuse_to_forget
from conceptlens.localization.teaching.support_set import SupportExample, marked_concepts, read_support_set
from conceptlens.messages import InputError, logger
from conceptlens.models.resolving import Dtype, ModelLike
from modeling_chili import ChiliModel
from modeling_common.configuration_base import saved_config


def _column_as_answers(data: Data, asked: Sequence[str] | None) -> list[Answers]:
    """A concept column lists all that a photo has, so it answers for every concept."""
    listed = {sample.name: {n.casefold() for n in sample.concepts} for sample in data if sample.concepts is not None}
    names = asked or dict.fromkeys(name for sample in data for name in sample.concepts or ())
    return [
        Answers(name, data.name, {photo: name.casefold() in own for photo, own in listed.items()}) for name in names
    ]


def _answered(
    whole: Data, data: Data, answers: AnswersLike | None, asked: Sequence[str] | None, marked: dict[str, str]
) -> list[Answers]:
    """The concepts that have a yes and a no among the photos to learn from. A mark is a yes."""
    columns = [] if marked else _column_as_answers(data, asked)
    if answers is not None:
        columns += [column for column in read_answers(answers, whole) if not column.visual]
    wanted, merged = {name.casefold(): name for name in asked or ()}, dict[str, Answers]()
    for column in (column for column in columns if not asked or column.concept.casefold() in wanted):
        key = column.concept.casefold()
        marks = {s.name: True for s in data if key in map(str.casefold, marked_concepts(s))}
        own = merged.setdefault(key, Answers((marked | wanted).get(key, column.concept), column.place, marks))
        own.said |= {sample.name: column.said[sample.name] for sample in data if sample.name in column.said}
    if unused := {name for column in columns for name in column.said} - {sample.name for sample in data}:
        logger.warning("%d answered photos lie in another split, and are not used. See --split.", len(unused))
    answered = [column for column in merged.values() if len(set(column.said.values())) == 2]
    if answers is not None and not answered:
        raise InputError(
            f"No concept to teach has both a yes and a no in '{data.name}'. Answer for more of its photos."
        )
    return answered


def _learn(
    scorer: Scorer, data: Data, columns: list[Answers], photos: PhotoPass, unseen: Unseen
) -> dict[str, list[str]]:
    """DATA's other photos help, as they show what the answered ones are like."""
    wanted = {*(name for column in columns for name in column.said), *(s.name for s in spread(data, LOOKED_AT))}
    samples = scorer.readable([replace(s, split="train") for s in data if s.name in wanted], photos)
    mentions = Mentions([], []).with_answers(columns, samples)
    names = [name for name, said in mentions.answers.items() if len({yes for _, yes in said}) == 2]
    return teach_from_answers(scorer, names, samples, mentions, unseen) if names else {}


def teach(
    data: DataLike,
    out: str | Path | None = None,
    *,
    concepts: Concepts | None = None,
    answers: AnswersLike | None = None,
    model: ModelLike | None = None,
    split: str | None = None,
    template: str | None = None,
    self_contained: bool = False,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> ChiliModel:
    """Teach a model your concepts. Its maps and its verdicts then use what was taught.

    The result's `config.results` says how each concept did in photos that were held out, false alarms included.

    Args:
        data: A table of `image`, `concept`, `x` and `y` in pixels; photos with boxes, masks or a concept
            column; or unmarked photos of one kind.
        out: The folder to save the model in.
        concepts: The marked or answered concepts to teach, by default all. For unmarked photos, their parts.
        answers: A table of which photos have which concept, as `review` starts it.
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
    photos, whole = PhotoPass(batch_size, strict), read_data(data).with_images()
    data = whole.split(split or ("train" if "train" in whole.splits else None))
    asked = None if concepts is None else [name.strip('"“”') for name in read_concepts(concepts)]
    marked = {name.casefold(): name for sample in data for name in marked_concepts(sample)}
    columns = _answered(whole, data, answers, asked, marked)
    answered_alone = {column.concept.casefold() for column in columns} - marked.keys()
    names = asked and [name for name in asked if name.casefold() not in answered_alone]
    if columns and not marked and names:
        if answers is not None:
            raise InputError(f"'{names[0]}' needs a yes and a no, or marks. Add them, or leave it out of --concepts.")
        columns, names, answered_alone = [], asked, set()  # they are parts of unmarked photos
    support: list[SupportExample] = []
    if names or (names is None and (marked or not columns)):
        names, support = read_support_set(data, names, photos, crop=False)
    if out is not None:
        ChiliModel.check_destination(out, self_contained)
        if model is None and saved_config(out):
            model = out
            logger.info("Adding to the model in '%s'.", model)
    taught = ChiliModel.from_model(load_chili(model, device=device, dtype=dtype))
    if out is not None:
        refuse_to_forget(out, kept=[*(names or ()), *answered_alone, *(taught.config.taught or ())])
    scorer, places, verdicts, unseen = Scorer(taught, batch_size, template), {}, {}, {}
    if support:
        if taught.config.resize == "crop":
            _, support = read_support_set(data, names, photos, crop=True)
        lesson = teach_from_marks(scorer, names or [], support, photos)
        places, verdicts, unseen = lesson.places, lesson.verdicts, lesson.unseen
    if columns:
        verdicts |= _learn(scorer, data, columns, photos, unseen)
    figures = {name: [*places.get(name, ()), *verdicts.get(name, ())] for name in [*(names or ()), *verdicts]}
    results = {name: "; ".join(found) or UNCHECKED for name, found in figures.items()}
    taught.config.results = {**(taught.config.results or {}), **results}
    for name, figure in results.items():
        logger.info("%s: %s.", name, figure)
    if out is not None:
        taught.save_pretrained(out, self_contained=self_contained or None)
    return taught
