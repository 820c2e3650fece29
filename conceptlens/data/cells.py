"""One cell as text, or as the several things that it lists."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from conceptlens.data.text import tidy
from conceptlens.messages import InputError

_ITEM = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d*)?(?![\d.]))"""
# As JSON and pandas write a list into a cell. NumPy leaves the commas out.
_LIST = re.compile(rf"\[\s*(?:{_ITEM}(?:\s*,)?\s*)*\]", re.DOTALL)
_TEXT_KEYS = ("raw", "caption", "text", "concept", "name", "label")


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item
    if "\\" not in item:
        return item[1:-1]
    try:
        return json.loads(item, strict=False)
    except ValueError:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                return ast.literal_eval(item)
        except (ValueError, SyntaxError):  # its backslashes are a Windows path's
            return item[1:-1]


def items(cell: Any, separators: str = "") -> list[Any]:
    """What a cell lists, or the cell alone."""
    if isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1):
        return list(cell)
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    if not isinstance(cell, str):
        return [cell]
    cell = cell.strip()
    if _LIST.fullmatch(cell):
        return [_unquoted(item) for item in re.findall(_ITEM, cell, re.DOTALL)]
    return re.split(f"[{separators}]", cell) if separators else [cell]


def texts(cell: Any, separators: str = "") -> list[str]:
    """`items` as text. A whole number loses the ".0" that a column with gaps gave it."""
    found = []
    for item in items(cell, separators):
        if isinstance(item, Mapping):
            if (key := next((key for key in _TEXT_KEYS if key in item), None)) is None:
                raise InputError(
                    f"a cell holds an object with the keys {list(item)[:8]}. Put text or a list there, "
                    "or leave the column out, as with --label-column none."
                )
            found += texts(item[key])
        elif isinstance(item, list | tuple | np.ndarray):
            found += texts(list(item))
        elif is_blank(item):
            found.append("")
        elif isinstance(item, bytes):
            found.append(tidy(item.decode(errors="replace")))
        else:
            is_whole = isinstance(item, float | np.floating) and item.is_integer()
            found.append(tidy(str(int(item) if is_whole else item)))
    return found


def filled(cell: Any, separators: str = "") -> list[str]:
    """Names: the `texts` that are not blank, with single spaces."""
    return [] if cell is None else [" ".join(text.split()) for text in texts(cell, separators) if text]
