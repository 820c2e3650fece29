"""CSV whose cells stay text."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def four_digits(value: float) -> float:
    return float(f"{value:.4g}")


def _as_text(cell: str | float) -> str | float:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def table_text(rows: Iterable[Iterable[str | float]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it. Numbers stay numbers."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()
