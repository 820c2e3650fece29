"""The `review` command that the report of `fit` offers, ready to paste."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from conceptlens.data import Data


@dataclass
class Command:
    """`where` says in words where to run it."""

    line: str
    where: str


def _line(data: Data, source: str, fitted: str) -> str:
    flags = [part for role, name in data.named.items() for part in (f"--{role}-column", name)]
    flags += ["--variant", data.variant] if data.variant else []
    paths = [f"./{path}" if path.startswith("-") else path for path in (source, fitted, str(Path(fitted, "review")))]
    return shlex.join(["conceptlens", "review", paths[0], *flags, "--model", paths[1], "--out", paths[2]])


def _near(path: Path, base: Path) -> str | None:
    """The way from `base`, unless it spells out where the user's files lie: a report may be passed on."""
    with suppress(ValueError):  # another drive
        shared = Path(os.path.commonpath([path.resolve(), base.resolve()]))
        if shared.parent != shared and shared not in Path.home().resolve().parents:
            return os.path.relpath(path.resolve(), base.resolve())
    return None


def whole_command(data: Data, folder: Path) -> str:
    """For the terminal."""
    return _line(data, data.origin or "DATA", str(folder))


def shown_command(data: Data, folder: Path) -> Command:
    """For the page."""
    if data.origin is None:
        return Command(f"conceptlens.review(data, 'review', model={folder.name!r})", "In Python, beside this folder")
    source = Path(data.origin).expanduser()
    here = [(Path.cwd(), "Where you ran fit")] if folder.resolve().is_relative_to(Path.cwd().resolve()) else []
    for base, where in (*here, (folder, "In this report's folder")):
        paths = _near(source, base) if source.exists() else data.origin, _near(folder, base)
        if paths[0] and paths[1]:
            return Command(_line(data, paths[0], paths[1]), where)
    return Command(_line(data, source.name, "."), f"In this report's folder, with the whole path of {source.name}")
