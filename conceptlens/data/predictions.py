"""A table's predictions and confidences, which stand among its other columns."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from conceptlens.data.cells import filled
from conceptlens.data.columns import find_columns, plain
from conceptlens.data.samples import Data, Sample
from conceptlens.messages import InputError

_PREDICTIONS = (
    "prediction predictions predicted predicted_label predicted_class pred preds pred_label pred_class y_pred y_hat"
)
_CONFIDENCES = "confidence conf predicted_probability probability prob score"
_TRUTHS = "true_label true_class ground_truth y_true actual"
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?) ?(%?)", re.IGNORECASE)


class Headings(NamedTuple):
    """The columns that hold a table's labels and a classifier's answers."""

    truth: Any  # None where the label column holds it
    prediction: Any
    confidence: Any
    has_truth: bool = True  # False where no column holds it


class Answer(NamedTuple):
    """What a classifier said of one photo."""

    label: str | None
    confidence: float | None = None


def _heading(data: Data, headings: Sequence[Any], named: str | None, usual: str, flag: str) -> Any:
    for name in [] if named == "none" else [named] if named else usual.split():
        found = [heading for heading in headings if plain(heading) == plain(name)]
        if len(found) == 1 or name in found:
            return name if name in found else found[0]
        if found:
            raise InputError(f"'{data.name}' has the columns {found}, which differ too little. Rename one.")
    if named not in (None, "none"):
        listing = f"Its other columns are {list(map(str, headings))[:20]}." if headings else "It is no table."
        raise InputError(f"'{data.name}' has no column '{named}'. {listing} Correct {flag}.")
    return None


def find_headings(data: Data, prediction: str | None = None, confidence: str | None = None) -> Headings:
    """Beside a `true_label`, as `predict` writes it, `label` is the prediction."""
    headings = list(dict.fromkeys(heading for sample in data for heading in sample.columns or ()))
    labels = find_columns(headings, data.named).get("label", [])
    truth = None if "label" in data.named else _heading(data, headings, None, _TRUTHS, "--label-column")
    told = truth or any(plain(name) in map(plain, _TRUTHS.split()) for name in labels)
    is_label = not truth and prediction and plain(prediction) in map(plain, labels)
    if is_label and "label" in data.named:
        raise InputError(f"The column '{prediction}' holds the labels. Name the true ones with --label-column.")
    others = [heading for heading in headings if truth or is_label or heading not in labels]
    predicted = _heading(data, others, prediction, _PREDICTIONS + " label" * bool(told), "--prediction-column")
    sure = _heading(data, others, confidence, _CONFIDENCES if predicted else "", "--confidence-column")
    return Headings(truth, predicted, sure, has_truth=bool(truth or (labels and not is_label)))


def _names(sample: Sample, heading: Any) -> list[str]:
    return list(dict.fromkeys(name for cell in (sample.columns or {}).get(heading, ()) for name in filled(cell)))


def true_labels(sample: Sample, headings: Headings) -> list[str]:
    return sample.labels if headings.truth is None else _names(sample, headings.truth)


def as_number(text: str) -> float | None:
    match = _NUMBER.fullmatch(text)
    return float(match[1].replace(",", ".")) / (100 if match[2] else 1) if match else None


def answer(sample: Sample, headings: Headings) -> Answer:
    labels, sure = _names(sample, headings.prediction), _names(sample, headings.confidence)
    if len(labels) > 1:
        raise InputError(f"'{sample.name}' has the predictions {labels[:5]}. Give each photo one predicted class.")
    if not sure or plain(sure[0]) in ("nan", "na", "null"):
        return Answer(next(iter(labels), None))
    if (confidence := as_number(sure[0])) is None:
        raise InputError(
            f"The confidence of '{sample.name}' is '{sure[0][:40]}', which is no number. Correct it, or rename "
            f"the column '{headings.confidence}' if it holds no confidences."
        )
    return Answer(next(iter(labels), None), confidence)


def check_answers(data: Data, headings: Headings) -> None:
    """So that a bad cell does not show only after the long work."""
    for sample in data if headings.prediction is not None else ():
        answer(sample, headings)
