"""What `audit` returns in Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from conceptlens.auditing import findings
from conceptlens.auditing.auditor import Auditor
from conceptlens.auditing.examples import examples_of
from conceptlens.cleaning import suspects
from conceptlens.messages import InputError
from conceptlens.report.drawing import figure_of
from conceptlens.report.folder import folder_of
from conceptlens.report.pages import inline_page
from conceptlens.report.plots import accuracy_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEANINGS = [*findings.COLUMNS[: findings.COLUMNS.index("also")], "verdict"]
_PREDICTIONS = ["image", "label", "prediction", "confidence", "correct", "counted"]


class Audit:
    """The result of `audit`. In a notebook it shows the report inline.

    `findings`, `leanings` and `suspects` hold what their CSV files do, `predictions` has a row for each judged photo,
    and `notes` say what could not be tested.
    """

    def __init__(self, out: str | Path | None, skipped: dict[str, str], notes: list[str]) -> None:
        self.folder, self.skipped, self.notes = folder_of(self, out), skipped, notes
        self.findings = pd.DataFrame(columns=findings.COLUMNS)
        self.leanings = pd.DataFrame(columns=_LEANINGS)
        self.suspects = pd.DataFrame(columns=suspects.COLUMNS)
        self.predictions = pd.DataFrame(columns=_PREDICTIONS)
        self.concepts: list[str] = []
        self._auditor: Auditor | None = None

    def fill(self, auditor: Auditor | None, found: Sequence[suspects.Suspect]) -> None:
        """There is no `auditor` where only the labels were checked."""
        self.suspects = pd.DataFrame([each.row() for each in found], columns=suspects.COLUMNS)
        if auditor is None:
            return
        self._auditor, self.concepts = auditor, auditor.evidence.concepts
        self.findings = pd.DataFrame([each.row() for each in auditor.findings], columns=findings.COLUMNS)
        tried = [{**each.finding.row(), "verdict": each.verdict} for each in auditor.reliances]
        self.leanings = pd.DataFrame(tried, columns=_LEANINGS)
        self.predictions = self._rows(auditor.everything.judged)

    @property
    def _audited(self) -> Auditor:
        if self._auditor is None:
            raise InputError("Only the labels were checked: see `suspects`. Findings need predictions or a classifier.")
        return self._auditor

    def _rows(self, chosen: np.ndarray) -> pd.DataFrame:
        rows = []
        for at in np.flatnonzero(chosen):
            case = self._audited.everything.cases[at]
            correct = case.answer.label == case.label if case.judged else None
            rows.append((case.sample.name, case.label, *case.answer, correct, bool(self._audited.counted[at])))
        return pd.DataFrame(rows, columns=_PREDICTIONS)

    def _finding(self, number: int) -> findings.Finding:
        found = self._audited.findings
        if not isinstance(number, int | np.integer) or not -len(found) <= number < len(found):
            raise InputError(
                f"There is no finding {number!r}. Give the number of one of the {len(found)} rows, from 0."
            )
        return found[number]

    def photos(self, finding: int = 0) -> pd.DataFrame:
        """The photos behind a row of `findings`, as in `predictions`: its errors, or those trained on or changed.

        >>> conceptlens.audit("predictions.csv").photos(0).image
        """
        return self._rows(self._finding(finding).behind(self._audited.everything))

    def plot(self, finding: int | None = None) -> "Figure":
        """A matplotlib figure of the accuracy by class, or of the photos that show a row of `findings`.

        >>> conceptlens.audit("predictions.csv").plot().savefig("accuracy.png")
        """
        if finding is None:
            return accuracy_figure(self._audited.accuracies())
        shown = self._finding(finding)
        examples = examples_of([shown], self._audited)[0]
        return figure_of([(example.text, example.picture, False) for example in examples], shown.sentence)

    def _repr_html_(self) -> str:
        return inline_page(self.folder / "report.html")
