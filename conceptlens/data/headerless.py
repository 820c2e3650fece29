"""Tables that start with their first photo, or whose cells only spaces part."""

import re
from collections.abc import Sequence
from statistics import median
from typing import Any

from conceptlens.data.files import is_image_name

_LABEL_WORDS = 3
_SPACED = re.compile(r"(\S+) +([^\s,;|].*)")


def guessed_header(lines: Sequence[Sequence[Any]]) -> list[str] | None:
    """Where the first lines each name a photo in the same place. A lone other column is its caption or its label."""
    places = [next((at for at, cell in enumerate(cells) if is_image_name(str(cell).strip())), None) for cells in lines]
    if not places or places[0] is None or set(places[:3]) != {places[0]} or len(lines[0]) < 2:
        return None
    width = max(at + 1 for cells in lines for at, cell in enumerate(cells) if cell not in (None, ""))
    header = ["image" if at == places[0] else f"column {at + 1}" for at in range(width)]
    if width == 2:
        other = 1 - places[0]
        words = median(len(str(cells[other]).split()) for cells in lines if len(cells) > other)
        is_sentence = any(re.match(r"(?i)(an?|the) ", str(cells[other])) for cells in lines if len(cells) > other)
        header[other] = "caption" if words > _LABEL_WORDS or is_sentence else "label"
    return header


def spaced_lines(lines: list[tuple[int, str]]) -> list[tuple[int, list[str]]] | None:
    """The cells of lines such as `a.jpg oak`. As in CelebA, a count and the other columns' names may stand above."""

    def is_row(line: str) -> bool:
        match = _SPACED.fullmatch(line)
        return match is not None and is_image_name(match[1])

    start = next((at for at, (_, line) in enumerate(lines[:3]) if is_row(line)), None)
    if start is None or not all(is_row(line) or is_image_name(line) for _, line in lines[start : start + 30]):
        return None
    names, width = lines[start - 1][1].split() if start else [], len(lines[start][1].split())
    if len(names) == width - 1 > 1 and re.fullmatch(r"\S+[\s\d.-]+", lines[start][1]):
        return [(lines[start - 1][0], ["image", *names]), *((number, line.split()) for number, line in lines[start:])]
    parts = len(names) - 1 if len(names) == width else 1
    return [(number, line.split(maxsplit=parts)) for number, line in lines]
