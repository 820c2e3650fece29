"""The concepts that go with errors, and those that go with a label in training alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from conceptlens.evaluation.auditing.cases import Evidence
from conceptlens.evaluation.auditing.findings import FAILS, HIDES, Finding
from conceptlens.measures.association import FALSE_DISCOVERIES, Comparison, compare, discoveries

# In a large set nearly anything differs a little. These are the least differences worth a reader's time.
_MORE_ERRORS, _TIMES_THE_ERRORS, _MORE_OFTEN = 0.05, 2, 0.2


class _Tests(NamedTuple):
    label: str | None
    condition: str
    result: Comparison
    matters: np.ndarray


def _findings(kind: str, concepts: list[str], family: list[_Tests]) -> Iterator[Finding]:
    q, reported = discoveries(np.stack([tests.result.p for tests in family]))
    for row, at in zip(*np.nonzero(reported & np.stack([tests.matters for tests in family])), strict=True):
        label, condition, result, _ = family[row]
        hits, count, other_hits, other_count, effect, low, high, _ = (values[at].item() for values in result)
        shares = hits / count, count, other_hits / other_count, other_count
        yield Finding(kind, label, concepts[at], condition, effect, low, high, q[row, at].item(), *shares)


def _errors(evidence: Evidence, rows: np.ndarray, group: np.ndarray, by_class: bool) -> Comparison:
    return compare(group[rows], evidence.wrong[rows, None], evidence.labels[rows] if by_class else None)


def failures(evidence: Evidence) -> tuple[list[Finding], int]:
    """With the number of tests. Overall, photos are compared within classes, or a hard class's concepts would win."""
    groups, family = {"present": evidence.present, "absent": ~evidence.present}, []
    for label in [None, *evidence.classes] if evidence.classes[1:] else evidence.classes:
        rows = evidence.judged if label is None else evidence.judged & (evidence.labels == label)
        for condition, group in groups.items():
            result = _errors(evidence, rows, group, by_class=label is None)
            usual = result.other_hits / np.maximum(result.other_photos, 1)
            matters = result.effect >= np.minimum(_MORE_ERRORS, (_TIMES_THE_ERRORS - 1) * usual)
            family.append(_Tests(label, condition, result, matters))
    found = list(_findings(FAILS, evidence.concepts, family))

    def repeats_a_class(overall: Finding) -> bool:
        told = {each.label for each in found if (each.concept, each.condition) == (overall.concept, overall.condition)}
        rows = evidence.judged & np.array([label not in told for label in evidence.labels])
        group = groups[overall.condition][:, [evidence.concepts.index(overall.concept)]]
        return len(told) == 2 and not _errors(evidence, rows, group, by_class=True).p[0] <= FALSE_DISCOVERIES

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
        family.append(_Tests(label, "present", fall._replace(p=np.maximum(before.p, fall.p)), matters))
    return list(_findings(HIDES, evidence.concepts, family)) if family else []
