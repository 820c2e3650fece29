"""The photos that a report shows for its findings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from conceptlens.auditing.cases import Evidence
from conceptlens.auditing.findings import ABSENT, LEANS, Finding, compared
from conceptlens.auditing.reliance import Experiment, Reliance
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.localization.cards import Cards
from conceptlens.localization.words import kind_of

_DRAWN, _DRAWN_PER_CLASS = 18, 3


class Example(NamedTuple):
    """A photo under a finding, with its caption."""

    picture: Picture
    name: str
    text: str


def to_draw(findings: Sequence[Finding]) -> list[int]:
    """The strongest, but each class's first of each kind before any second."""
    seen, places = Counter[tuple[str | None, str]](), []
    for at, finding in enumerate(findings):
        seen[finding.label, finding.kind] += 1
        places.append((seen[finding.label, finding.kind], at))
    return [at for place, at in sorted(places) if place <= _DRAWN_PER_CLASS][:_DRAWN]


def _chosen(evidence: Evidence, finding: Finding) -> list[tuple[int, bool]]:
    """Four photos that make the point and two that stand against them, each with whether it holds the concept."""
    column, there = evidence.concepts.index(finding.concept), finding.condition != ABSENT
    own, outcome = compared(evidence, finding.kind, finding.label, finding.condition)
    sure = np.array([case.answer.confidence or 0 for case in evidence.cases]).argsort().argsort() / len(own)

    def clearest(rows: np.ndarray, holds: bool, count: int) -> list[tuple[int, bool]]:
        found = np.flatnonzero(own & rows & (evidence.present[:, column] == holds))
        clear = evidence.probabilities[found, column] if holds else 1 - evidence.probabilities[found, column]
        return [(row, holds) for row in found[np.lexsort((-sure[found], -clear.round(1)))][:count].tolist()]

    return clearest(outcome, there, 4) + clearest(~outcome, not there, 2)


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


def examples_of(
    findings: Sequence[Finding],
    evidence: Evidence,
    cards: Cards,
    reliances: Sequence[Reliance],
    experiment: Experiment | None,
) -> dict[int, list[Example]]:
    """By the places of the findings that are drawn."""
    drawn = to_draw(findings)
    chosen = {at: _chosen(evidence, findings[at]) for at in drawn if findings[at].kind != LEANS}
    wanted = defaultdict[int, set[str]](set)
    for at, rows in chosen.items():
        for row, holds in rows:
            wanted[row] |= {findings[at].concept} if holds and kind_of(findings[at].concept) != "picture" else set()
    pictures: dict[tuple[int, str], Picture] = {}
    for row, concepts in tqdm(wanted.items(), "Drawing", unit="image", delay=2, disable=None):
        sample, names = evidence.cases[row].sample, sorted(concepts)
        pictures |= zip([(row, name) for name in names], cards.pictures(sample, names) if names else [], strict=True)
        pictures[row, ""] = Picture(thumbnail(sample.open()))

    def example(row: int, holds: bool, concept: str) -> Example:
        case = evidence.cases[row]
        said = "right" if case.answer.label == case.label else f"{case.label} taken for {case.answer.label}"
        sure = case.answer.confidence
        said += "" if sure is None else f" ({sure:.0%})" if 0 <= sure <= 1 else f" ({sure:g})"
        text = f"{'with' if holds else 'without'} {concept} · {said if case.judged else 'training photo'}"
        return Example(pictures.get((row, concept), pictures[row, ""]), case.sample.shown_name, text)

    examples = {at: [example(*each, findings[at].concept) for each in rows] for at, rows in chosen.items()}
    tried = {id(reliance.finding): reliance for reliance in reliances}
    return examples | {
        at: _changed(tried[id(findings[at])], experiment) for at in drawn if at not in chosen and experiment
    }
