"""The steps of an audit, from answered photos to findings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from conceptlens.auditing.associations import failures, hidden
from conceptlens.auditing.cases import Case, Evidence, require_enough
from conceptlens.auditing.classifier_runner import ClassifierRunner
from conceptlens.auditing.findings import strongest_first
from conceptlens.auditing.merging import merged
from conceptlens.auditing.regions import Regions
from conceptlens.auditing.reliance import SHORTCUT, Experiment, Reliance
from conceptlens.auditing.trials import FEWEST_PHOTOS, classes_to_test, trials_of
from conceptlens.encoding import PhotoIndex
from conceptlens.localization.discovery import LOOKED_AT, Discovery, meanings, spread
from conceptlens.measures.association import wilson
from modeling_localizer.background_vocabulary import NEUTRAL_CONCEPTS
from modeling_localizer.presence import PRESENT_FROM

_DISCOVERED, _MOST_DOUBTS = 150, 10


def _discovered(index: PhotoIndex, cases: Sequence[Case]) -> list[str]:
    """From each class in training and later. Answers play no part, or tests would be chosen by their results."""
    rows, groups = spread(range(len(cases)), LOOKED_AT), defaultdict(list)
    for place, row in enumerate(rows):
        groups[cases[row].label, cases[row].judged].append(place)
    return Discovery(index, rows).by_group(list(groups.values()), _DISCOVERED)


class Auditor:
    """Every process makes it. Its `notes` say what could not be tested."""

    def __init__(self, index: PhotoIndex, cases: Sequence[Case], concepts: list[str] | None, notes: list[str]) -> None:
        readable = set(map(id, index.samples))
        cases = [case for case in cases if id(case.sample) in readable]
        require_enough(cases)
        self.index, self.notes, self.named = index, notes, concepts is not None
        concepts = concepts or _discovered(index, cases)
        probabilities = index.presence(index.scorer.parsed(concepts)).numpy()
        notes += index.doubts(index.scorer.parsed(concepts))[:_MOST_DOUBTS] if self.named else []
        self.evidence = evidence = Evidence(list(cases), concepts, probabilities, probabilities >= PRESENT_FROM)
        self._texts = meanings(index.scorer.embed(concepts), index.scorer.embed(NEUTRAL_CONCEPTS)).cpu()
        failing, self.tests = failures(evidence)
        self.findings = merged([*failing, *hidden(evidence)], evidence, self._texts)
        self.reliances: list[Reliance] = []
        self.experiment: Experiment | None = None

        wrong, count = evidence.wrong.sum(), evidence.judged.sum()
        if not wrong:
            notes.append(
                f"There are no errors in the {count} judged photos, so none can be explained. Try harder ones."
            )
        elif not self.tests:
            notes.append(
                f"With {wrong} errors in {count} photos, no concept has enough cases for a test. Give more photos."
            )
        if evidence.judged.all():
            notes.append(
                "What the training data hides was not tested: that needs a train split beside the judged photos."
            )

    def intervene(self, runner: ClassifierRunner, batch_size: int) -> None:
        evidence, tested = self.evidence, classes_to_test(self.evidence, self.findings)
        if len(tested) < len(evidence.classes):
            self.notes.append(f"Photos were changed for {len(tested)} of the {len(evidence.classes)} classes.")
        trials = [
            each for label in tested for each in trials_of(evidence, label, self.findings, self._texts, self.named)
        ]
        self.experiment = Experiment(Regions(evidence, self.index), runner)
        self.reliances = self.experiment.run(trials, batch_size)
        if not self.reliances:
            self.notes.append(f"No photo was changed: that needs a concept in {FEWEST_PHOTOS} photos with one answer.")
        shortcuts = [reliance.finding for reliance in self.reliances if reliance.verdict == SHORTCUT]
        self.findings = strongest_first([*self.findings, *shortcuts])

    def accuracies(self) -> list[dict[str, Any]]:
        """Overall, then for each class, the worst first."""
        evidence, rows = self.evidence, list[dict[str, Any]]()
        for label in [None, *evidence.classes]:
            own = evidence.judged if label is None else evidence.judged & (evidence.labels == label)
            right, count = (own & ~evidence.wrong).sum(), own.sum()
            low, high = map(float, wilson(np.array(right), np.array(count)))
            rows.append(
                {"label": label, "photos": int(count), "accuracy": float(right / count), "low": low, "high": high}
            )
        return [rows[0], *sorted(rows[1:], key=lambda row: row["accuracy"])]
