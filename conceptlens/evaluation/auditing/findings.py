"""What an audit finds, in words that keep "goes with" and "causes" apart."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from conceptlens.chili.discovery.choosing import same_as
from conceptlens.evaluation.auditing.cases import Evidence

FAILS, LEANS, HIDES = "fails", "leans", "hides"
SWAP, REMOVAL = "swap", "removal"
COLUMNS = (
    "concept", "class", "kind", "condition", "effect", "low", "high", "q", "share", "photos", "other_share",
    "other_photos", "also", "finding",
)  # fmt: skip
_SAME_PHOTOS = 0.75  # the correlation from which two concepts pick the same photos


@dataclass
class Finding:
    """`share` of `photos` stands against `other_share` of `other_photos`: error rates, probabilities or frequencies."""

    kind: str
    label: str | None  # None for all classes
    concept: str
    condition: str  # "present" or "absent"; for a lean, how the photos were changed
    effect: float
    low: float
    high: float
    q: float
    share: float
    photos: int
    other_share: float
    other_photos: int
    also: list[str] = field(default_factory=list)

    @property
    def sentence(self) -> str:
        name, label = f"“{self.concept}”", f"“{self.label}”"
        first, second = (
            f"{round(share * count)} of {count} ({share:.0%})"
            for share, count in ((self.share, self.photos), (self.other_share, self.other_photos))
        )
        if self.kind == FAILS:
            with_it, without = ("with", "without") if self.condition == "present" else ("without", "with")
            return (
                f"Errors{f' on {label}' * (self.label is not None)} go with the {self.condition[:-1]}ce of {name}: "
                f"{first} photos {with_it} it are wrong, and {second} {without} it."
            )
        if self.kind == HIDES:
            return (
                f"{name} goes with {label} in training more than later: it is in {first} training photos of that "
                f"class, and in {second} judged ones."
            )
        change, control = ("Swapping", "another that has it") if self.condition == SWAP else ("Taking away", "")
        control = f"the same region is swapped for {control}" if control else "as much is taken away elsewhere"
        return (
            f"{change} {name} {'causes a fall in' if self.effect > 0 else 'does not lower'} the probability of "
            f"{label}: it is then {self.other_share:.0%} on {self.photos} photos, and {self.share:.0%} when {control}."
        )

    def row(self) -> dict[str, Any]:
        cells = {**vars(self), "class": self.label or "", "also": "; ".join(self.also), "finding": self.sentence}
        return {name: cells[name] for name in COLUMNS}


def strongest_first(findings: Iterable[Finding]) -> list[Finding]:
    """By the least effect that the photos allow, which is a difference of shares for every kind."""
    return sorted(findings, key=lambda finding: -finding.low)


def alike(evidence: Evidence, texts: torch.Tensor, concept: str, rows: np.ndarray) -> set[str]:
    """The concepts that mean the same, or that pick the same of these photos. `texts` are their `meanings`."""
    column = evidence.concepts.index(concept)
    centred = torch.nn.functional.normalize(
        (present := torch.tensor(evidence.present[rows]).float()) - present.mean(0), dim=0
    )
    same = same_as(column, torch.tensor(evidence.chances), texts) | (centred[:, column] @ centred >= _SAME_PHOTOS)
    return {concept, *(evidence.concepts[at] for at in same.nonzero().flatten().tolist())}


def merged(findings: Iterable[Finding], evidence: Evidence, texts: torch.Tensor) -> list[Finding]:
    """Synonyms make one finding, under the strongest's name."""
    kept: dict[tuple[str, str | None, str], list[tuple[Finding, set[str]]]] = {}
    for finding in strongest_first(findings):
        rivals = kept.setdefault((finding.kind, finding.label, finding.condition), [])
        if first := next((first for first, names in rivals if finding.concept in names), None):
            first.also.append(finding.concept)
            continue
        rows = evidence.judged | (finding.kind == HIDES)
        rows = rows if finding.label is None else rows & (evidence.labels == finding.label)
        rivals.append((finding, alike(evidence, texts, finding.concept, rows)))
    return strongest_first(finding for rivals in kept.values() for finding, _ in rivals)
