"""Which concepts to test by changing photos, on which photos, and with which other photos' backgrounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from conceptlens.chili.discovery.choosing import SETTINGS, spread
from conceptlens.chili.discovery.words import kinds
from conceptlens.evaluation.auditing.cases import Evidence
from conceptlens.evaluation.auditing.findings import FAILS, Finding, alike
from modeling_chili.presence import PRESENT_FROM, UNSURE_FROM
from modeling_chili.wording import read

MOST_CLASSES, FEWEST_PHOTOS = 10, 8
_PHOTOS, _FEWEST_DONORS, _SUSPECTS, _NAMED = 24, 3, 2, 8
_RECOGNISED_FROM = 0.75  # the AUC of a class's name among the photos


@dataclass(frozen=True)
class Trial:
    """`rows` are photos that hold the concept and were given the label as their answer."""

    label: str
    concept: str
    rows: list[int]
    donors: list[tuple[int, int]]  # for each row, a photo without the concept and one with it; none if there are few
    suspected: bool  # whether another finding points to it


def kind_of(concept: str) -> str | None:
    return kinds().get(concept.lower(), kinds().get(concept))


def spoken(label: str) -> str:
    return label.split(",")[0].replace("_", " ").strip() or label


def recognised(evidence: Evidence, label: str, chances: np.ndarray) -> bool:
    """Whether the backbone finds a class by its name, given that name's chances. If so, its map is the subject."""
    own = evidence.labels == label
    found = any(map(str.isalpha, label)) and np.median(chances[own]) >= PRESENT_FROM
    return bool(found and (own.all() or roc_auc_score(own, chances) >= _RECOGNISED_FROM))


def classes_to_test(evidence: Evidence, findings: Sequence[Finding]) -> list[str]:
    """Those with the strongest findings, then those that are most often answered wrongly."""
    by_errors = sorted(evidence.classes, key=lambda label: -(evidence.wrong & (evidence.answers == label)).sum())
    return list(dict.fromkeys([*(each.label for each in findings if each.label), *by_errors]))[:MOST_CLASSES]


def _donors(evidence: Evidence, label: str, column: int, rows: list[int]) -> list[tuple[int, int]]:
    """Of the same class if it has enough, so that what is left of a donor's subject cannot change the answer."""
    for among in (evidence.labels == label, True):
        without = np.flatnonzero(among & (evidence.chances[:, column] < UNSURE_FROM)).tolist()
        having = np.flatnonzero(among & evidence.present[:, column]).tolist()
        if min(len(without), len(having)) >= _FEWEST_DONORS:
            first, second = (cycle(spread(each, len(rows))[::-1]) for each in (without, having))
            return [(next(first), next(other for other in second if other != row)) for row in rows]
    return []


def trials_of(
    evidence: Evidence, label: str, findings: Sequence[Finding], texts: torch.Tensor, named: bool
) -> Iterator[Trial]:
    """The likeliest suspects, then the setting and the thing that most set this answer apart; or `named` concepts."""
    answered, others = (evidence.judged & rows for rows in (evidence.answers == label, evidence.answers != label))
    counts = evidence.present[answered].sum(0)
    telling = counts / max(answered.sum(), 1) - evidence.present[others].sum(0) / max(others.sum(), 1)
    ranked = [evidence.concepts[at] for at in np.argsort(-telling, kind="stable") if counts[at] >= FEWEST_PHOTOS]
    left = {name for name in ranked if kind_of(name) != "picture" and read(name).shown}  # the others have no region
    suspects = [f.concept for f in findings if f.label == label and (f.kind != FAILS or f.condition == "absent")]
    settings, things = ([name for name in ranked if (kind_of(name) in SETTINGS) == each] for each in (True, False))
    for names, most in [(suspects, _SUSPECTS), *([(ranked, _NAMED)] if named else [(settings, 1), (things, 1)])]:
        for name in islice((name for name in names if name in left), most):
            left -= alike(evidence, texts, name, answered)
            column = evidence.concepts.index(name)
            having = np.flatnonzero(answered & evidence.present[:, column])
            rows = having[np.argsort(-evidence.chances[having, column], kind="stable")][:_PHOTOS].tolist()
            yield Trial(label, name, rows, _donors(evidence, label, column, rows), name in suspects)
