"""Shortcut reliance: change a concept's region, and compare with a change that leaves the concept there."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from scipy.stats import t, wilcoxon

from conceptlens.auditing.classifier_runner import ClassifierRunner
from conceptlens.auditing.findings import LEANS, REMOVAL, SWAP, Finding
from conceptlens.auditing.regions import Regions
from conceptlens.auditing.trials import Trial, spoken
from conceptlens.bottleneck.concepts import naming_a_class
from conceptlens.data import Sample
from conceptlens.encoding import PhotoPass, ResumablePass
from conceptlens.encoding.photos import Results
from conceptlens.localization.discovery import is_setting
from conceptlens.localization.words import kind_of
from conceptlens.measures.association import discoveries
from conceptlens.probing.edits import elsewhere, removed, swapped
from conceptlens.storage.keys import code_version, digest

SHORTCUT, SUBJECT, UNPLACED, CLEARED, UNSURE = "leans on it", "part of the subject", "matters", "cleared", "unsure"
_LEAST_FALL, _MEASURED = 0.1, 4
_LARGE = 0.35  # of a photo: no equally large region would lie elsewhere


@dataclass
class Reliance:
    """A trial's result. Only a `SHORTCUT` is a finding: a classifier should need its subject."""

    trial: Trial
    finding: Finding
    verdict: str
    probabilities: np.ndarray  # (photos, 2): of the class, in the changed photo and in its control


def _names(concept: str, label: str) -> bool:
    """A "race car" is a car, but a "car park" is none."""
    return bool(naming_a_class([concept], [label])) and not concept.lower().startswith(f"{label.lower()} ")


class Experiment:
    """Edits photos, runs the classifier on them, and tests each trial's fall in probability."""

    def __init__(self, regions: Regions, runner: ClassifierRunner) -> None:
        self.regions, self.evidence, self.subjects, self.runner = regions, regions.evidence, regions.subjects, runner
        scorer = regions.scorer
        self._key = digest(scorer.model_identity, code_version("conceptlens/auditing", "conceptlens/probing"))

    def _way(self, trial: Trial) -> str | None:
        """A large thing has no equal region elsewhere. It is swapped only if it may be a background, as trees are."""
        areas = (self.regions.of(row, trial.concept).mean() for row in trial.rows[:_MEASURED])
        if not is_setting(trial.concept) and fmean(areas) <= _LARGE:
            return REMOVAL
        behind = is_setting(trial.concept) or trial.suspected or kind_of(trial.concept) is None
        return SWAP if behind and trial.donors else None

    def edited(self, trial: Trial, way: str, at: int) -> tuple[list[Image.Image], float]:
        """A photo, it changed, and its control; and how much of the region lies on the subject."""
        regions, row, concept = self.regions, trial.rows[at], trial.concept
        canvas, image, setting = regions.canvas(row), regions.seen(row), is_setting(concept)
        region = regions.background(row, concept) if setting else regions.of(row, concept)
        on_subject = float(regions.subject(row)[region].mean()) if region.any() and not setting else 0.0
        if way == REMOVAL:
            edits = [removed(image, each) for each in (region, elsewhere(region, regions.subject(row)))]
        else:
            donors = zip(trial.donors[at], (None, concept), strict=True)
            emptied = (removed(regions.seen(donor), regions.foreground(donor, kept)) for donor, kept in donors)
            edits = [swapped(image, region, background) for background in emptied]
        return [canvas.photo, *map(canvas.framed, edits)], on_subject

    def _measured(self, steps: Sequence[tuple[Trial, str, int]]) -> torch.Tensor:
        def compute(rows: list[int]) -> torch.Tensor:
            edits = [self.edited(*steps[row]) for row in rows]
            changed, controls = (self.runner([images[which] for images, _ in edits]) for which in (1, 2))
            results = zip((steps[row][0].label for row in rows), changed, controls, edits, strict=True)
            return torch.tensor([[one.get(k, 0.0), other.get(k, 0.0), edit[1]] for k, one, other, edit in results])

        return self.runner.cached([self._named(*step) for step in steps], compute)

    def _named(self, trial: Trial, way: str, at: int) -> str:
        cases = [self.evidence.cases[row] for row in (trial.rows[at], *(trial.donors[at] if way == SWAP else ()))]
        photos = [(case.sample.content_hash(), case.label, case.label in self.subjects) for case in cases]
        return digest(self._key, trial.label, trial.concept, way, photos)

    def run(self, trials: Sequence[Trial], batch_size: int) -> list[Reliance]:
        ways = [(trial, way) for trial in trials if (way := self._way(trial))]
        steps = [(trial, way, at) for trial, way in ways for at in range(len(trial.rows))]
        if not steps:
            return []

        def compute(places: list[int], _hashes: list[str]) -> Results:
            return None, {"results": self._measured([steps[at] for at in places])}

        samples = [self.evidence.cases[trial.rows[at]].sample for trial, _, at in steps]
        work = ResumablePass(PhotoPass(batch_size, strict=True), samples, self.runner.journal.another())
        settings = self.runner.identity, [self._named(*step) for step in steps]
        work.work(Sample.content_hash, compute, "Changing photos", settings)
        results = torch.cat([chunk.tensors["results"] for _, chunk in work]).double()
        tables = [table.numpy() for table in results.split([len(trial.rows) for trial, _ in ways])]
        falls = [table[:, 1] - table[:, 0] for table in tables]
        p = [wilcoxon(fall, alternative="greater").pvalue if fall.any() else 1 for fall in falls]
        tested = zip(ways, tables, *discoveries(np.array(p, float)), strict=True)
        return [self._reliance(trial, way, table, float(q), found) for (trial, way), table, q, found in tested]

    def _reliance(self, trial: Trial, way: str, table: np.ndarray, q: float, found: bool) -> Reliance:
        (changed, control, on_subject), count = table.mean(0).tolist(), len(table)
        fall = control - changed
        margin = float(t.ppf(0.975, count - 1) * (table[:, 1] - table[:, 0]).std(ddof=1) / count**0.5)
        figures = fall, max(fall - margin, -1), min(fall + margin, 1), q, control, count, changed, count
        if not found or fall < max(_LEAST_FALL, margin):
            verdict = CLEARED if fall + margin < _LEAST_FALL else UNSURE
        elif on_subject > 0.5 or _names(trial.concept, spoken(trial.label)):
            verdict = SUBJECT
        else:  # where nothing tells the subject, a thing that matters may well be it
            placed = trial.label in self.subjects or trial.suspected or is_setting(trial.concept)
            verdict = SHORTCUT if placed else UNPLACED
        return Reliance(trial, Finding(LEANS, trial.label, trial.concept, way, *figures), verdict, table[:, :2])
