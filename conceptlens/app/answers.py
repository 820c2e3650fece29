"""A tab's answer: a page, the same for programs, and the files that a visitor can take away."""

import base64
import json
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gradio.utils import get_upload_folder
from PIL import Image

from conceptlens.data import Sample
from conceptlens.data.predictions import Answer as Prediction
from conceptlens.report.exports import Found, Photo, PngExport
from conceptlens.report.pages import templates_of
from conceptlens.storage.tables import table_text

_TEMPLATES = templates_of("conceptlens.app")
Table = Sequence[Mapping[str, Any]]


class Answer(NamedTuple):
    """`html` is for the page, and `data` holds the same result for programs."""

    html: str
    data: dict[str, Any]


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(**values)


def _link(kind: str, text: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(text.encode(errors='replace')).decode()}"


def _csv(table: Table) -> str:
    return table_text([*table[:1], *(row.values() for row in table)])


def answer(template: str, data: dict[str, Any], table: Table = (), **shown: object) -> Answer:
    """The page links to `data` as JSON, and to `table` as CSV."""
    files = {f"{template}.csv": _link("text/csv", _csv(table))} if table else {}
    files[f"{template}.json"] = _link("application/json", json.dumps(data, indent=1, ensure_ascii=False))
    return Answer(render(template, **data, **shown, files=files), data)


@contextmanager
def archive(name: str) -> Iterator[tuple[Path, Path]]:
    """A folder to fill, and the ZIP file that it becomes. That lies among the uploads, and is deleted as they are."""
    Path(get_upload_folder()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(get_upload_folder(), secrets.token_hex(16), name)
        yield Path(scratch), place.with_suffix(".zip")
        shutil.make_archive(str(place), "zip", scratch)


def maps_archive(
    name: str, image: Image.Image, concepts: list[str], maps: Mapping[str, Iterable[Found]], verdicts: Table
) -> Path:
    """`maps` are by their folder, in which they lie as `explain --export png` writes them."""
    with archive("maps") as (folder, zipped):
        (folder / "verdicts.csv").write_text(_csv(verdicts), encoding="utf-8", errors="replace", newline="")
        for place, drawn in maps.items():
            (folder / place).mkdir(exist_ok=True)
            export = PngExport(folder / place, concepts)
            export.photo(Photo(Sample(name), image, [], [], [], [], Prediction(None)))
            for found in drawn:
                export.add(found)
            export.finish()
    return zipped
