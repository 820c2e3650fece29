"""C-MNIST: chosen transformations give an image, its caption and its true concepts."""

import random
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

from conceptlens.app.answers import Answer, answer
from conceptlens.app.inputs import Refusal
from conceptlens.app.panels import Panel, examples, in_browser
from conceptlens.report.drawing import data_uri
from dataset_scripts.cmnist.captions import grammar_caption
from dataset_scripts.cmnist.concepts import BINS, LABELS, SURFACE, TRANSFORMATIONS
from dataset_scripts.cmnist.digits import Digit, draw_digits, load_digits
from dataset_scripts.cmnist.figures import VISIBLE_POSES, digit_figure, shape_figure
from dataset_scripts.cmnist.recipe import Recipe
from dataset_scripts.cmnist.render import Step, render
from dataset_scripts.cmnist.strokes import SHAPES

OBJECTS = (*"0123456789", *SHAPES)
SLOTS = (*((name, "object") for name in TRANSFORMATIONS), *((name, "background") for name in SURFACE))
NONE = "none"
_MAX_SEED = 10**6
_RECIPE = Recipe(omit_rate=0.0)  # a caption that left out a visitor's choice would look like a fault
_EXAMPLES = {
    "Red 7 on stone": ("7", ("red", "significant thickness"), ("stone texture",)),
    "Small turned 4": ("4", ("cyan", "small size", "first quadrant rotation", "minor translation to left"), ()),
    "Wooden arrow": ("arrow", ("wood texture", "significant thickness", "vertical flip"), ("azure",)),
}


@cache
def _all_digits() -> tuple[np.ndarray, np.ndarray]:
    return load_digits(None)


@cache
def _upright_digits(value: int) -> list[Digit]:
    images, values = _all_digits()
    return draw_digits(images, values, np.flatnonzero(values == value), 1, _RECIPE.confidence, 0)[0]


def _steps(choices: Mapping[tuple[str, str], Any], rng: np.random.Generator) -> list[Step]:
    steps = []
    for (name, target), concept in choices.items():
        if concept in list(BINS[name]):
            bounds = BINS[name][concept]
            steps.append(Step(name, target, bounds if isinstance(bounds, str) else rng.uniform(*bounds), concept))
        elif concept not in (NONE, None):
            raise Refusal(f"Choose the {target}'s {name} from: {', '.join(BINS[name])}.")
    return steps


def _ambiguities(figure: str, steps: list[Step], mask: np.ndarray) -> list[str]:
    """Why the data set would hold no such image."""
    values = {(step.name, step.target): step.value for step in steps}
    turned, flip = ("rotation", "object") in values, values.get(("flip", "object"))
    poses = ["rotation"] * turned + [flip] * bool(flip)
    reasons = {
        "a flip with a rotation looks like another such pair": turned and flip,
        f"this pose of “{figure}” cannot be told from another": not set(poses) <= VISIBLE_POSES.get(figure, set()),
        "saturation needs a colour": any(n == "saturation" and ("colour", on) not in values for n, on in values),
        "object and background share a concept": len({step.concept for step in steps}) < len(steps),
        "the object touches the edge": mask[:, [0, -1]].any(),
    }
    return [reason for reason, holds in reasons.items() if holds]


def generate(figure: Any, seed: Any, choices: Mapping[tuple[str, str], Any]) -> Answer:
    if figure not in OBJECTS:
        raise Refusal(f"Choose an object from: {', '.join(OBJECTS)}.")
    if not isinstance(seed, int) or not 0 <= seed <= _MAX_SEED:
        raise Refusal(f"The seed must be a whole number from 0 to {_MAX_SEED:,}.")
    rng = np.random.default_rng(seed)
    if figure in SHAPES:
        steps, noun, drawn = _steps(choices, rng), figure, shape_figure(figure)
    else:
        steps, noun, digits = _steps(choices, rng), "digit", _upright_digits(int(figure))
        drawn = digit_figure(digits[seed % len(digits)], with_ink=all(step.name != "thickness" for step in steps))
    image, mask = render(drawn, steps, rng)
    concepts = {step.concept for step in steps}
    row = {
        "caption": grammar_caption(noun, steps, _RECIPE, False, random.Random(seed))[0],
        "object_concepts": [step.concept for step in steps if step.target == "object"],
        "background_concepts": [step.concept for step in steps if step.target == "background"],
        "labels": [label for label, members in LABELS.items() if concepts.intersection(members)],
    }
    pictures = {name: data_uri(Image.fromarray(array), "PNG") for name, array in (("image", image), ("mask", mask))}
    return answer("cmnist", row, pictures=pictures, ambiguities=_ambiguities(figure, steps, mask))


def _settings(figure: str, on_object: tuple[str, ...], behind: tuple[str, ...]) -> list[str]:
    """An example as the controls' values."""
    wanted = {"object": on_object, "background": behind}
    return [figure, *(next((c for c in wanted[target] if c in BINS[name]), NONE) for name, target in SLOTS)]


def _choices(name: str) -> list[tuple[str, str]]:
    """Each concept under a label that is short enough for a phone."""
    understood = rf" ({name}|size)( to)?| horizontal and vertical"
    return [(re.sub(understood, "", concept), concept) for concept in (NONE, *BINS[name])]


def add_tab() -> None:
    def respond(seed: Any, figure: Any, *concepts: Any) -> Answer:
        return generate(figure, seed, dict(zip(SLOTS, concepts, strict=True)))

    rows = [_settings(*example) for example in _EXAMPLES.values()]
    first = dict(zip(SLOTS, rows[0][1:], strict=True))

    def dropdowns(target: str, prefix: str = "") -> list[gr.Dropdown]:
        options: dict[str, Any] = {"filterable": False, "min_width": 140}
        return [
            gr.Dropdown(_choices(name), value=first[name, on], label=(prefix + name).capitalize(), **options)
            for name, on in SLOTS
            if on == target
        ]

    with gr.Tab("C-MNIST", id="cmnist"), gr.Row():
        with gr.Column(min_width=300):
            with gr.Row():
                figure = gr.Dropdown(list(OBJECTS), value=rows[0][0], label="Object", filterable=False, min_width=140)
                controls = [figure, *dropdowns("object"), *dropdowns("background", "background ")]
                seed = gr.Number(0, label="Seed", min_width=140)
            button = gr.Button("Draw another", variant="primary")
            chosen = examples(rows, controls, example_labels=list(_EXAMPLES))
        with gr.Column(min_width=300, elem_classes="first-on-phone"):
            panel = Panel("cmnist", [seed, *controls])
    another = in_browser(
        button.click, f"(seed) => seed >= 0 && seed < {_MAX_SEED} ? Math.floor(seed) + 1 : 0", seed, seed
    )
    panel.connect(respond, [another, chosen, *(control.input for control in controls)], [panel.opened, seed.input])
