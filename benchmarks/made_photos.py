"""Any number of distinct JPEGs in class folders, at a web photo's size or a phone's, cut from real photos."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from PIL import Image, ImageOps

from conceptlens.data import Sample, read_data

SMALL, LARGE = (500, 375), (4000, 3000)
SIZES = {"500 px": SMALL, "12 MP": LARGE}


def _cut(sample: Sample, rng: random.Random) -> Image.Image:
    image = sample.open()
    left, top, right, bottom = (round(rng.uniform(0, 0.2) * side) for side in image.size * 2)
    return ImageOps.fit(ImageOps.crop(image, (left, top, right, bottom)), SMALL)


def _photo(sample: Sample, size: tuple[int, int], rng: random.Random) -> Image.Image:
    """An enlarged photo is smooth, and would decode faster than a camera's. So a large one gets a fine pattern."""
    cut = _cut(sample, rng)
    if size == SMALL:
        return cut
    pattern = Image.new("RGB", size)
    for corner in product(range(0, size[0], SMALL[0]), range(0, size[1], SMALL[1])):
        pattern.paste(cut, corner)
    return Image.blend(cut.resize(size, Image.Resampling.BILINEAR), pattern, 0.3)


def made_photos(source: Path, work: Path, size: tuple[int, int], count: int, first: int = 0) -> Path:
    """The folder, which is kept in `work`. The photos are numbered from `first`, and each number has its own."""
    folder = work / "made-photos" / f"{source.name}-{size[0]}-{first}-{count}"
    samples = [sample for sample in read_data(source) if sample.labels]
    random.Random(0).shuffle(samples)

    def save(number: int) -> None:
        sample = samples[number % len(samples)]
        if not (path := folder / sample.labels[0] / f"{number}.jpg").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            _photo(sample, size, random.Random(number)).save(path, quality=92)

    with ThreadPoolExecutor() as pool:
        list(pool.map(save, range(first, first + count)))
    return folder
