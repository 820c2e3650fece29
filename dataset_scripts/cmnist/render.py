"""Drawing a figure under a sequence of transformations, with its exact mask."""

import colorsys
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from dataset_scripts.cmnist.figures import FIELD_SIDE, RADIUS, SIDE, Figure
from dataset_scripts.cmnist.textures import PATTERNS_PER_TEXTURE, pattern

_MIDDLE = (SIDE - 1) / 2
_FLIPS = {"horizontal": (-1, 1), "vertical": (1, -1), "both": (-1, -1)}
_LUMA = np.array([0.299, 0.587, 0.114])


class Step(NamedTuple):
    """One transformation of the `target`, "object" or "background", and the concept that its value falls under."""

    name: str
    target: str
    value: Any
    concept: str


def render(figure: Figure, steps: Sequence[Step], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The RGB image and the object's mask. Edges are hard, so each pixel is wholly object or wholly background.

    Flips, turns and scaling act about the object's own centre, so that no order undoes a translation. They carry
    along a texture that was applied before them.
    """
    on_object = {step.name: step.value for step in steps if step.target == "object"}
    behind = {step.name: step.value for step in steps if step.target == "background"}
    pose = grain = np.eye(2)
    for step in steps:
        if step.target == "object":
            pose = _linear(step) @ pose
            grain = np.eye(2) if step.name == "texture" else _linear(step) @ grain
    centre = np.array([_MIDDLE + SIDE * on_object.get("translation", 0.0), _MIDDLE])

    field = figure.field - on_object["thickness"] * RADIUS if "thickness" in on_object else figure.outline
    matrix = np.column_stack([pose, centre - pose @ np.full(2, (FIELD_SIDE - 1) / 2)])
    mask = cv2.warpAffine(field, matrix, (SIDE, SIDE), borderValue=1.0) <= 0

    object_colour, background_colour = _colours(on_object, behind)
    image = _surface(background_colour, behind.get("texture"), np.eye(2), False, rng)
    cv2.copyTo(_surface(object_colour, on_object.get("texture"), grain, True, rng), mask.view(np.uint8), image)
    return image, mask


def _linear(step: Step) -> np.ndarray:
    if step.name == "scale":
        return step.value * np.eye(2)
    if step.name == "flip":
        return np.diag(_FLIPS[step.value])
    if step.name == "rotation":
        return cv2.getRotationMatrix2D((0, 0), step.value, 1)[:, :2]
    return np.eye(2)


def _paint(values: dict[str, Any]) -> np.ndarray | None:
    if "colour" not in values and "brightness" not in values:
        return None
    saturation = values.get("saturation", 1.0) if "colour" in values else 0.0
    return np.array(colorsys.hsv_to_rgb(values.get("colour", 0) % 360 / 360, saturation, values.get("brightness", 1)))


def _colours(on_object: dict[str, Any], behind: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """An unpainted surface is the grey that stands out from the other one: white on black where neither is painted."""
    front, back = _paint(on_object), _paint(behind)
    if back is None:
        dark_object = front is not None and front @ _LUMA < 0.45
        back = np.full(3, (0.75 if dark_object else 0.28) if "texture" in behind else 0.0)
    if front is None:
        light, dark = (0.85, 0.2) if "texture" in on_object else (1.0, 0.0)
        front = np.full(3, dark if back @ _LUMA > 0.55 else light)
    return front, back


def _surface(
    colour: np.ndarray, texture: str | None, grain: np.ndarray, fine: bool, rng: np.random.Generator
) -> np.ndarray:
    if texture is None:
        return np.tile(np.tile(np.rint(255 * colour).astype(np.uint8), (SIDE, 1)), (SIDE, 1, 1))
    source = pattern(texture, int(rng.integers(PATTERNS_PER_TEXTURE)), fine)
    matrix = np.column_stack([grain, -rng.integers(len(source), size=2)])
    shade = cv2.warpAffine(source, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_WRAP)
    # One gain for all three channels, capped before any of them clips, leaves hue and saturation as they are.
    gain = np.minimum(1 + 0.5 * (np.arange(256) - 128) / 128, 1 / colour.max())
    palette = np.rint(255 * gain[:, None] * colour).astype(np.uint8)
    return cv2.LUT(cv2.cvtColor(shade, cv2.COLOR_GRAY2RGB), palette[None])
