"""A probe set that needs no annotations: cut-outs of the photos that our dependencies install, pasted onto others."""

from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from conceptlens.data import Data, Sample
from modeling_common.images import open_image

_SIDE = 336
# Each subject's name, photo and rough outline (model-labelled), as x, y, x, y, ... in per cent of the photo.
_SUBJECTS = [line.split(",") for line in Path(__file__).with_name("subjects.csv").read_text("utf-8").splitlines()]
# Parts of photos that hold none of the subjects, as left, top, right, bottom in per cent.
_BACKDROPS = (
    ("brick.png", (0, 0, 100, 100)),
    ("grass.png", (0, 0, 100, 100)),
    ("gravel.png", (0, 0, 100, 100)),
    ("rocket.jpg", (0, 0, 100, 100)),
    ("china.jpg", (55, 10, 85, 70)),
    ("camera.png", (66, 10, 100, 75)),
    ("coffee.png", (80, 0, 100, 100)),
    ("motorcycle_left.png", (0, 0, 54, 31)),
    ("motorcycle_left.png", (78, 0, 100, 50)),
    ("flower.jpg", (70, 0, 100, 85)),
)


def _photo(name: str) -> Image.Image:
    """Read from the installed files, as scikit-image's own functions would download one that is missing."""
    package, folder = ("sklearn", "datasets/images") if name in ("china.jpg", "flower.jpg") else ("skimage", "data")
    return open_image((files(package) / folder / name).read_bytes())


def _cut_out(photo: Image.Image, outline: str) -> Image.Image:
    corners = np.array(outline.split(), float).reshape(-1, 2) * photo.size / 100
    alpha = Image.new("L", photo.size)
    ImageDraw.Draw(alpha).polygon(corners.ravel().tolist(), 255)
    return Image.merge("RGBA", (*photo.split(), alpha.filter(ImageFilter.GaussianBlur(2)))).crop(alpha.getbbox())


def _collage(name: str, subjects: dict[str, Image.Image], backdrop: Image.Image, random: np.random.Generator) -> Sample:
    canvas, owner = backdrop.resize((_SIDE, _SIDE)), np.full((_SIDE, _SIDE), -1)
    # The largest goes first, so that the others stay visible. It may overflow the picture, as in a close-up.
    sides = np.sort(np.exp(random.uniform(np.log(0.2), np.log(1.2), len(subjects))))[::-1] * _SIDE
    for index, (piece, side) in enumerate(zip(subjects.values(), sides, strict=True)):
        piece = ImageOps.contain(piece, (int(side), int(side))).rotate(random.uniform(-15, 15), expand=True)
        if random.random() < 0.5:
            piece = ImageOps.mirror(piece)
        layer = Image.new("RGBA", canvas.size)
        left, top = (int(random.random() * (_SIDE - length)) for length in piece.size)
        layer.paste(piece, (left, top))
        canvas.paste(layer, mask=layer)
        owner[np.asarray(layer)[..., 3] > 127] = index
    regions = {n: partial(np.equal, owner, index) for index, n in enumerate(subjects) if (owner == index).any()}
    return Sample(name, canvas, concepts=list(regions), regions=dict(regions))


def _cropped(photo: Image.Image, percents: Sequence[int]) -> Image.Image:
    left, top, right, bottom = (percent * side // 100 for percent, side in zip(percents, photo.size * 2, strict=True))
    return photo.crop((left, top, right, bottom))


def backdrops() -> list[Image.Image]:
    """Pictures of nothing in particular."""
    photos = {name: _photo(name) for name, _ in _BACKDROPS}
    return [_cropped(photos[name], percents) for name, percents in _BACKDROPS]


def collages(count: int = 120) -> Data:
    """The same `count` pictures on every call, each with one to four subjects and their masks."""
    subjects = {name: _cut_out(_photo(photo), outline) for name, photo, outline in _SUBJECTS}
    behind, random, samples = backdrops(), np.random.default_rng(0), []
    for index in range(count):
        chosen = {str(name): subjects[name] for name in random.choice(list(subjects), 1 + index % 4, replace=False)}
        samples.append(_collage(f"collage {index}", chosen, behind[random.integers(len(behind))], random))
    return Data("collages of sample photos", samples)
