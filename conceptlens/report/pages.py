"""Filling in the page templates. Everything is escaped, so users' text stays text."""

from html import escape
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from conceptlens.report.drawing import data_uri


def templates_of(package: str) -> Environment:
    templates = Environment(
        loader=PackageLoader(package), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["uri"] = data_uri
    return templates


_TEMPLATES = templates_of("conceptlens.report")


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def inline_page(path: Path) -> str:
    """A saved report as a frame for a notebook."""
    page = escape(path.read_text(encoding="utf-8"))
    return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'
