"""Centre lines: of a scanned digit, of the upright reference digits, and of the geometric shapes."""

import cv2
import numpy as np
from skimage.morphology import skeletonize

SCAN_SIDE = 84

# Paths as "x,y x,y ..." with y downwards; "~" rounds a path's corners and "|" lifts the pen.
_REFERENCES = {
    0: ["~50,0 18,5 12,50 18,95 50,100 82,95 88,50 82,5 50,0"],
    1: ["50,0 50,100", "30,22 50,0 50,100|28,100 72,100"],
    2: [
        "~15,18 35,-3 80,0 75,50 10,100|10,100 95,100",
        "~20,12 55,-5 85,20 65,85 15,105 0,80 40,62 75,85 100,95",
    ],
    3: ["~18,8 60,-6 88,18 65,45 38,47|~38,47 75,48 92,80 55,106 12,90"],
    4: ["18,0 10,55 88,55|72,0 72,100", "62,0 8,62 90,62|66,0 66,100"],
    5: ["88,0 28,0 22,42|~22,42 70,35 90,72 58,106 12,90"],
    6: ["~65,0 30,15 12,65 30,102 70,100 88,68 58,48 18,72"],
    7: ["12,0 82,0 38,100", "12,22 14,0 80,0 46,100", "12,0 82,0 40,100|32,54 86,54"],
    8: [
        "~50,46 16,28 24,0 76,0 84,28 50,46 12,70 22,100 78,100 88,70 50,46",
        "~50,52 10,28 20,0 80,0 90,28 50,52 24,76 30,100 70,100 76,76 50,52",
    ],
    9: ["~76,14 55,-4 16,8 12,46 50,50 76,26|76,12 76,100", "~78,25 55,52 14,46 14,4 68,-3 86,35 74,92 30,100"],
}
_SHAPES = {
    "square": "0,0 100,0 100,100 0,100 0,0",
    "hexagon": "25,0 75,0 100,43 75,86 25,86 0,43 25,0",
    "triangle": "32,0 64,100 0,100 32,0",
    "right triangle": "0,0 62,100 0,100 0,0",
    "arrow": "50,100 50,0|18,36 50,0 82,36",
}
SHAPES = ("circle", *_SHAPES)


def ink(image: np.ndarray) -> np.ndarray:
    """The enlarged digit as a mask, smoothed so that the pixel grid leaves no spurs on its skeleton."""
    large = cv2.GaussianBlur(cv2.resize(image, (SCAN_SIDE, SCAN_SIDE), interpolation=cv2.INTER_CUBIC), (5, 5), 0)
    return large > 0.45 * large.max()


def centre_line(image: np.ndarray) -> np.ndarray:
    """The (x, y) pixels of the skeleton of `ink(image)`."""
    return np.argwhere(skeletonize(ink(image)))[:, ::-1].astype(float)


def reference_strokes(digit: int) -> list[np.ndarray]:
    """The usual upright ways to write `digit`, each as (x, y) points."""
    return [_trace(paths, 288) for paths in _REFERENCES[digit]]


def shape_stroke(name: str) -> np.ndarray:
    """The outline of a shape as evenly spaced (x, y) points."""
    if name == "circle":
        angles = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return _trace(_SHAPES[name], 2000)


def _trace(paths: str, count: int) -> np.ndarray:
    starts, ends = [], []
    for path in paths.split("|"):
        corners = np.array([point.split(",") for point in path.lstrip("~").split()], float)
        for _ in range(3 if path.startswith("~") else 0):  # Chaikin's corner cutting
            a, b = corners[:-1], corners[1:]
            cut = np.stack([0.75 * a + 0.25 * b, 0.25 * a + 0.75 * b], axis=1).reshape(-1, 2)
            corners = np.concatenate([corners[:1], cut, corners[-1:]])
        starts.append(corners[:-1])
        ends.append(corners[1:])
    start, step = np.concatenate(starts), np.concatenate(ends) - np.concatenate(starts)
    reach = np.concatenate([[0], np.cumsum(np.hypot(*step.T))])
    position = np.interp(np.linspace(0, reach[-1], count, endpoint=False), reach, np.arange(len(reach)))
    return start[position.astype(int)] + step[position.astype(int)] * (position % 1)[:, None]
