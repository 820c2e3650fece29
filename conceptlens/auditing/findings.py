"""What an audit finds, in words that keep "goes with" and "causes" apart."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conceptlens.auditing.cases import Evidence
from conceptlens.measures.association import Comparison

FAILS, LEANS, HIDES = "fails", "leans", "hides"
CLASS, CONFUSION, GROUP = "class", "confusion", "group"  # the conditions that name no concept
PRESENT, ABSENT, FALSE_POSITIVES, SWAP, REMOVAL = "present", "absent", "lure", "swap", "removal"
_PRESENCE, _ABSENCE = ("presence", "with", "without"), ("absence", "without", "with")
COLUMNS = (
    "concept", "class", "kind", "condition", "effect", "low", "high", "q", "share", "photos", "other_share",
    "other_photos", "also", "finding", "prediction",
)  # fmt: skip


@dataclass(eq=False)
class Finding:
    """`share` of `photos` stands against `other_share` of `other_photos`: error rates, probabilities or frequencies."""

    kind: str
    label: str | None  # None for all classes
    concept: str
    condition: str
    effect: float
    low: float
    high: float
    q: float
    share: float
    photos: int
    other_share: float
    other_photos: int
    also: list[str] = field(default_factory=list)
    prediction: str | None = None  # where it is about one wrong answer
    members: np.ndarray | None = None  # of a group or of a lean, among all the cases

    @classmethod
    def of(
        cls, kind: str, label: str | None, concept: str, condition: str, result: Comparison, at: int, q: float
    ) -> "Finding":
        """From one of a comparison's columns."""
        figures = {name: values[at].item() for name, values in result._asdict().items() if name != "p"}
        return cls(kind, label, concept, condition, q=float(q), **figures)

    def compared(self, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        return compared(evidence, self.kind, self.label, self.condition, self.prediction)

    def holding(self, evidence: Evidence) -> np.ndarray:
        """The photos that meet its condition."""
        if self.members is not None:
            return self.members
        if not self.concept:
            return np.ones_like(evidence.judged)
        return evidence.present[:, evidence.concepts.index(self.concept)] != (self.condition == ABSENT)

    def behind(self, everything: Evidence) -> np.ndarray:
        """Its errors, its training photos, or the photos that were changed."""
        if self.kind == LEANS:
            return self.holding(everything)
        rows, outcome = self.compared(everything)
        return rows & outcome & self.holding(everything)

    @property
    def title(self) -> str:
        """In a few words, to follow its class."""
        verb = "fails" if self.prediction is None else f"taken for {self.prediction}"
        titles = {
            CLASS: "fails as a whole",
            CONFUSION: verb,
            GROUP: f"{verb} on photos like these",
            ABSENT: f"{verb} without {self.concept}",
            FALSE_POSITIVES: f"wrongly chosen with {self.concept}",
            PRESENT: f"{verb if self.kind == FAILS else 'was trained'} with {self.concept}",
        }
        return titles.get(self.condition, f"leans on {self.concept}")

    @property
    def _shares(self) -> tuple[str, str]:
        """Across classes the second is weighted, and so no count."""
        first = f"{round(self.share * self.photos)} of {self.photos} ({self.share:.0%})"
        if self.label is None or self.condition == FALSE_POSITIVES:
            return first, f"{self.other_share:.0%} of the same classes' photos"
        return first, f"{round(self.other_share * self.other_photos)} of {self.other_photos} ({self.other_share:.0%})"

    def _failure(self) -> str:
        name, label, (first, second) = f"“{self.concept}”", f"“{self.label}”", self._shares
        scope = "" if self.label is None else f" on {label}"
        if self.condition == CLASS:
            return f"{label} fails as a whole: {first} of its photos are wrong, and {second} of the others."
        if self.condition == CONFUSION:
            return (
                f"{label} is taken for “{self.prediction}” in {first} photos, where errors dealt by lot would give "
                f"{self.other_share:.0%}."
            )
        if self.condition == GROUP:
            return (
                f"Errors{scope} gather in a group of like photos that no word fits: {first} photos in it are wrong, "
                f"and {second} outside it."
            )
        if self.condition == FALSE_POSITIVES:
            return (
                f"Being taken for {label} goes with {name}: it happens to {first} photos of other classes with it, "
                f"and to {second} without it."
            )
        if self.prediction is not None:
            return (
                f"Taking {label} for “{self.prediction}” goes with {name}: it happens to {first} photos with it, and "
                f"to {second} without it."
            )
        state, having, lacking = _ABSENCE if self.condition == ABSENT else _PRESENCE
        return (
            f"Errors{scope} go with the {state} of {name}: "
            f"{first} photos {having} it are wrong, and {second} {lacking} it."
        )

    @property
    def sentence(self) -> str:
        name, label = f"“{self.concept}”", f"“{self.label}”"
        if self.kind == FAILS:
            return self._failure()
        if self.kind == HIDES:
            first, second = self._shares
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
        texts = {"class": self.label or "", "also": "; ".join(self.also), "prediction": self.prediction or ""}
        cells = {**vars(self), **texts, "finding": self.sentence}
        return {name: cells[name] for name in COLUMNS}


def compared(
    evidence: Evidence, kind: str, label: str | None, condition: str, prediction: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The photos of a test, and those of all that show its outcome: an error, or being trained on."""
    if condition == FALSE_POSITIVES:
        return evidence.judged & (evidence.labels != label), evidence.answers == label
    own = np.ones_like(evidence.judged) if label is None else evidence.labels == label
    if kind != FAILS:
        return own, ~evidence.judged
    return own & evidence.judged, evidence.wrong if prediction is None else evidence.answers == prediction


def strongest_first(findings: Iterable[Finding]) -> list[Finding]:
    """Failing classes, then the rest: by the least effect that the photos allow, a difference of shares for all."""
    return sorted(findings, key=lambda finding: (finding.condition != CLASS, -finding.low))
