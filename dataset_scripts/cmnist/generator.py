"""One split's rows. Each depends on the seed, the split and its own number only, so workers cannot change it."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from dataset_scripts.cmnist.captions import Chat, grammar_caption, llm_caption
from dataset_scripts.cmnist.digits import SPLIT_SHARES, Digit
from dataset_scripts.cmnist.figures import VISIBLE_POSES, digit_figure, shape_figure
from dataset_scripts.cmnist.recipe import Recipe
from dataset_scripts.cmnist.render import Step, render
from dataset_scripts.cmnist.sampling import Sampler

_POSES = (None, "rotation", "horizontal", "vertical", "both")


class Generator:
    """`row(i)` is the split's row `i`, with `image` and `mask` as arrays."""

    def __init__(
        self, recipe: Recipe, split: str, digits: Sequence[Digit], seed: int, chat: Chat | None = None
    ) -> None:
        self.recipe, self.split, self.seed, self.chat = recipe, split, seed, chat
        self.sampler = Sampler(recipe)
        self.digits = {pose: [d for d in digits if _shows(str(d.value), pose)] for pose in _POSES}
        self.shapes = {pose: [s for s in recipe.shapes if recipe.shape_share and _shows(s, pose)] for pose in _POSES}

    def row(self, number: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.seed, list(SPLIT_SHARES).index(self.split), number])
        wording = random.Random(int(rng.integers(2**63)))  # its own stream, so caption settings change no image
        steps = self.sampler.draw(rng, self.split)
        chosen = self._object(steps, rng)
        if isinstance(chosen, Digit):
            figure = digit_figure(chosen, with_ink=all(step.name != "thickness" for step in steps))
            noun, name, index = "digit", str(chosen.value), chosen.index
            alignment = chosen.alignment._asdict() if self.recipe.align else None
        else:
            figure, noun, name, index, alignment = shape_figure(chosen), chosen, chosen, None, None
        image, mask = render(figure, steps, rng)
        if self.chat is None:
            caption, mentions = grammar_caption(noun, steps, self.recipe, self.split == "test", wording)
        else:
            caption, mentions = llm_caption(self.chat, noun, steps), None
        concepts = [step.concept for step in steps]
        return {
            "image": image,
            "caption": caption,
            "concepts": concepts,
            "object_concepts": [step.concept for step in steps if step.target == "object"],
            "background_concepts": [step.concept for step in steps if step.target == "background"],
            "labels": [label for label, members in self.recipe.labels.items() if set(members) & set(concepts)],
            "mentions": mentions,
            "transformations": [_record(step) for step in steps],
            "object": name,
            "source_index": index,
            "alignment": alignment,
            "mask": mask,
        }

    def _object(self, steps: list[Step], rng: np.random.Generator) -> Digit | str:
        poses = [
            step.value if step.name == "flip" else step.name for step in steps if step.name in ("flip", "rotation")
        ]
        pose = poses[0] if poses else None
        digits, shapes = self.digits[pose], self.shapes[pose]
        if shapes and (rng.random() < self.recipe.shape_share or not digits):
            return shapes[rng.integers(len(shapes))]
        if digits:
            return digits[rng.integers(len(digits))]
        raise ValueError(
            f"No digit or shape of the {self.split} split shows a flip or rotation ('{pose}'). Allow an asymmetric "
            "shape such as 'right triangle', give more digits, or leave out flip and rotation."
        )


def _shows(name: str, pose: str | None) -> bool:
    return pose is None or pose in VISIBLE_POSES.get(name, ())


def _record(step: Step) -> dict[str, Any]:
    value, option = (None, step.value) if isinstance(step.value, str) else (step.value, None)
    return {"name": step.name, "target": step.target, "value": value, "option": option, "concept": step.concept}
