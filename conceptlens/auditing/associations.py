"""The concepts that go with errors, and those that go with a label in training alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conceptlens.auditing.cases import Evidence
from conceptlens.auditing.findings import ABSENT, FAILS, FALSE_POSITIVES, HIDES, PRESENT, Finding, compared
from conceptlens.localization.discovery import SURE
from conceptlens.measures.association import FALSE_DISCOVERIES, Comparison, compare, discoveries

# In a large set nearly anything differs a little. These are the least differences worth a reader's time.
_MORE_ERRORS, _TIMES_THE_ERRORS, _MORE_OFTEN = 0.05, 2, 0.2
_MOST_MISTAKEN_FOR = 50  # classes; each of these tests reads all photos


class _Tests(NamedTuple):
    """One comparison for every concept, and which differences are large enough to report."""

    label: str | None
    condition: str
    result: Comparison
    matters: np.ndarray
    prediction: str | None = None


def _findings(kind: str, concepts: list[str], family: list[_Tests]) -> Iterator[Finding]:
    q, reported = discoveries(np.stack([tests.result.p for tests in family]))
    for row, at in zip(*np.nonzero(reported & np.stack([tests.matters for tests in family])), strict=True):
        label, condition, result, _, prediction = family[row]
        yield replace(Finding.of(kind, label, concepts[at], condition, result, at, q[row, at]), prediction=prediction)


def _errors(evidence: Evidence, label: str | None, condition: str, prediction: str | None = None) -> _Tests:
    """Photos of several classes are compared within each, or a hard class's concepts would win."""
    rows, outcome = compared(evidence, FAILS, label, condition, prediction)
    strata = evidence.labels[rows] if label is None or condition == FALSE_POSITIVES else None
    result = compare(evidence.present[rows] != (condition == ABSENT), outcome[rows, None], strata)
    matters = result.effect >= np.minimum(_MORE_ERRORS, (_TIMES_THE_ERRORS - 1) * result.other_share)
    return _Tests(label, condition, result, matters & (result.effect > 0), prediction)


def failures(evidence: Evidence, confusions: Sequence[Finding] = ()) -> tuple[list[Finding], int]:
    """With the number of tests. A concept that goes with a class's errors is not told again for its `confusions`."""
    classes = evidence.classes
    scopes = [None, *classes] if classes[1:] else classes
    family = [_errors(evidence, label, condition) for label in scopes for condition in (PRESENT, ABSENT)]
    family += [_errors(evidence, each.label, PRESENT, each.prediction) for each in confusions[:_MOST_MISTAKEN_FOR]]
    if len(classes) > 2:  # of two classes, what is taken for one is what the other fails on
        mistaken_for = Counter(evidence.answers[evidence.wrong])
        mistaken = [
            label for label, count in mistaken_for.most_common(_MOST_MISTAKEN_FOR) if label in classes and count > 2
        ]
        family += [_errors(evidence, label, FALSE_POSITIVES) for label in mistaken]
    found = list(_findings(FAILS, evidence.concepts, family))
    of_classes = {(each.label, each.concept, each.condition) for each in found if each.prediction is None}
    found = [each for each in found if not each.prediction or (each.label, each.concept, PRESENT) not in of_classes]

    def repeats_a_class(overall: Finding) -> bool:
        told = {each.label for each in found if (each.concept, each.condition) == (overall.concept, overall.condition)}
        rows = evidence.judged & np.array([label not in told for label in evidence.labels])
        if len(told) != 2:
            return False
        group = overall.holding(evidence)[rows, None]
        return not compare(group, evidence.wrong[rows, None], evidence.labels[rows]).p[0] <= FALSE_DISCOVERIES

    count = sum(int((~np.isnan(tests.result.p)).sum()) for tests in family)
    return [finding for finding in found if finding.label is not None or not repeats_a_class(finding)], count


def hidden(evidence: Evidence) -> list[Finding]:
    """A concept must go with the label in training, be rarer in its judged photos, and go with it less there."""
    judged, present, family = evidence.judged, evidence.present, []
    for label in evidence.classes if not judged.all() else ():
        own = evidence.labels == label
        before, after = (compare(own[rows, None], present[rows]) for rows in (~judged, judged))
        fall = compare(~judged[own, None], present[own])
        weaker = before.effect - after.effect >= _MORE_OFTEN
        matters = (before.effect >= _MORE_OFTEN) & (fall.effect >= _MORE_OFTEN) & weaker
        family.append(_Tests(label, PRESENT, fall._replace(p=np.maximum(before.p, fall.p)), matters))
    return list(_findings(HIDES, evidence.concepts, family)) if family else []


def earns_its_word(finding: Finding, evidence: Evidence) -> bool:
    """Whether the photos that show the concept surely do. Errors are odd photos, in which words are often guessed."""
    column, (rows, outcome) = evidence.concepts.index(finding.concept), finding.compared(evidence)
    showing = rows & evidence.present[:, column] & (outcome != (finding.condition == ABSENT))
    return bool(showing.any() and np.median(evidence.probabilities[showing, column]) >= SURE)
