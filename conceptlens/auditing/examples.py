"""The photos that a report shows for its findings."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from conceptlens.auditing.auditor import Auditor
from conceptlens.auditing.cases import Case
from conceptlens.auditing.findings import ABSENT, CLASS, CONFUSION, GROUP, Finding
from conceptlens.auditing.reliance import Experiment, Reliance
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.localization.cards import Cards
from conceptlens.localization.words import kind_of

_DRAWN, _DRAWN_PER_CLASS = 30, 3


class Example(NamedTuple):
    """A photo under a finding, with its caption."""

    picture: Picture
    name: str
    text: str


def to_draw(findings: Sequence[Finding]) -> list[int]:
    """The strongest, but each class's first of each sort before any second. Groups come first: they have no name."""
    seen, places = Counter[tuple[str | None, str, bool]](), []
    for at, finding in enumerate(findings):
        sort = finding.label, finding.kind, finding.condition in (CLASS, CONFUSION)
        seen[sort] += 1
        places.append((0 if finding.condition == GROUP else seen[sort], at))
    return [at for place, at in sorted(places) if place <= _DRAWN_PER_CLASS][:_DRAWN]


def _chosen(auditor: Auditor, finding: Finding) -> list[tuple[int, bool]]:
    """Four photos that make the point and two that stand against them, each with whether it meets the condition."""
    cases = auditor.everything
    (own, outcome), meets = finding.compared(cases), finding.holding(cases)
    sure = np.array([case.answer.confidence or 0 for case in cases.cases]).argsort().argsort() / len(own)
    clarity = np.zeros(len(own))
    if finding.concept:
        clarity = auditor.clarity[:, cases.concepts.index(finding.concept)] * (-1 if finding.condition == ABSENT else 1)
    elif finding.condition == GROUP:
        clarity = 100 * (auditor.embeddings @ auditor.embeddings[own & meets & outcome].mean(0)).numpy()

    def clearest(rows: np.ndarray, holds: bool, count: int) -> list[tuple[int, bool]]:
        found = np.flatnonzero(own & rows & auditor.counted & (meets == holds))
        clear = clarity[found] if holds else -clarity[found]
        return [(row, holds) for row in found[np.lexsort((-sure[found], -clear.round()))][:count].tolist()]

    if finding.condition in (CLASS, CONFUSION):
        return clearest(outcome, True, 4) + clearest(~cases.wrong, True, 2)
    return clearest(outcome, True, 4) + clearest(~outcome, False, 2)


def _changed(reliance: Reliance, experiment: Experiment) -> list[Example]:
    """The photos with the middle and the greatest fall."""
    trial, way, examples = reliance.trial, reliance.finding.condition, []
    order = np.argsort(reliance.probabilities[:, 1] - reliance.probabilities[:, 0], kind="stable")
    for at in order[[len(order) // 2, -1]].tolist():
        case, (changed, control) = experiment.evidence.cases[trial.rows[at]], reliance.probabilities[at]
        texts = (
            "as it is" if case.judged else "as it is (training photo)",
            f"{way}: {changed:.0%}",
            f"control: {control:.0%}",
        )
        pictures = (Picture(thumbnail(image)) for image in experiment.edited(trial, way, at)[0])
        examples += [
            Example(picture, case.sample.shown_name, text) for picture, text in zip(pictures, texts, strict=True)
        ]
    return examples


def _caption(case: Case) -> str:
    if not case.judged:
        return "training photo"
    said = "right" if case.answer.label == case.label else f"{case.label} taken for {case.answer.label}"
    sure = case.answer.confidence
    return said if sure is None else f"{said} ({sure:.0%})" if 0 <= sure <= 1 else f"{said} ({sure:g})"


def examples_of(findings: Sequence[Finding], auditor: Auditor) -> dict[int, list[Example]]:
    """By the places of the findings that are drawn."""
    cards, tried = Cards(auditor.index.scorer), {each.finding: each for each in auditor.reliances}

    def example(finding: Finding, row: int, meets: bool) -> Example:
        case, concept = auditor.everything.cases[row], finding.concept
        has_it = bool(concept) and meets != (finding.condition == ABSENT)
        is_mapped = has_it and kind_of(concept) != "picture"
        picture = cards.pictures(case.sample, [concept])[0] if is_mapped else Picture(thumbnail(case.sample.preview()))
        about = f"{'with' if has_it else 'without'} {concept} · " if concept else ""
        return Example(picture, case.sample.shown_name, about + _caption(case))

    def examples(finding: Finding) -> list[Example]:
        if finding in tried and auditor.experiment:
            return _changed(tried[finding], auditor.experiment)
        return [example(finding, *each) for each in _chosen(auditor, finding)]

    drawn = tqdm(to_draw(findings), "Drawing", unit="finding", delay=2, disable=None)
    return {at: examples(findings[at]) for at in drawn}
