"""An object before any transformation: a distance field about its centroid, from which any stroke can be cut."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from dataset_scripts.cmnist.digits import Digit
from dataset_scripts.cmnist.strokes import centre_line, ink, shape_stroke

SIDE = 256
RADIUS = 72  # from the centroid to the farthest point of the centre line, in pixels at scale 1
FIELD_SIDE = 2 * RADIUS + 64
OWN_THICKNESS = 0.1  # of a shape whose thickness is not transformed

_ANY_POSE = frozenset({"rotation", "horizontal", "vertical", "both"})
# The poses that can be told from the picture alone. A flipped 8 is an 8, a turned 6 is a 9, and both flips of a 3
# or an arrow look like one.
VISIBLE_POSES: dict[str, frozenset[str]] = {
    **dict.fromkeys(("2", "4", "5", "7", "right triangle"), _ANY_POSE),
    "3": frozenset({"rotation", "horizontal"}),
    "triangle": frozenset({"rotation", "vertical"}),
    "arrow": frozenset({"rotation", "vertical"}),
}


@dataclass(frozen=True)
class Figure:
    """`field` is each pixel's distance to the centre line; `outline` is at or below zero inside the original ink."""

    field: np.ndarray
    outline: np.ndarray


@cache
def shape_figure(name: str) -> Figure:
    points = shape_stroke(name)
    field = _distances(points, _placement(points, 0.0))
    return Figure(field, field - OWN_THICKNESS * RADIUS)


def digit_figure(digit: Digit, with_ink: bool) -> Figure:
    """The upright digit. Its original ink is traced only on request, since a thickness replaces it."""
    points = centre_line(digit.image)
    placement = _placement(points, digit.alignment.angle)
    field = _distances(points, placement)
    if not with_ink:
        return Figure(field, field)
    scan = cv2.GaussianBlur(ink(digit.image).astype(np.float32), (5, 5), 0)
    inside = cv2.warpAffine(scan, placement, (FIELD_SIDE, FIELD_SIDE))
    return Figure(field, np.minimum(0.5 - inside, field - 2))


def _placement(points: np.ndarray, angle: float) -> np.ndarray:
    centre = points.mean(axis=0)
    reach = max(float(np.hypot(*(points - centre).T).max()), 1.0)
    matrix = cv2.getRotationMatrix2D(tuple(centre), angle, RADIUS / reach)
    matrix[:, 2] += (FIELD_SIDE - 1) / 2 - centre
    return matrix


def _distances(points: np.ndarray, placement: np.ndarray) -> np.ndarray:
    x, y = np.rint(points @ placement[:, :2].T + placement[:, 2]).astype(int).T
    canvas = np.full((FIELD_SIDE, FIELD_SIDE), 255, np.uint8)
    canvas[y, x] = 0
    # The blur joins the enlarged skeleton's separate pixels into a smooth line.
    return cv2.GaussianBlur(cv2.distanceTransform(canvas, cv2.DIST_L2, 5), (7, 7), 0)
