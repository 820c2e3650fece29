"""One photo's shapes, whichever tool they were drawn in."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from conceptlens.data.cells import filled
from conceptlens.data.marks import Mark
from conceptlens.data.masks import check_size
from conceptlens.data.samples import Sample
from conceptlens.messages import ConceptlensError, InputError, logger
from modeling_common.images import open_image

Size = tuple[int, int]
Shape = Callable[[Size], np.ndarray]  # its mask on a photo of that width and height
_ROUND = np.linspace(0, 2 * math.pi, 64, endpoint=False)


def corners(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def centred_box(x: float, y: float, width: float, height: float) -> np.ndarray:
    return corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def ellipse(x: float, y: float, across: float, down: float) -> np.ndarray:
    return np.stack([x + across * np.cos(_ROUND), y + down * np.sin(_ROUND)], 1)


def turned(points: np.ndarray, degrees: float, about: Sequence[float] | np.ndarray) -> np.ndarray:
    """Clockwise, as seen on the photo."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (points - about) @ np.array([(cos, sin), (-sin, cos)]) + about


def _filled_in(points: np.ndarray, relative: bool, size: Size) -> np.ndarray:
    from skimage.draw import polygon2mask

    centres = (points * size if relative else points) - 0.5
    return polygon2mask(size[::-1], centres.clip(-1e6, 1e6)[:, ::-1])


def _pasted(piece: Callable[[], np.ndarray], left: int, top: int, size: Size) -> np.ndarray:
    rows, columns = np.nonzero(piece()) + np.array([[top], [left]])
    inside = (rows >= 0) & (rows < size[1]) & (columns >= 0) & (columns < size[0])
    mask = np.zeros(size[::-1], bool)
    mask[rows[inside], columns[inside]] = True
    return mask


def _union(shapes: list[Shape], size: Size | None, photo: Any, place: str) -> np.ndarray:
    size = size or open_image(photo).size
    check_size(*size, place)
    with understood(place):
        return np.logical_or.reduce([shape(size) for shape in shapes])


@contextmanager
def understood(place: str) -> Iterator[None]:
    """Names the place of an annotation that lacks a part, or holds the wrong kind of value."""
    try:
        yield
    except ConceptlensError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{place}: not a whole annotation ({cause}). Mend it, or export it again.") from error


class Drawing:
    """`size` is that of the photo in the tool, if it says. `left_out` counts the kinds of shape that are not read."""

    def __init__(self, place: str, left_out: Counter[str], size: Size | None = None) -> None:
        self.place, self.left_out, self.size = place, left_out, size
        self.shapes: dict[str, list[Shape]] = defaultdict(list)
        self.marks: list[Mark] = []

    def outline(self, name: Any, points: Iterable[Any], relative: bool = False) -> None:
        """A polygon in pixels, or `relative` to the photo's sides."""
        path = np.array(points, float).reshape(-1, 2)
        self._check(path)
        if len(path) < 3:
            self.left_out["outline of under three points"] += 1
        else:
            self.shapes[self._name(name)].append(partial(_filled_in, path, relative))

    def sized_outline(self, name: Any, points: Callable[[Size], np.ndarray]) -> None:
        """A polygon whose pixels follow from the photo's size."""
        self._check(points((1, 1)))
        self.shapes[self._name(name)].append(lambda size: _filled_in(points(size), False, size))

    def bitmap(self, name: Any, piece: Callable[[], np.ndarray], left: int, top: int) -> None:
        self.shapes[self._name(name)].append(partial(_pasted, piece, left, top))

    def point(self, name: Any, x: float, y: float, relative: bool = False) -> None:
        """In pixels, or `relative` to the photo's sides."""
        cells = tuple(round(float(each), 8 if relative else 4) for each in (x, y))
        self.marks.append(Mark(self._name(name), ("x", "y"), cells, self.place, relative))

    def onto(self, sample: Sample, complete: bool = False) -> Sample:
        """Where the drawing is `complete`, having no shape means that the photo holds nothing."""
        for name, shapes in self.shapes.items():
            sample.regions[name] = partial(_union, shapes, self.size, sample.source, self.place)
        sample.marks = [*sample.marks, *self.marks]
        if self.shapes or (complete and not self.marks):
            sample.concepts = list(dict.fromkeys([*sample.regions, *(mark.concept for mark in self.marks)]))
        return sample

    def _check(self, points: np.ndarray) -> None:
        if not np.isfinite(points).all():
            raise InputError(f"{self.place}: a shape's corner is no number. Mend it, or export it again.")

    def _name(self, name: Any) -> str:
        if not (names := filled(name)):
            raise InputError(f"{self.place}: a shape has no label. Give it one.")
        return names[0]


def report_left_out(kinds: Counter[str]) -> None:
    if kinds:
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        logger.warning("Left out these shapes: %s. Boxes, polygons, ellipses, bitmasks and points are read.", counts)
