"""The photo input, and the photos that are offered to try."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import gradio as gr
from skimage import data_dir

from conceptlens.app.limits import MAX_UPLOAD_MEGABYTES
from conceptlens.app.panels import Trigger, in_browser
from conceptlens.data.files import OURS
from conceptlens.messages import InputError
from conceptlens.storage.workspace import EXAMPLE_PHOTOS

# Photos that scikit-image ships, with concepts to look for. The last of each is not in the photo.
EXAMPLES = {
    str(Path(data_dir, name)): concepts
    for name, concepts in {
        "astronaut.png": "astronaut, helmet, flag, space shuttle, hair, bicycle",
        "chelsea.png": "cat, eye, nose, car",
        "coffee.png": "cup, spoon, wooden table, pizza",
        "motorcycle_left.png": "motorcycle, wheel, bench, horse",
        "rocket.jpg": "rocket, tower, sky, boat",
        "camera.png": "man, camera, tripod, giraffe",
    }.items()
}
_WEB_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def own_examples(folder: str | os.PathLike) -> list[str]:
    """As many photos as we have examples, spread over a folder and its sub-folders."""
    paths = sorted(Path(folder).expanduser().rglob("[!.]*"))
    photos = [str(path) for path in paths if path.suffix.lower() in _WEB_SUFFIXES and path.is_file()]
    if not photos:
        raise InputError(f"'{folder}' holds no example photos. Name a folder with JPEG, PNG or WebP files.")
    return photos[:: max(len(photos) // len(EXAMPLES), 1)][: len(EXAMPLES)]


def fitted_examples(sources: Iterable[object]) -> Path | None:
    """The photos that `fit` kept beside one of these models."""
    named = [Path(source).expanduser().resolve() for source in sources if isinstance(source, str | os.PathLike)]
    folders = (folder / EXAMPLE_PHOTOS for path in named for folder in (path, path.parent))
    return next((folder for folder in folders if (folder / OURS).exists()), None)


def photo_input(first: str | None) -> gr.Image:
    return gr.Image(
        first,
        label=f"Photo, up to {MAX_UPLOAD_MEGABYTES} MB",
        sources=["upload", "clipboard"],
        buttons=[],
        height=280,
        elem_classes="photo",
    )


def without_our_words(trigger: Trigger, box: gr.Textbox, ours: list[str]) -> Trigger:
    """The trigger that follows once an example's words are cleared, which say nothing of a visitor's own photo."""
    script = f"(text) => {json.dumps(ours)}.includes(text) ? '' : text"
    return in_browser(trigger, script, box, box)
