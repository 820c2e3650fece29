"""Which concepts to test by changing photos, on which photos, and with which other photos' backgrounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from conceptlens.auditing.cases import Evidence
from conceptlens.auditing.findings import ABSENT, FAILS, FALSE_POSITIVES, Finding
from conceptlens.auditing.merging import alike
from conceptlens.localization.discovery import is_setting, spread
from conceptlens.localization.words import kind_of
from modeling_localizer.concept_grammar import parse_concept
from modeling_localizer.presence import PRESENT_FROM, UNSURE_FROM

MOST_CLASSES, FEWEST_PHOTOS = 10, 8
_PHOTOS, _FEWEST_DONORS, _SUSPECTS, _NAMED = 24, 3, 2, 8
_RECOGNISED_FROM = 0.75  # the AUC of a class's name among the photos


@dataclass(frozen=True)
class Trial:
    """`rows` are photos that hold the concept and were answered with the label, or else were trained on with it."""

    label: str
    concept: str
    rows: list[int]
    donors: list[tuple[int, int]]  # for each row, a photo without the concept and one with it; none if there are few
    suspected: bool  # whether another finding points to it


def spoken(label: str) -> str:
    return label.split(",")[0].replace("_", " ").strip() or label


def recognised(evidence: Evidence, label: str, probabilities: np.ndarray) -> bool:
    """Whether the backbone finds a class by its name and its probabilities. If so, that name's map is the subject."""
    own = evidence.labels == label
    found = any(map(str.isalpha, label)) and np.median(probabilities[own]) >= PRESENT_FROM
    return bool(found and (own.all() or roc_auc_score(own, probabilities) >= _RECOGNISED_FROM))


def classes_to_test(evidence: Evidence, findings: Sequence[Finding]) -> list[str]:
    """Those with the strongest findings, then those that are most often answered wrongly."""
    by_errors = sorted(evidence.classes, key=lambda label: -(evidence.wrong & (evidence.answers == label)).sum())
    return list(dict.fromkeys([*(each.label for each in findings if each.label), *by_errors]))[:MOST_CLASSES]


def _donors(evidence: Evidence, label: str, column: int, rows: list[int]) -> list[tuple[int, int]]:
    """Of the same class if it has enough, so that what is left of a donor's subject cannot change the answer."""
    for among in (evidence.labels == label, True):
        without = np.flatnonzero(among & (evidence.probabilities[:, column] < UNSURE_FROM)).tolist()
        having = np.flatnonzero(among & evidence.present[:, column]).tolist()
        if min(len(without), len(having)) >= _FEWEST_DONORS:
            first, second = (cycle(spread(each, len(rows))[::-1]) for each in (without, having))
            return [(next(first), next(other for other in second if other != row)) for row in rows]
    return []


def trials_of(
    evidence: Evidence, label: str, findings: Sequence[Finding], texts: torch.Tensor, named: bool
) -> Iterator[Trial]:
    """The likeliest suspects; then `named` concepts, or this answer's own setting and thing and its usual setting."""
    answered, others = (evidence.judged & rows for rows in (evidence.answers == label, evidence.answers != label))
    counts, trained = evidence.present[answered].sum(0), ~evidence.judged & (evidence.labels == label)
    telling = counts / max(answered.sum(), 1) - evidence.present[others].sum(0) / max(others.sum(), 1)
    ranked = [evidence.concepts[at] for at in np.argsort(-telling, kind="stable") if counts[at] >= FEWEST_PHOTOS]
    suspects = [
        f.concept
        for f in findings
        if f.label == label and f.concept and (f.kind != FAILS or f.condition in (ABSENT, FALSE_POSITIVES))
    ]
    # Kinds of picture and denials have no region.
    left = {name for name in [*ranked, *suspects] if kind_of(name) != "picture" and parse_concept(name).subject}
    settings, things = ([name for name in ranked if is_setting(name) == each] for each in (True, False))
    usual = sorted(settings, key=lambda name: -counts[evidence.concepts.index(name)])
    for names, most in [
        (suspects, _SUSPECTS),
        *([(ranked, _NAMED)] if named else [(settings, 1), (usual, 1), (things, 1)]),
    ]:
        for name in islice((name for name in names if name in left), most):
            left -= alike(evidence, texts, name, answered)
            column = evidence.concepts.index(name)
            having = np.flatnonzero((answered | trained) & evidence.present[:, column])
            rows = having[np.lexsort((-evidence.probabilities[having, column], trained[having]))][:_PHOTOS].tolist()
            if len(rows) >= FEWEST_PHOTOS:
                yield Trial(label, name, rows, _donors(evidence, label, column, rows), name in suspects)
