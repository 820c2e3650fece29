"""The hallucination probe (section 3.2 of the CHILI paper): does a score follow the concept, or its usual class?"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from conceptlens.data import Sample
from conceptlens.evaluation.annotations import NothingToJudgeError, Presence
from conceptlens.evaluation.answers import ScoreTable
from conceptlens.evaluation.triplets import SYNSETS, Triplet, derive_triplets
from conceptlens.measures.auroc import Contrast, macro_aurocs
from conceptlens.messages import logger

_SAMPLINGS = 10
_SAMPLE_SIZE = 10
_SUBSETS = ("present", "absent", "other")


class Case(NamedTuple):
    """A triplet with the rows of its three subsets."""

    triplet: Triplet
    present: np.ndarray
    absent: np.ndarray
    other: np.ndarray


def _by_spelling(names: Iterable[str]) -> dict[str, str]:
    return {_spelling(SYNSETS.get(name, name)): name for name in names}


def _spelling(name: str) -> str:
    """Alike for "LesserPanda", "lesser_panda" and "Lesser panda"."""
    return "".join(filter(str.isalnum, name.casefold()))


def find_cases(samples: Sequence[Sample], triplets: list[Triplet] | None) -> tuple[list[Case], dict[str, str]]:
    """The triplets that these images can serve, and why the others cannot be. Without triplets, they are derived."""
    presence = Presence(samples)
    if triplets is None:
        presence.varied()
        if not (triplets := derive_triplets(presence)):
            raise NothingToJudgeError(
                "No class has enough images both with and without a concept, beside another class without it. "
                "Give more annotated images, or name triplets."
            )
    members = {**presence.concepts(), **presence.labels()}
    classes, concepts = _by_spelling(members), _by_spelling(presence.names)
    cases, skipped = [], {}
    for asked in triplets:
        known = zip(asked, (classes, classes, concepts), strict=True)
        found = [name if name in names.values() else names.get(_spelling(name), "") for name, names in known]
        if missing := [name for name, match in zip(asked, found, strict=True) if not match]:
            skipped[" / ".join(asked)] = f"the data has no {' and no '.join(map(repr, missing))}"
            continue
        triplet = Triplet(*found)
        usual, other, column = members[found[0]], members[found[1]], presence.names.index(triplet.concept)
        present, absent = presence.present[:, column], presence.absent[:, column]
        rows = [np.flatnonzero(subset) for subset in (usual & present, usual & absent, other & absent)]
        subsets = (f"'{found[0]}' has", f"'{found[0]}' lacks", f"'{found[1]}' lacks")
        if empty := [subset for subset, images in zip(subsets, rows, strict=True) if not len(images)]:
            skipped[" / ".join(asked)] = f"no image of {empty[0]} '{triplet.concept}'"
        else:
            cases.append(Case(triplet, *rows))
    if not cases:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in skipped.items())
        raise NothingToJudgeError(f"No triplet has present and absent cases here. Name others, or none. ({reasons}.)")
    return cases, skipped


def probe_figures(table: ScoreTable, triplets: list[Triplet] | None, seed: int = 0) -> dict[str, Any]:
    """Tables 1 and 2: mean scores and failure rate over the samplings, and AUROC within the usual class."""
    cases, skipped = find_cases(table.samples, triplets)
    for name, reason in skipped.items():
        logger.warning("Skipped the triplet %s: %s.", name, reason)
    contrasts = [Contrast(case.triplet.concept, case.present, case.absent) for case in cases]
    methods, singles = macro_aurocs(table.scores(), len(table.samples), contrasts, seed)
    rng = np.random.default_rng(seed)
    # With replacement, so that small subsets vary between samplings too. All methods get the same images.
    drawn = [np.stack([rng.choice(rows, (_SAMPLINGS, _SAMPLE_SIZE)) for rows in case[1:]]) for case in cases]
    for name, scores in table.scores().items():
        means = np.hstack([scores[c.triplet.concept][rows].mean(-1) for c, rows in zip(cases, drawn, strict=True)])
        for subset, values in zip(_SUBSETS, means, strict=True):
            methods[name][subset] = {"mean": float(values.mean()), "std": float(values.std())}
        methods[name]["failure_rate"] = float((np.sign(means[1] - means[0]).mean() + 1) / 2)  # a tie is half a failure
    used = [
        {**case.triplet._asdict(), "images": dict(zip(_SUBSETS, map(len, case[1:]), strict=True)), "auroc": single}
        for case, single in zip(cases, singles, strict=True)
    ]
    return {"images": len(table.samples), "methods": methods, "triplets": used, "skipped_triplets": skipped}
