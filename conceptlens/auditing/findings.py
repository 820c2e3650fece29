"""What an audit finds, in words that keep "goes with" and "causes" apart."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conceptlens.auditing.cases import Evidence

FAILS, LEANS, HIDES = "fails", "leans", "hides"
ABSENT, FALSE_POSITIVES, SWAP, REMOVAL = "absent", "lure", "swap", "removal"
_PRESENCE, _ABSENCE = ("presence", "with", "without"), ("absence", "without", "with")
COLUMNS = (
    "concept", "class", "kind", "condition", "effect", "low", "high", "q", "share", "photos", "other_share",
    "other_photos", "also", "finding",
)  # fmt: skip


@dataclass
class Finding:
    """`share` of `photos` stands against `other_share` of `other_photos`: error rates, probabilities or frequencies."""

    kind: str
    label: str | None  # None for all classes
    concept: str
    condition: str  # "present" or "absent"; "lure" if it goes with the class's false positives; how photos were changed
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
        if self.condition == FALSE_POSITIVES:
            return (
                f"Being taken for {label} goes with {name}: it happens to {first} photos of other classes with it, "
                f"and to {second} without it."
            )
        if self.kind == FAILS:
            scope = "" if self.label is None else f" on {label}"
            state, with_it, without = _ABSENCE if self.condition == ABSENT else _PRESENCE
            return (
                f"Errors{scope} go with the {state} of {name}: "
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


def compared(evidence: Evidence, kind: str, label: str | None, condition: str) -> tuple[np.ndarray, np.ndarray]:
    """The photos behind an association, and in which of all photos its outcome shows: an error, or being trained on."""
    if condition == FALSE_POSITIVES:
        return evidence.judged & (evidence.labels != label), evidence.answers == label
    own = np.ones_like(evidence.judged) if label is None else evidence.labels == label
    return (own & evidence.judged, evidence.wrong) if kind == FAILS else (own, ~evidence.judged)


def strongest_first(findings: Iterable[Finding]) -> list[Finding]:
    """By the least effect that the photos allow, which is a difference of shares for every kind."""
    return sorted(findings, key=lambda finding: -finding.low)
