"""The steps of an audit, from answered photos to findings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import logit
from scipy.stats import binom

from conceptlens.auditing.associations import earns_its_word, failures, hidden
from conceptlens.auditing.cases import Case, Evidence, require_enough
from conceptlens.auditing.classifier_runner import ClassifierRunner
from conceptlens.auditing.confusions import confusions, failing_classes
from conceptlens.auditing.counting import counted_cases
from conceptlens.auditing.findings import ABSENT, CLASS, CONFUSION, FAILS, Finding, strongest_first
from conceptlens.auditing.merging import merged
from conceptlens.auditing.regions import Regions
from conceptlens.auditing.reliance import SHORTCUT, Experiment, Reliance
from conceptlens.auditing.slices import beyond_words, failing_slices
from conceptlens.auditing.trials import FEWEST_PHOTOS, classes_to_test, trials_of
from conceptlens.cleaning.duplicates import cached_originals
from conceptlens.cleaning.suspects import Suspect, find_suspects
from conceptlens.encoding import PhotoIndex
from conceptlens.localization.discovery import LOOKED_AT, Discovery, meanings, spread
from conceptlens.measures.association import FALSE_DISCOVERIES, wilson
from conceptlens.probing.steadiness import AT_RANDOM
from modeling_common.lexicon import NEUTRAL_CONCEPTS
from modeling_localizer.presence import PRESENT_FROM

_DISCOVERED, _MOST_DOUBTS, _TAKEN_FOR, _TO_TELL_CHANCE = 150, 10, 2, 20
_COMMON = 2 / 3  # of the photos
_PROMINENCE = 50  # log odds for a cosine of 1


def _discovered(index: PhotoIndex, cases: Sequence[Case], counted: np.ndarray) -> list[str]:
    """From each class in training and later. Answers play no part, or tests would be chosen by their results."""
    rows, groups = spread(np.flatnonzero(counted).tolist(), LOOKED_AT), defaultdict(list)
    for place, row in enumerate(rows):
        groups[cases[row].label, cases[row].judged].append(place)
    return Discovery(index, rows).by_group(list(groups.values()), _DISCOVERED)


class Auditor:
    """Every process makes it. Its `notes` say what could not be tested.

    `everything` holds all the cases, and `evidence` those that count in the tests.
    """

    def __init__(self, index: PhotoIndex, cases: Sequence[Case], concepts: list[str] | None, notes: list[str]) -> None:
        readable = set(map(id, index.samples))
        cases = [case for case in cases if id(case.sample) in readable]
        require_enough(cases)
        self.index, self.notes, self.named = index, notes, concepts is not None
        scorer, self.embeddings = index.scorer, index.embeddings()
        self.originals = cached_originals(scorer.encoder, index.samples, self.embeddings)
        self.counted = counted_cases(cases, self.originals, notes)
        concepts = concepts or _discovered(index, cases, self.counted)
        probabilities = index.presence(scorer.parsed(concepts)).numpy()
        texts = scorer.embed(concepts)
        # Of the photos that have a concept, those that are about it as a whole show it best.
        self.clarity = (
            logit(probabilities.clip(1e-4, 1 - 1e-4)) + _PROMINENCE * (self.embeddings @ texts.cpu().T).numpy()
        )
        notes += index.doubts(scorer.parsed(concepts))[:_MOST_DOUBTS] if self.named else []
        self.everything = Evidence(list(cases), concepts, probabilities, probabilities >= PRESENT_FROM)
        self.evidence = self.everything.among(self.counted)
        self._texts = meanings(texts, scorer.embed(NEUTRAL_CONCEPTS)).cpu()
        self.reliances: list[Reliance] = []
        self.experiment: Experiment | None = None
        self._find()
        self._note_what_is_untested()

    def _find(self) -> None:
        """From the errors: the classes and pairs that they fall in, their concepts, and what no word fits."""
        evidence, confused = self.evidence, strongest_first(confusions(self.evidence))
        failing, self.tests = failures(evidence, confused)
        found = [each for each in (*failing, *hidden(evidence)) if self.named or earns_its_word(each, evidence)]
        by_concept = merged(found, evidence, self._texts)
        slices = failing_slices(self.everything, self.counted, self.embeddings.numpy())
        unnamed = beyond_words(slices, self.everything, self.covered(by_concept))
        self.findings = strongest_first([*failing_classes(evidence), *confused, *by_concept, *unnamed])

    def covered(self, findings: Iterable[Finding]) -> np.ndarray:
        """The errors that are behind any of these. The lack of a rare concept would cover all, and explains none."""
        cases, covered = self.everything, np.zeros_like(self.counted)
        for finding in (each for each in findings if each.kind == FAILS):
            rows, _ = finding.compared(cases)
            if finding.condition != ABSENT or finding.holding(cases)[rows].mean() <= _COMMON:
                covered |= finding.behind(cases)
        return covered

    @property
    def coverage(self) -> str:
        wrong, covered = self.everything.wrong.sum(), self.covered(self.findings).sum()
        causes = self.covered(each for each in self.findings if each.condition not in (CLASS, CONFUSION)).sum()
        return (
            f"The findings cover {covered} of the {wrong} errors, {causes} of them by a concept or a group of like "
            f"photos. {wrong - covered} remain unexplained."
        )

    def _note_what_is_untested(self) -> None:
        evidence, notes = self.evidence, self.notes
        wrong, count = evidence.wrong.sum(), evidence.judged.sum()
        if not self.everything.wrong.any():
            notes.append(
                f"There are no errors in the {count} judged photos, so none can be explained. Try harder ones."
            )
        elif not self.tests:
            notes.append(
                f"With {wrong} errors in {count} photos, no concept has enough cases for a test. Give more photos."
            )
        if _is_chance(evidence):
            notes.append(
                "The answers are right no more often than if they were drawn at random. Check that the classifier is "
                "trained, and that its classes are in the order of --classes."
            )
        if evidence.judged.all():
            notes.append(
                "What the training data hides was not tested: that needs a train split beside the judged photos."
            )

    def intervene(self, runner: ClassifierRunner, batch_size: int) -> None:
        evidence, tested = self.evidence, classes_to_test(self.evidence, self.findings)
        if runner.journal.processes.gather(runner.is_random(evidence.cases))[0]:
            self.notes.append(f"{AT_RANDOM}, and audit again. Until then, what it leans on cannot be tested.")
            return
        if len(tested) < len(evidence.classes):
            self.notes.append(f"Photos were changed for {len(tested)} of the {len(evidence.classes)} classes.")
        trials = [
            each for label in tested for each in trials_of(evidence, label, self.findings, self._texts, self.named)
        ]
        self.experiment = Experiment(Regions(evidence, self.index, self.counted, runner.view), runner)
        self.reliances = self.experiment.run(trials, batch_size)
        if not self.reliances:
            self.notes.append(f"No photo was changed: that needs a concept in {FEWEST_PHOTOS} photos with one answer.")
        shortcuts = [reliance for reliance in self.reliances if reliance.verdict == SHORTCUT]
        for each in shortcuts:
            each.finding.members = np.isin(np.arange(len(self.counted)), np.flatnonzero(self.counted)[each.trial.rows])
        self.findings = strongest_first([*self.findings, *(each.finding for each in shortcuts)])

    def suspects(self) -> list[Suspect]:
        labels = [[label] for label in self.everything.labels]
        return find_suspects(self.index.samples, labels, self.embeddings, self.originals)

    def accuracies(self) -> list[dict[str, Any]]:
        """Overall, then for each class, the worst first. An interval is as wide as the photos that count leave it."""
        everything, rows = self.everything, list[dict[str, Any]]()
        for label in [None, *everything.classes]:
            own = everything.judged if label is None else everything.judged & (everything.labels == label)
            accuracy, counted = float(1 - everything.wrong[own].mean()), max((own & self.counted).sum(), 1)
            low, high = map(float, wilson(np.array(accuracy * counted), np.array(counted)))
            taken_for = Counter(everything.answers[own & everything.wrong]).most_common(_TAKEN_FOR if label else 0)
            figures = {"photos": int(own.sum()), "accuracy": accuracy, "low": low, "high": high}
            rows.append({"label": label, **figures, "taken_for": taken_for})
        return [rows[0], *sorted(rows[1:], key=lambda row: row["accuracy"])]


def _is_chance(evidence: Evidence) -> bool:
    """Whether the answers would be right as often if they were shuffled, and are often wrong."""
    labels, answers = (Counter(each[evidence.judged]) for each in (evidence.labels, evidence.answers))
    count, wrong = labels.total(), int(evidence.wrong.sum())
    by_chance = sum(labels[name] * answers[name] for name in labels) / count**2
    is_tried = len(labels) > 1 and count >= _TO_TELL_CHANCE and wrong > count / 3
    return is_tried and bool(binom.sf(count - wrong - 1, count, by_chance) > FALSE_DISCOVERIES)
