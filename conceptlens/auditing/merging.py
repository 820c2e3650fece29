"""Findings that say the same make one."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from torch.nn.functional import normalize

from conceptlens.auditing.cases import Evidence
from conceptlens.auditing.findings import Finding, strongest_first
from conceptlens.localization.discovery import is_setting, same_as
from conceptlens.measures.association import compare

_SAME_PHOTOS = 0.75  # the correlation from which two concepts pick the same photos
_WITHIN, _ADDS_FROM = 0.8, 0.01


def alike(evidence: Evidence, texts: torch.Tensor, concept: str, rows: np.ndarray) -> set[str]:
    """The concepts that mean the same, or that pick the same of these photos. `texts` are their `meanings`."""
    column, present = evidence.concepts.index(concept), torch.from_numpy(evidence.present[rows]).float()
    centred = normalize(present - present.mean(0), dim=0)
    same = same_as(column, torch.from_numpy(evidence.probabilities), texts) | (
        centred[:, column] @ centred >= _SAME_PHOTOS
    )
    return {concept, *(evidence.concepts[at] for at in same.nonzero().flatten().tolist())}


def _explains(evidence: Evidence, first: Finding, other: Finding) -> bool:
    """As "forest" does "bush": the other's photos lie among the first's, and there it makes no difference."""
    rows, outcome = first.compared(evidence)
    outer, inner = first.holding(evidence)[rows], other.holding(evidence)[rows]
    if is_setting(first.concept) != is_setting(other.concept) or outer[inner].mean() < _WITHIN:
        return False
    strata = 2 * np.unique(evidence.labels[rows], return_inverse=True)[1] + outer
    return not compare(inner[:, None], outcome[rows, None], strata).p[0] <= _ADDS_FROM


def merged(findings: Iterable[Finding], evidence: Evidence, texts: torch.Tensor) -> list[Finding]:
    """Each under the name of the strongest that says the same."""
    kept = defaultdict[tuple[str | None, ...], list[tuple[Finding, set[str]]]](list)
    for finding in strongest_first(findings):
        siblings = kept[finding.kind, finding.label, finding.condition, finding.prediction]
        same = (first for first, names in siblings if finding.concept in names or _explains(evidence, first, finding))
        if first := next(same, None):
            first.also.append(finding.concept)
        else:
            rows, _ = finding.compared(evidence)
            siblings.append((finding, alike(evidence, texts, finding.concept, rows)))
    return strongest_first(finding for siblings in kept.values() for finding, _ in siblings)
