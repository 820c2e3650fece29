"""What the site needs beyond the pages: the reference, and the files that pages link to outside this folder."""

import inspect
import os
import re
import textwrap
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import conceptlens
from conceptlens import evaluation, metric
from conceptlens.cli import COMMANDS

_DOCS = Path(__file__).parent
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files: Files, config: Any) -> Files:
    for name in {name for page in _DOCS.glob("*.md") for name in _OUTSIDE.findall(page.read_text(encoding="utf-8"))}:
        files.append(File.generated(config, f"files/{name}", abs_src_path=str(_DOCS.parent / name)))
    return files


def _help(name: str) -> str:
    COMMANDS[name](parser := ArgumentParser(f"conceptlens {name}"))
    return f"## {name}\n\n{COMMANDS[name].__doc__}\n\n```text\n{parser.format_help()}```\n"


def _described(name: str, thing: Any, level: str = "##") -> Iterator[str]:
    call = ""
    if inspect.isfunction(thing):
        given = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
        call = textwrap.fill(f"{name}{inspect.Signature(given)}", 110, subsequent_indent="    ") + "\n\n"
    yield f"{level} {name}\n\n```text\n{call}{inspect.getdoc(thing)}\n```\n"
    for own, member in vars(thing).items() if inspect.isclass(thing) else ():
        if own[0] != "_" and inspect.isfunction(method := getattr(member, "__func__", member)) and method.__doc__:
            yield from _described(f"{name}.{own}", method, "###")


def _python() -> Iterator[str]:
    for module in (conceptlens, evaluation, metric):
        for name in (name for name in module.__all__ if callable(getattr(module, name))):
            yield from _described(f"{module.__name__}.{name}".removeprefix("conceptlens."), getattr(module, name))


def on_page_markdown(markdown: str, **_: Any) -> str:
    os.environ["COLUMNS"] = "90"
    for marker, parts in {"<!-- commands -->": map(_help, COMMANDS), "<!-- python -->": _python()}.items():
        if marker in markdown:
            markdown = markdown.replace(marker, "\n".join(parts))
    return _OUTSIDE.sub(r"](files/\1", markdown)
