"""The photos that are worth a second look, as `suspects.csv` and the reports list them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from conceptlens.cleaning.outliers import OUTLIER_FROM, outlier_scores
from conceptlens.cleaning.wrong_labels import wrong_labels
from conceptlens.data import Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.messages import amount
from conceptlens.storage.tables import table_text

SUSPECTS = "suspects.csv"
LABEL, OUTLIER, DUPLICATE = KINDS = "label", "outlier", "duplicate"
COLUMNS = "image", "kind", "suggestion", "label", "score"
_DOUBTED_FROM = 0.05  # the probability that a label is wrong
_FEWEST = 4  # distinct photos of a class, below which all would look wrong
_SHOWN = {LABEL: 12, OUTLIER: 6, DUPLICATE: 6}


@dataclass(frozen=True)
class Suspect:
    """`score` is the probability of a wrong label, an outlier's distance, or a duplicate's cosine to its `original`."""

    sample: Sample
    label: str
    kind: str
    score: float
    suggestion: str = ""
    original: Sample | None = None

    def row(self) -> tuple[str, str, str, str, float]:
        suggestion = self.original.name if self.original else self.suggestion
        return self.sample.name, self.kind, suggestion, self.label, round(self.score, 4)


def _wrongly_labelled(
    samples: Sequence[Sample], labels: Sequence[Sequence[str]], embeddings: torch.Tensor, units: torch.Tensor
) -> Iterator[Suspect]:
    if any(len(own) > 1 for own in labels):  # a missing label is another question
        return
    distinct = {(own[0], unit) for own, unit in zip(labels, units.tolist(), strict=True) if own}
    sizes = Counter(label for label, _ in distinct)
    classes = sorted(name for name, size in sizes.items() if size >= _FEWEST)
    numbers = {name: number for number, name in enumerate(classes)}
    rows = [row for row, own in enumerate(labels) if own and own[0] in numbers]
    if len(classes) < 2:
        return
    odds, others = wrong_labels(embeddings[rows], torch.tensor([numbers[labels[row][0]] for row in rows]), units[rows])
    for at in odds.argsort(descending=True, stable=True)[: int((odds.sigmoid() >= _DOUBTED_FROM).sum())].tolist():
        yield Suspect(samples[rows[at]], labels[rows[at]][0], LABEL, float(odds[at].sigmoid()), classes[others[at]])


def find_suspects(
    samples: Sequence[Sample], labels: Sequence[Sequence[str]], embeddings: torch.Tensor, originals: np.ndarray
) -> list[Suspect]:
    """The likeliest first within each kind. An outlier has no right label here, so none is suggested."""
    units, embeddings = torch.from_numpy(originals), embeddings.float()
    distances = outlier_scores(embeddings, units).tolist()
    outliers, duplicates = [], []
    for row, (sample, own, first) in enumerate(zip(samples, labels, originals.tolist(), strict=True)):
        if distances[row] >= OUTLIER_FROM:
            outliers.append(Suspect(sample, ", ".join(own), OUTLIER, distances[row]))
        if first != row:
            cosine = min(float(embeddings[row] @ embeddings[first]), 1)
            duplicates.append(Suspect(sample, ", ".join(own), DUPLICATE, cosine, original=samples[first]))
    belonging = [own if distance < OUTLIER_FROM else [] for own, distance in zip(labels, distances, strict=True)]
    for each in (outliers, duplicates):
        each.sort(key=lambda suspect: -suspect.score)
    return [*_wrongly_labelled(samples, belonging, embeddings, units), *outliers, *duplicates]


def suspects_table(suspects: Sequence[Suspect]) -> str:
    return table_text([COLUMNS, *(each.row() for each in suspects)])


def counted(suspects: Sequence[Suspect]) -> str:
    """As in "2 doubtful labels, 1 outlier and 0 duplicates"."""
    kinds = Counter(each.kind for each in suspects)
    labels, outliers, duplicates = map(amount, (kinds[kind] for kind in KINDS), ("doubtful label", OUTLIER, DUPLICATE))
    return f"{labels}, {outliers} and {duplicates}"


def shown_suspects(suspects: Sequence[Suspect], photos: bool = True) -> dict[str, object]:
    """What `suspects.html` shows: the first of each kind, each with its photo and with the one that it repeats."""

    def pictures(suspect: Suspect) -> list[Picture]:
        return [Picture(thumbnail(each.preview())) for each in (suspect.sample, suspect.original) if each and photos]

    firsts = {kind: [each for each in suspects if each.kind == kind][:most] for kind, most in _SHOWN.items()}
    cards = {kind: [(each, pictures(each)) for each in own] for kind, own in firsts.items() if own}
    return {"counted": counted(suspects), "cards": cards}
