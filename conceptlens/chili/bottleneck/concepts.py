"""Which concepts enter the bottleneck, and which of them the backbone fails to see."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import mannwhitneyu

from conceptlens.messages import InputError, logger
from modeling_celf.words import stem_line
from modeling_chili.modeling_bottleneck import position_of

_LEAST_CASES, _LEAST_AUC = 5, 0.6


def naming_a_class(concepts: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Those that hold a class's whole name, or are its ending: "albatross", but not "sooty", for "Sooty Albatross"."""
    names = [line for name in classes if (line := stem_line(name.replace("_", " "))).strip()]
    lines = [stem_line(concept.replace("_", " ")) for concept in concepts]
    return [
        concept
        for concept, line in zip(concepts, lines, strict=True)
        if concept in classes or any(name in line or name.endswith(line) for name in names)
    ]


def usable_concepts(
    concepts: Sequence[str], classes: Sequence[str], keep_class_names: bool, drop: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The concepts to use, and those left out for naming a class."""
    if not concepts:
        raise InputError("The vocabulary is empty, so the classifier has no concepts. Give some with --concepts.")
    for name in drop:
        position_of(name, concepts, "concept")
    named = [] if keep_class_names else naming_a_class(concepts, classes)
    if not (kept := [name for name in concepts if name not in {*named, *drop}]):
        raise InputError(
            "No concept is left for the classifier: each is dropped or names a class, which explains nothing. "
            "Give --concepts that describe what the classes look like, or pass --keep-class-names."
        )
    if named:
        logger.info("These concepts name a class and are left out (see --keep-class-names): %s.", ", ".join(named))
    return kept, named


def concept_checks(concepts: Sequence[str], scores: np.ndarray, truth: np.ndarray) -> dict[str, dict[str, float]]:
    """How well each score tells the photos said to have its concept, for concepts with enough cases of both kinds."""
    checks = {}
    for name, values, present in zip(concepts, scores.T, truth.T, strict=True):
        having, lacking = values[present], values[~present]
        if min(len(having), len(lacking)) >= _LEAST_CASES:
            test = mannwhitneyu(having, lacking, alternative="greater", method="asymptotic")
            auc = float(test.statistic / (len(having) * len(lacking)))
            checks[name] = {"auc": auc, "images": len(having), "weak": not (auc >= _LEAST_AUC and test.pvalue < 0.05)}
    return checks
