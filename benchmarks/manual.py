"""The manual's tables of figures, from the stored results.

The table after `<!-- table: NAME -->` in one of the `PAGES` is the macro NAME of a file in `tables/`, which leaves out
the rule under the heading.
"""

import json
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined, UndefinedError

from conceptlens.measures.association import wilson

TEMPLATES = Path(__file__).parent / "tables"
PAGES = [Path(__file__).parents[1] / name for name in ("docs/figures.md", "README.md")]
MARKED = re.compile(r"(?m)^(<!-- table: (\w+) -->\n)(?:\|.*\n)*")


def _digits(value: float | None, places: int = 0, scale: int = 1) -> str:
    return "–" if value is None else f"{round(scale * value, places) + 0.0:,.{places}f}"  # no minus before a zero


def _out_of(accuracy: float, photos: int) -> str:
    """A percentage of the photos, with Wilson's 95% interval."""
    low, high = wilson(np.array(round(accuracy * photos / 100)), np.array(photos))
    return f"{accuracy:.1f} ({100 * low:.0f}–{100 * high:.0f})"


def read_results(folder: Path) -> dict[str, Any]:
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}


def _ruled(macro: Callable[[], str]) -> str:
    heading, *rows = macro().strip().splitlines()
    return "\n".join([heading, "|---" * (heading.count("|") - 1) + "|", *rows, ""])


def tables(results: Mapping[str, Any]) -> dict[str, Callable[[], str]]:
    loader = FileSystemLoader(TEMPLATES)
    templates = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=False)
    templates.filters |= {"digits": _digits, "percent": lambda value, places=1: _digits(value, places, 100)}
    templates.filters |= {"mean": fmean, "out_of": _out_of}
    topics = [templates.get_template(path.name) for path in TEMPLATES.glob("[!_]*.jinja")]
    names = sorted(ChainMap(*(vars(topic.make_module(dict(results))) for topic in topics)).items())
    return {name: partial(_ruled, macro) for name, macro in names if callable(macro) and name[0] != "_"}


def current_text(page: Path, results: Mapping[str, Any]) -> str:
    made = tables(results)
    return MARKED.sub(lambda found: found[1] + made[found[2]](), page.read_text(encoding="utf-8"))


def possible_tables(results: Mapping[str, Any]) -> Iterator[str]:
    """Each with a heading, for results that are not the manual's and may be only some."""
    for name, table in tables(results).items():
        try:
            yield f"## {name}\n\n{table()}"
        except UndefinedError:
            continue
