"""Which photos count in the tests: one of each clip or group, since its others are no further evidence."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from conceptlens.auditing.cases import FEWEST_PHOTOS, Case
from conceptlens.cleaning.duplicates import units


def counted_cases(cases: Sequence[Case], originals: np.ndarray, notes: list[str]) -> np.ndarray:
    """A group is stood for by the first of its photos that is right or wrong as most of them are."""
    groups = defaultdict(list)
    for row, (case, unit) in enumerate(zip(cases, units([case.sample for case in cases], originals), strict=True)):
        # Near duplicates with other labels differ in what matters. A user's group may share its errors regardless.
        groups[unit, case.judged, None if case.sample.group else case.label].append(row)
    counted = np.zeros(len(cases), bool)
    for rows in groups.values():
        outcomes = [cases[row].answer.label == cases[row].label for row in rows]
        counted[rows[outcomes.index(Counter(outcomes).most_common(1)[0][0])]] = True
    judged = np.array([case.judged for case in cases])
    if (count := (counted & judged).sum()) < judged.sum():
        kind = "Photos of one group" if any(case.sample.group for case in cases) else "Near-identical photos"
        few = " That is too few to tell much: give photos of more scenes." * int(count < FEWEST_PHOTOS)
        notes.append(f"{kind} count once in the tests and the findings, so {judged.sum()} count as {count}.{few}")
    return counted
