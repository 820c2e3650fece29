"""Turning a digit upright by the three methods of appendix A.1, keeping the result that is most like a reference."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from dataset_scripts.cmnist.strokes import centre_line, reference_strokes

_SIDE = 112
_MIDDLE = _SIDE // 2
_SPREAD = 20.0  # every digit is scaled to this root-mean-square radius, which no rotation changes
_LARGEST_TURN = 60.0  # handwriting leans but is never upside down
_LOWE_RATIO = 0.85
# The direction in degrees, anticlockwise from the x axis, of the straight strokes that a digit should have.
_AXES = {1: (90,), 2: (0,), 4: (0, 90), 5: (0,), 7: (0,), 9: (90,)}


class Alignment(NamedTuple):
    """The anticlockwise turn in degrees that sets a digit upright, how sure it is (0 to 1), and who proposed it."""

    angle: float
    confidence: float
    method: str | None


@dataclass(frozen=True)
class _Figure:
    """A digit or a template, in the forms that matching needs."""

    points: np.ndarray  # complex, about the centroid, y upwards
    canvas: np.ndarray
    distance: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> "_Figure":
        points = pixels[:, 0] - 1j * pixels[:, 1]
        points = points - points.mean()
        points *= _SPREAD / max(float(np.sqrt(np.mean(np.abs(points) ** 2))), 1e-6)
        canvas = np.zeros((_SIDE, _SIDE), np.uint8)
        canvas.flat[_cells(points)] = 255
        distance = cv2.distanceTransform(~canvas, cv2.DIST_L2, 5)
        return cls(points[:: max(1, len(points) // 48)], canvas, distance.ravel())


def align(image: np.ndarray, digit: int, methods: tuple[str, ...] = ("lines", "rectangle", "features")) -> Alignment:
    """Align a light-on-dark `digit`.

    The confidence is one minus the mean distance between the turned centre line and that of the nearest reference,
    as a share of the digit's diameter. It is 0 where no method applies or finds anything.
    """
    pixels = centre_line(image)
    best = Alignment(0.0, 0.0, None)
    if len(pixels) < 8:
        return best
    figure = _Figure.of(pixels)
    for method in methods:
        angles = np.asarray(_METHODS[method](figure, digit), float)
        angles = angles[np.abs(angles) <= _LARGEST_TURN]
        if len(angles):
            scores = _similarity(figure, digit, angles)
            if scores.max() > best.confidence:
                best = Alignment(float(angles[scores.argmax()]), float(scores.max()), method)
    return best


def _by_lines(figure: _Figure, digit: int) -> list[float]:
    if digit not in _AXES:
        return []
    lines = cv2.HoughLines(figure.canvas, 2, np.pi / 90, 14)
    if lines is None:
        return []
    directions = 90 - np.degrees(lines.reshape(len(lines), -1)[:4, 1])  # Hough gives the normal, with y downwards
    return [_half_turn(axis - direction) for axis in _AXES[digit] for direction in directions]


def _by_rectangle(figure: _Figure, digit: int) -> list[float]:
    if digit not in (0, 1):
        return []
    a, b, c, _ = cv2.boxPoints(cv2.minAreaRect(cv2.findNonZero(figure.canvas)))
    dx, dy = max(b - a, c - b, key=lambda side: float(np.hypot(*side)))
    return [_half_turn(90 - np.degrees(np.arctan2(-dy, dx)))]


def _by_features(figure: _Figure, digit: int) -> list[float]:
    if digit == 5:
        return []
    places, descriptors = _keypoints(figure)
    if len(places) < 3:
        return []
    angles = []
    for their_places, theirs in _reference_keypoints(digit):
        pairs = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(descriptors, theirs, k=2)
        kept = np.array([(a.queryIdx, a.trainIdx) for a, b in pairs if a.distance < _LOWE_RATIO * b.distance])
        if len(kept) >= 2:
            matrix, _ = cv2.estimateAffinePartial2D(
                places[kept[:, 0]], their_places[kept[:, 1]], ransacReprojThreshold=8, maxIters=60, refineIters=0
            )
            if matrix is not None:
                angles.append(float(np.degrees(np.arctan2(matrix[0, 1], matrix[0, 0]))))
    if digit in (0, 1, 8):  # these match their reference equally well upside down
        angles = [_half_turn(angle) for angle in angles]
    # Keypoints of two hands agree only roughly, so the neighbouring angles compete too.
    return sorted({3.0 * round(angle / 3) + step for angle in angles for step in range(-12, 13, 3)})


_METHODS = {"lines": _by_lines, "rectangle": _by_rectangle, "features": _by_features}


def _half_turn(angle: float) -> float:
    return float((angle + 90) % 180 - 90)


def _cells(points: np.ndarray) -> np.ndarray:
    x = np.clip(np.rint(_MIDDLE + points.real), 0, _SIDE - 1).astype(np.intp)
    y = np.clip(np.rint(_MIDDLE - points.imag), 0, _SIDE - 1).astype(np.intp)
    return y * _SIDE + x


def _similarity(figure: _Figure, digit: int, angles: np.ndarray) -> np.ndarray:
    points, distances = _reference_stack(digit)
    turns = np.exp(1j * np.radians(angles))[:, None]
    there = distances[:, _cells(figure.points * turns)].mean(axis=2)  # (references, angles)
    back = figure.distance[_cells(points[:, None] / turns)].mean(axis=2)
    return 1 - ((there + back) / 2).min(axis=0) / (2 * np.abs(figure.points).max())


@cache
def _orb() -> Any:
    return cv2.ORB_create(nlevels=1, edgeThreshold=2, patchSize=47)


def _keypoints(figure: _Figure) -> tuple[np.ndarray, np.ndarray]:
    """ORB descriptors along the centre line, which is too smooth for a corner detector to find much on."""
    points = figure.points[::2]
    # Facing away from the centroid makes a descriptor independent of the digit's rotation.
    keypoints = [
        cv2.KeyPoint(_MIDDLE + p.real, _MIDDLE - p.imag, 47, angle)
        for p, angle in zip(points.tolist(), (-np.degrees(np.angle(points)) % 360).tolist(), strict=True)
    ]
    shaded = cv2.convertScaleAbs(figure.distance.reshape(_SIDE, _SIDE), alpha=8)
    keypoints, descriptors = _orb().compute(shaded, keypoints)
    return np.array([k.pt for k in keypoints], np.float32), descriptors


@cache
def _reference_keypoints(digit: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [_keypoints(_Figure.of(stroke)) for stroke in reference_strokes(digit)]


@cache
def _reference_stack(digit: int) -> tuple[np.ndarray, np.ndarray]:
    figures = [_Figure.of(stroke * (width, 1)) for stroke in reference_strokes(digit) for width in (0.7, 1.0, 1.35)]
    return np.stack([f.points[:48] for f in figures]), np.stack([f.distance for f in figures])
