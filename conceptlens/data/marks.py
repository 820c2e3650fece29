"""Points and boxes in a table's rows. They are checked only when used, since `x` and `y` can mean anything."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from conceptlens.data.cells import is_blank
from conceptlens.messages import InputError

_SIZED = (("x", "y", "width", "height"), ("x", "y", "w", "h"))
# The headings of each form, without case and punctuation. The first form that a table has is taken.
_FORMS = (
    ("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom"), *_SIZED, ("x", "y"),
)  # fmt: skip


def mark_form(headings: Iterable[str]) -> tuple[str, ...]:
    return next(filter(set(headings).issuperset, _FORMS), ())


class Mark(NamedTuple):
    """A table's point or box for one concept, as it was written."""

    concept: str
    form: tuple[str, ...]
    cells: tuple[Any, ...]
    place: str
    relative: bool = False  # whether the cells are shares of the photo's sides

    @property
    def is_blank(self) -> bool:
        return all(is_blank(cell) or str(cell).strip().lower() in ("na", "n/a", "nan") for cell in self.cells)

    def on(self, size: tuple[int, int]) -> tuple[float, ...]:
        """(x, y) or (left, top, right, bottom) on a photo of this size; nothing if the cells are empty."""
        if self.is_blank:
            return ()
        said = ", ".join(f"{name} = {cell!r}" for name, cell in zip(self.form, self.cells, strict=True))
        try:
            numbers = [float(str(cell).replace(",", ".")) for cell in self.cells]
        except ValueError:
            numbers = [math.nan]
        thousands = any(re.fullmatch(r"[1-9]\d?,\d{3}", str(cell).strip()) for cell in self.cells)  # or decimals?
        if thousands or not all(map(math.isfinite, numbers)):
            raise InputError(
                f"{self.place}: {said} are not all plain numbers. Give pixels, as in 1200.5, or leave them all empty."
            )
        if not self.concept:
            raise InputError(f"{self.place}: the mark has no concept. Name it in a column called concept.")
        if self.relative:
            numbers = [round(number * side, 4) for number, side in zip(numbers, size * 2, strict=False)]
        if self.form in _SIZED:
            numbers[2:] = numbers[0] + numbers[2], numbers[1] + numbers[3]
        if not all(0 <= number <= side for number, side in zip(numbers, size * 2, strict=False)):
            sized = " If width and height are the photo's, remove those columns." if self.form in _SIZED else ""
            raise InputError(
                f"{self.place}: {said} lies outside the photo, which is {size[0]}×{size[1]} when upright. "
                f"Give pixels from its top left corner.{sized}"
            )
        if len(numbers) == 4 and not (numbers[0] < numbers[2] and numbers[1] < numbers[3]):
            raise InputError(f"{self.place}: the box {said} has no area. Give its top left corner first.")
        return tuple(numbers)
