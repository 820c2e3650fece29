"""Groups of like photos that fail, for the errors that no word fits."""

import numpy as np

from conceptlens.auditing.cases import Evidence
from conceptlens.auditing.findings import FAILS, GROUP, Finding, strongest_first
from conceptlens.localization.discovery import spread
from conceptlens.measures.association import FALSE_ALARMS, compare, discoveries
from conceptlens.measures.clusters import k_means

_COUNTS = (2, 4, 8, 16)  # of clusters; errors may fill half of a class, or a corner of it
_PHOTOS_EACH, _FITTED_ON, _MOST_CLASSES = 6, 2000, 50
_MORE_ERRORS, _FEWEST_ERRORS = 0.15, 4


def _clusters(embeddings: np.ndarray, scope: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """(photos, clusters), of several sizes. Answers play no part, or tests would be chosen by their results."""
    rows = spread(np.flatnonzero(scope & counted).tolist(), _FITTED_ON)
    members = np.zeros((len(scope), sum(_COUNTS)), bool)
    for start, count in zip(np.cumsum([0, *_COUNTS]), _COUNTS, strict=False):
        if len(rows) >= count * _PHOTOS_EACH:
            clusters = k_means(embeddings[rows], count, 2)
            members[np.flatnonzero(scope), start + clusters.predict(embeddings[scope])] = True
    return members


def failing_slices(everything: Evidence, counted: np.ndarray, embeddings: np.ndarray) -> list[Finding]:
    """Across the classes, and within those that have most errors."""
    judged, wrong, labels = everything.judged, everything.wrong, everything.labels
    names, errors = np.unique(labels[wrong & counted].astype(str), return_counts=True)
    worst = [
        str(names[at]) for at in np.argsort(-errors, kind="stable")[:_MOST_CLASSES] if errors[at] >= _FEWEST_ERRORS
    ]
    scopes: list[str | None] = [*worst, *[None] * bool(everything.classes[1:] and len(errors))]
    tests = []
    for label in scopes:
        scope = judged if label is None else judged & (labels == label)
        members, rows = _clusters(embeddings, scope, counted), scope & counted
        tests.append((members, compare(members[rows], wrong[rows, None], labels[rows] if label is None else None)))
    if not tests:
        return []
    q, reported = discoveries(np.stack([result.p for _, result in tests]), FALSE_ALARMS / 4)
    found = []
    for row, at in np.argwhere(reported):
        members, result = tests[row]
        if result.effect[at] >= _MORE_ERRORS:
            found.append(Finding.of(FAILS, scopes[row], "", GROUP, result, at, q[row, at]))
            found[-1].members = members[:, at]
    return found


def beyond_words(slices: list[Finding], everything: Evidence, named: np.ndarray) -> list[Finding]:
    """Those most of whose errors are not yet `named` by a concept, nor shown by a stronger slice."""
    kept, shown = [], named.copy()
    for finding in strongest_first(slices):
        errors = finding.behind(everything)
        if (errors & ~shown).sum() >= max(errors.sum() / 2, _FEWEST_ERRORS - 1):
            kept.append(finding)
            shown |= errors
    return kept
