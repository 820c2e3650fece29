import numpy as np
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
