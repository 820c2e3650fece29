"""The classes that fail as a whole, and the pairs that are confused."""

import numpy as np
import pandas as pd
from scipy.stats import binom

from conceptlens.auditing.cases import Evidence
from conceptlens.auditing.findings import CLASS, CONFUSION, FAILS, Finding
from conceptlens.measures.association import FALSE_ALARMS, REACHABLE, compare, discoveries, wilson

_MORE_ERRORS, _TIMES_THE_ERRORS = 0.1, 1.5
_OF_ITS_PHOTOS, _OF_ITS_ERRORS, _FEWEST = 0.05, 0.25, 3


def confusion_matrix(evidence: Evidence) -> pd.DataFrame:
    """The judged photos that are wrong, by label and by answer."""
    counts = pd.crosstab(evidence.labels[evidence.wrong], evidence.answers[evidence.wrong])
    answers = sorted({*evidence.classes, *counts.columns})
    return counts.reindex(index=evidence.classes, columns=answers, fill_value=0)


def failing_classes(evidence: Evidence) -> list[Finding]:
    """Each class's errors against those of all the others."""
    numbers = np.searchsorted(evidence.classes, evidence.labels[evidence.judged].astype(str))
    result = compare(numbers[:, None] == np.arange(len(evidence.classes)), evidence.wrong[evidence.judged, None])
    q, reported = discoveries(result.p, FALSE_ALARMS / 2)
    matters = result.effect >= np.maximum(_MORE_ERRORS, (_TIMES_THE_ERRORS - 1) * result.other_share)
    return [
        Finding.of(FAILS, evidence.classes[at], "", CLASS, result, at, q[at])
        for at in np.flatnonzero(reported & matters).tolist()
    ]


def confusions(evidence: Evidence) -> list[Finding]:
    """Each pair's count against what errors dealt by lot would give. Of two classes, that is the class's own test."""
    matrix = confusion_matrix(evidence)
    if len(matrix.columns) < 3 or not evidence.wrong.any():
        return []
    counts = matrix.to_numpy()
    sizes = pd.Series(evidence.labels[evidence.judged]).value_counts()[matrix.index].to_numpy()[:, None]
    by_lot = counts.sum() / sizes.sum() / (len(matrix.columns) - 1)
    is_tested = (matrix.index.to_numpy()[:, None] != matrix.columns.to_numpy()) & (by_lot**sizes <= REACHABLE)
    q, reported = discoveries(np.where(is_tested, binom.sf(counts - 1, sizes, by_lot), np.nan), FALSE_ALARMS / 4)
    least = np.maximum(_OF_ITS_PHOTOS * sizes, _OF_ITS_ERRORS * counts.sum(1, keepdims=True)).clip(_FEWEST)
    found = []
    for row, column in np.argwhere(reported & (counts >= least)):
        count, size = counts[row, column], int(sizes[row, 0])
        effect, low, high = (float(share - by_lot) for share in (count / size, *wilson(count, np.array(size))))
        figures = effect, low, high, float(q[row, column]), float(count / size), size, float(by_lot), size
        found.append(Finding(FAILS, matrix.index[row], "", CONFUSION, *figures, prediction=matrix.columns[column]))
    return found
