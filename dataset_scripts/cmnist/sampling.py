"""Choosing each image's transformations, so that counts and frequencies hold and every concept can be seen."""

from itertools import product

import numpy as np

from dataset_scripts.cmnist.concepts import BALANCED_SHARES, PAINT, PAPER_SHARES
from dataset_scripts.cmnist.figures import RADIUS, SIDE
from dataset_scripts.cmnist.recipe import Recipe
from dataset_scripts.cmnist.render import Step

Slot = tuple[str, str]  # a transformation and its target

_THINNEST_TEXTURED = 11  # pixels of stroke that a texture needs to show
_WIDEST_INK = 0.2  # a thickness that few untransformed digits exceed
_TRIES = 200


class Sampler:
    """Draws a set of slots, then a concept and a value for each.

    The allowed sets are few, so they are listed and weighted by iterative proportional fitting to meet the wanted
    frequencies. Rejecting independent draws would bend those.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.slots = [(name, "object") for name in recipe.transformations]
        self.slots += [(name, "background") for name in recipe.transformations if name in recipe.background]
        self.shares = {name: self._concept_shares(name) for name in recipe.transformations}
        choices = product((False, True), repeat=len(self.slots))
        self.sets = np.array([on for on in choices if self._allowed(self._chosen(np.array(on)))], bool)
        if not len(self.sets):
            raise ValueError(
                f"No image can have {recipe.concepts[0]} to {recipe.concepts[1]} concepts from the transformations "
                f"{list(recipe.transformations)}. Change 'concepts' or the transformations."
            )
        self.weights = self._fitted()
        self.pairs = list(recipe.spurious.items())
        self.kinds = recipe.transformation_of

    def draw(self, rng: np.random.Generator, split: str) -> list[Step]:
        """One image's steps, in the order in which they apply."""
        forced, barred = self._spurious(rng, split)
        weights = self.weights.copy()
        for slot in forced:
            weights *= self.sets[:, self.slots.index(slot)]
        for slot in self.slots:
            if slot not in forced and barred.issuperset(self.recipe.bins[slot[0]]):
                weights *= ~self.sets[:, self.slots.index(slot)]
        for attempt in range(_TRIES if weights.any() else 0):
            if attempt % 10 == 0:  # new values first, since a new set would bend the frequencies
                slots = self._chosen(self.sets[_pick(rng, weights)])
            steps = [self._step(rng, slot, forced.get(slot), barred) for slot in slots]
            if (visible := self._visible(steps, forced)) is not None:
                if self.recipe.order == "random":
                    return [visible[i] for i in rng.permutation(len(visible))]
                return sorted(visible, key=lambda step: self.recipe.transformations.index(step.name))
        raise ValueError(
            "These settings allow no image whose concepts can all be seen: the object must fit the canvas and a "
            "texture its stroke. Allow smaller translations, thicker strokes or more concepts on an image."
        )

    def _chosen(self, on: np.ndarray) -> list[Slot]:
        return [slot for slot, chosen in zip(self.slots, on, strict=True) if chosen]

    def _concept_shares(self, name: str) -> dict[str, float]:
        bins = self.recipe.bins[name]
        even = BALANCED_SHARES[name] / len(bins)
        return {c: PAPER_SHARES.get(c, even) if self.recipe.frequencies == "paper" else even for c in bins}

    def _allowed(self, slots: list[Slot]) -> bool:
        names = {name for name, _ in slots}
        # A flip with a turn looks like the other flip with another turn, and every stroke has some thickness.
        if {"flip", "rotation"} <= names or ("thickness" in self.recipe.transformations and "thickness" not in names):
            return False
        # Likewise every colour has a saturation and a brightness, so they are named together.
        for target in ("object", "background"):
            paint = [slot in slots for slot in self.slots if slot[0] in PAINT and slot[1] == target]
            if any(paint) != all(paint) and paint:
                return False
        if ("saturation", "background") in slots and ("colour", "background") not in slots:
            return False
        return self.recipe.concepts[0] <= len(slots) <= self.recipe.concepts[1]

    def _fitted(self) -> np.ndarray:
        weights = np.full(len(self.sets), 1 / len(self.sets))
        for _ in range(60):
            for (name, _), on in zip(self.slots, self.sets.T, strict=True):
                wanted = min(sum(self.shares[name].values()) / sum(n == name for n, _ in self.slots), 0.99)
                if on.any() and not on.all():
                    weights *= np.where(on, wanted / weights[on].sum(), (1 - wanted) / weights[~on].sum())
        return weights

    def _spurious(self, rng: np.random.Generator, split: str) -> tuple[dict[Slot, str], frozenset[str]]:
        """The paired concepts that this image must have. They appear in no other way, which keeps the rate exact."""
        if not self.pairs:
            return {}, frozenset()
        options = len(self.pairs) + 1  # the last one is "none of them"
        cue = backdrop = int(rng.integers(options))
        if split == "test":
            backdrop = int(rng.integers(options))
        elif rng.random() >= self.recipe.spurious_rate:
            backdrop = (cue + int(rng.integers(1, options))) % options
        chosen = [(self.pairs[cue][0], "object")] if cue < len(self.pairs) else []
        chosen += [(self.pairs[backdrop][1], "background")] if backdrop < len(self.pairs) else []
        barred = frozenset(concept for pair in self.pairs for concept in pair)
        return {(self.kinds[concept], target): concept for concept, target in chosen}, barred

    def _step(self, rng: np.random.Generator, slot: Slot, concept: str | None, barred: frozenset[str]) -> Step:
        name, target = slot
        if concept is None:
            shares = {c: share for c, share in self.shares[name].items() if c not in barred}
            concept = list(shares)[_pick(rng, np.array(list(shares.values())))]
        bounds = self.recipe.bins[name][concept]
        return Step(name, target, bounds if isinstance(bounds, str) else round(rng.uniform(*bounds), 4), concept)

    def _visible(self, steps: list[Step], forced: dict[Slot, str]) -> list[Step] | None:
        values = {step.name: step.value for step in steps if step.target == "object"}
        radius = RADIUS * values.get("scale", 1.0)
        reach = radius * (1 + values.get("thickness", _WIDEST_INK)) + SIDE * abs(values.get("translation", 0.0))
        if reach > SIDE / 2 - 1 or len({step.concept for step in steps}) < len(steps):
            return None
        if "texture" in values and 2 * radius * values.get("thickness", 0.1) < _THINNEST_TEXTURED:
            taken = any(step[:2] == ("texture", "background") for step in steps)
            if taken or "texture" not in self.recipe.background or ("texture", "object") in forced:
                return None
            return [step._replace(target="background") if step.name == "texture" else step for step in steps]
        return steps


def _pick(rng: np.random.Generator, weights: np.ndarray) -> int:
    totals = np.cumsum(weights)
    return int(np.searchsorted(totals, rng.random() * totals[-1], side="right"))
