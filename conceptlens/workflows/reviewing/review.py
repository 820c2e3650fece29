"""The `review` function."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from conceptlens.celf.lists import Concepts, listed_vocabulary
from conceptlens.data import Data, DataLike, Sample, read_data
from conceptlens.data.answers import REVIEWED, Answers, AnswersLike, read_columns
from conceptlens.data.splits import recorded_splits
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.localization.discovery import LOOKED_AT, spread
from conceptlens.localization.loading import chili_of
from conceptlens.messages import InputError, amount, logger
from conceptlens.models.resolving import Dtype, ModelLike, Models
from conceptlens.report.pages import inline_page
from conceptlens.storage.workspace import ANSWERED, refuse_to_replace, workspace
from conceptlens.workflows.fitting.splitting import Plan, Splitter, has_captions
from conceptlens.workflows.reviewing.sheet import COUNT, MOST_CONCEPTS, MOST_PHOTOS, NOTHING_TO_ASK, make_sheet
from modeling_chili import ChiliClassifier
from modeling_common.staging import staged

_PAGE, _TABLE = "review.html", "answers.csv"


@dataclass(repr=False)
class Review:
    """The result of `review`: the `photos` and the `concepts` that it asks of. In a notebook it shows the page."""

    folder: Path
    photos: list[str]
    concepts: list[str]

    def _repr_html_(self) -> str:
        return inline_page(self.folder / _PAGE)


def askable(data: Data, scorer: Scorer, images: PhotoPass, seed: int = 0, splits: Path | None = None) -> list[Sample]:
    """Readable photos that `fit` and `teach` learn from: none that a fit has held out, or would hold out."""
    tested = set()
    if splits:
        tested = {s.name for s, split in zip(data, recorded_splits(splits, data), strict=True) if split == "test"}
    elif not data.splits & {"validation", "test"}:
        plan = Plan([], any(sample.concepts for sample in data) and not any(map(has_captions, data)))
        if any(sample.labels or plan.describes(sample) for sample in data):
            with suppress(InputError):  # nor can `fit` split it
                splitter = Splitter(data, plan, seed, scorer, images)
                scorer.encoder.fill(*scorer.encoder.lacking(splitter.photos, []))  # whole, as `fit` will need them
                tested = {sample.name for sample in splitter.split() if sample.split == "test"}
    learnt_from = data.where(lambda sample: sample.split in (None, "train") or "train" not in data.splits)
    samples = [sample for sample in learnt_from if sample.name not in tested and sample.source is not None]
    if not samples:
        raise InputError(f"All photos of '{data.name}' are held out for testing. Give the ones that it learns from.")
    return scorer.readable(spread(samples, LOOKED_AT), images)


def _earlier(data: Data, sources: list[AnswersLike]) -> list[Answers]:
    """Of two answers to one question, the later source's counts."""
    merged: dict[str, Answers] = {}
    for column in (column for source in sources for column in read_columns(source, data)):
        if column.said or column.name:
            before = merged.get(column.concept.casefold(), column)
            said = before.said | column.said if before.id == column.id else column.said
            merged[column.concept.casefold()] = replace(column, said=said)
    return list(merged.values())


def review(
    data: DataLike,
    out: str | Path,
    *,
    concepts: Concepts | None = None,
    model: ModelLike | None = None,
    count: int = COUNT,
    answers: AnswersLike | None = None,
    seed: int = 0,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> Review:
    """Pick the photos most worth answering, and write `review.html` and `answers.csv`, to fill in either.

    The first round picks varied photos. With a model that has learnt the concepts, it picks where that is least sure.

    Args:
        data: The photos that `fit` or `teach` will get, in any form that `read_data` takes.
        out: The folder to write. Answers that are already in its `answers.csv` are carried on.
        concepts: What to ask of each photo: a list, a comma-separated string or a file. The default is the model's.
        model: What `fit` or `teach` wrote, or a backbone. A classifier's visual concepts can be named or rejected.
        count: The photos to ask of.
        answers: Earlier answers to carry on. Those of a folder of `fit` are found there.
        seed: The one that `fit` will get, so that no photo of its test split is picked.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.review("labelled-photos", "review", concepts=["red crown", "long tail"]).photos
    """
    words = None if concepts is None else listed_vocabulary(concepts).names
    if not 1 <= count <= MOST_PHOTOS or len(words or ()) > MOST_CONCEPTS:
        raise InputError(
            f"One round asks of 1 to {MOST_PHOTOS} photos and up to {MOST_CONCEPTS} concepts. Ask of fewer."
        )
    if words is None and model is None and answers is None:
        raise InputError(NOTHING_TO_ASK)
    data, images, folder = read_data(data).with_images(), PhotoPass(batch_size, strict), Path(out)
    refuse_to_replace(folder, [_PAGE, _TABLE, REVIEWED], [concepts], data.sources())
    with workspace(folder, "review", device) as space:
        models = Models(model, device=space.processes.device, dtype=dtype)
        splits = models.splits_file(ChiliClassifier) if ChiliClassifier in models else None
        found = [path for path in (splits and splits.with_name(ANSWERED), folder / _TABLE) if path and path.is_file()]
        earlier = _earlier(data, [*found, *([] if answers is None else [answers])])
        classifier = models.load(ChiliClassifier) if ChiliClassifier in models else None
        scorer = Scorer(chili_of(models), batch_size)
        samples = askable(data, scorer, images, seed, splits)
        sheet = make_sheet(scorer, classifier, data, samples, words, earlier, count, seed)
        if space.processes.is_main:
            texts = {_TABLE: sheet.table, _PAGE: sheet.page} | ({REVIEWED: json.dumps(sheet.ids)} if sheet.ids else {})
            with staged(folder, "review", last=_PAGE) as new:
                for name, text in texts.items():
                    (new / name).write_text(
                        text, "utf-8-sig" if name == _TABLE and not text.isascii() else "utf-8", "replace", ""
                    )
    asked = amount(len(sheet.concepts), "concept"), amount(len(sheet.photos), "photo")
    logger.info("It asks of %s in %s. Answer on the page or in %s, then give fit or teach --answers.", *asked, _TABLE)
    return Review(folder, sheet.photos, sheet.concepts)
