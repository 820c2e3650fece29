"""Which concepts enter the bottleneck, and which of them the backbone fails to see."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import torch

from conceptlens.english import lemma, lemma_line
from conceptlens.localization.learning.detectors import subject
from conceptlens.localization.learning.weak_labels import WeakLabels
from conceptlens.measures.detection import balanced_accuracy, concept_check, often_enough
from conceptlens.messages import InputError, logger
from modeling_chili.modeling_bottleneck import position_of
from modeling_localizer.concept_grammar import parse_concept
from modeling_localizer.presence import PRESENT_FROM

Checks = dict[str, dict[str, float]]
WEAK = "weak"  # in `--drop`, every weak concept
_TELLING_AUC = 0.85


def _runs(concept: str) -> set[str]:
    """Its neighbouring words written as one, as a folder's name may have them."""
    words = re.findall(r"[^\W_]+", concept.lower())
    return {lemma("".join(words[start:stop])) for stop in range(len(words) + 1) for start in range(stop - 1)}


def naming_a_class(concepts: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Those that hold a class's whole name, or are its ending: "albatross", but not "sooty", for "Sooty Albatross"."""
    names = [line for name in classes if (line := lemma_line(name.replace("_", " "))).strip()]
    lines, bare = [lemma_line(concept.replace("_", " ")) for concept in concepts], {name.strip() for name in names}
    return [
        concept
        for concept, line in zip(concepts, lines, strict=True)
        if concept in classes or bare & _runs(concept) or any(name in line or name.endswith(line) for name in names)
    ]


def usable_concepts(
    concepts: Sequence[str], classes: Sequence[str], keep_class_names: bool, drop: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The concepts to use, and those left out for naming a class."""
    for name in set(drop) - {WEAK}:
        position_of(name, concepts, "concept")
    named = [] if keep_class_names else naming_a_class(concepts, classes)
    unwanted = {*named, *drop}
    kept = [name for name in concepts if name not in unwanted]
    if concepts and not kept:
        raise InputError(
            "No concept is left for the classifier: each is dropped or names a class, which explains nothing. "
            "Give --concepts that describe what the classes look like, or pass --keep-class-names."
        )
    if named:
        logger.info("These concepts name a class and are left out (see --keep-class-names): %s.", ", ".join(named))
    return kept, named


def concept_checks(concepts: Sequence[str], scores: torch.Tensor, weak_labels: WeakLabels) -> Checks:
    """How well each score tells the photos said to have its concept, for concepts with enough cases of both kinds."""
    checks: Checks = {}
    for columns, rows, shares, *_ in weak_labels.blocks(len(concepts)):
        cases = zip(columns.tolist(), scores[:, columns][rows].T, shares.T > 0, often_enough(shares > 0), strict=True)
        checks |= {concepts[at]: concept_check(known.numpy(), found.numpy()) for at, found, known, ok in cases if ok}
    return checks


def held_out_accuracies(concepts: Sequence[str], found: torch.Tensor, said: WeakLabels) -> dict[str, float | None]:
    """Of each detector that learnt anything, from its probabilities in photos that it left out in turn."""
    return {
        concepts[at]: balanced_accuracy(shares > 0, found[block.rows, at] >= PRESENT_FROM)
        for block in said.blocks(len(concepts))
        for at, shares, learnt in zip(block.columns.tolist(), block.shares.T, block.learnable, strict=True)
        if learnt
    }


def answered_accuracies(
    concepts: Sequence[str], found: torch.Tensor, answers: Mapping[int, Mapping[int, bool]]
) -> dict[str, float | None]:
    """Of detectors' probabilities, against a person's answers alone."""
    return {
        concepts[at]: balanced_accuracy(torch.tensor([*said.values()]), found[[*said], at] >= PRESENT_FROM)
        for at, said in answers.items()
        if said
    }


def bare_parts(concepts: Sequence[str], checks: Checks) -> list[str]:
    """Things that other concepts describe, as "red wing" and "long wing" do, unless only some photos have them."""
    described = Counter(map(subject, map(parse_concept, concepts)))
    return [
        name
        for name in concepts
        if described[lemma_line(name).strip()] > 1 and checks.get(name, {}).get("auc", 0) < _TELLING_AUC
    ]


def unreadable(concepts: Sequence[str], checks: Checks, vague: Collection[str]) -> dict[str, list[str]]:
    """The concepts that would make poor reasons, each under its first fault."""
    weak = [name for name in concepts if checks.get(name, {}).get("weak")]
    faults = {"vague": [name for name in concepts if name in vague], "bare": bare_parts(concepts, checks), "weak": weak}
    left, found = set(concepts), {}
    for fault, names in faults.items():
        found[fault], left = [name for name in names if name in left], left.difference(names)
    return found
