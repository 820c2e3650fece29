"""Filling in the page templates. Everything is escaped, so users' text stays text."""

import base64
import hashlib
import re
import shlex
from html import escape
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from conceptlens.report.drawing import data_uri

_SHORT_NAME = 16  # characters, which fit a line anywhere


def _breakable(name: object) -> Markup:
    """A long name may break after its underscores, dots and slashes, and so seldom has to within a word."""
    pieces = re.split(r"(?<=[_./\\])(?=[^\W_])", str(name)) if len(str(name)) > _SHORT_NAME else [str(name)]
    return Markup("<wbr>").join(pieces)


def templates_of(package: str) -> Environment:
    templates = Environment(
        loader=PackageLoader(package), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"uri": data_uri, "breakable": _breakable, "quoted": shlex.quote, "zip": zip}
    return templates


def _hashed(script: str) -> str:
    """A page's policy names its one script by this, so that no other can run."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


_TEMPLATES = templates_of("conceptlens.report")
_TEMPLATES.filters["hashed"] = _hashed


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def inline_page(path: Path) -> str:
    """A saved report as a frame for a notebook."""
    # Without the base, a link within the page would open the page around the frame.
    page = escape(path.read_text(encoding="utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1))
    style = "width:100%;height:720px;border:0"
    return f'<iframe title="Report" sandbox="allow-scripts allow-downloads" srcdoc="{page}" style="{style}"></iframe>'
