import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import conceptlens

COLOURS = {"Cardinal": (220, 30, 30), "Parrot": (30, 200, 30), "Jay": (30, 30, 220)}
CONCEPTS = ["red crown", "green wing", "blue belly", "beak", "square", "circle", "tail", "water"]


def picture(colour, seed):
    draw = np.random.default_rng(seed)
    image = Image.fromarray(draw.integers(90, 160, (48, 64, 3), dtype=np.uint8))
    x, y = draw.integers(0, 12, 2)
    ImageDraw.Draw(image).rectangle((x, y, x + 44, y + 34), colour)
    return image


def save_classes(folder, counts=(20, 20, 20)):
    for number, ((name, colour), count) in enumerate(zip(COLOURS.items(), counts, strict=False)):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            picture(colour, 100 * number + index).save(folder / name / f"{index}.png")
    return folder


@pytest.fixture(scope="package")
def birds(tmp_path_factory):
    return save_classes(tmp_path_factory.mktemp("birds"))


@pytest.fixture(scope="package")
def fitted(birds, backbone, tmp_path_factory):
    """The paper's classifier."""
    out = tmp_path_factory.mktemp("fitted")
    return conceptlens.fit(birds, out, concepts=CONCEPTS, backbone=backbone, scores="object", device="cpu")


SPOTS = {"rust": (230, 90, 10), "paint": (20, 60, 230), "moss": (20, 200, 40)}


def plate(kind, seed, stained=False):
    """Grey noise with a small spot of its class's colour, and the spot's centre. A stain may lie in any class."""
    draw = np.random.default_rng(seed)
    image = Image.fromarray(draw.integers(110, 140, (64, 64, 3), dtype=np.uint8))
    x, y = draw.integers(10, 54), draw.integers(26, 54)
    ImageDraw.Draw(image).rectangle((x - 6, y - 6, x + 6, y + 6), SPOTS[kind])
    if stained:
        ImageDraw.Draw(image).rectangle((x - 8, 2, x + 8, 14), (250, 250, 20))
    return image, (x, y)


@pytest.fixture(scope="package")
def plates(tmp_path_factory):
    """A table of 90 photos, and beside it the truth of three concepts."""
    folder, rows = tmp_path_factory.mktemp("plates"), []
    for number in range(90):
        kind, stained = list(SPOTS)[number % 3], number % 2
        plate(kind, number, stained)[0].save(folder / f"{number}.png")
        rows.append(
            [f"{number}.png", kind, "test" if number < 18 else "train", stained, kind == "rust", kind == "paint"]
        )
    table = pd.DataFrame(rows, columns=["image", "label", "split", "yellow stain", "orange patch", "blue patch"])
    table.iloc[:, :3].to_csv(folder / "photos.csv", index=False)
    return folder / "photos.csv", table.set_index("image").iloc[:, 2:].astype(int)


@pytest.fixture(scope="package")
def visual(plates, siglip, tmp_path_factory):
    """Fitted from labels alone."""
    return conceptlens.fit(plates[0], tmp_path_factory.mktemp("visual"), backbone=siglip, device="cpu")
