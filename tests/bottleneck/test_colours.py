import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw

import conceptlens

CONCEPTS = ["red", "blue", "small size", "high brightness", "box"]
PAINTS = {
    "red": (200, 20, 20),
    "blue": (20, 20, 200),
    "light": (250, 250, 250),
    "dim": (70, 70, 70),
    "black": (0, 0, 0),
}
BOX = (8, 10, 24, 24)


def drawn(figure, ground, box=BOX):
    image = Image.new("RGB", (64, 48), PAINTS[ground])
    ImageDraw.Draw(image).rectangle(box, PAINTS[figure])
    return image


@pytest.fixture(scope="module")
def model(siglip, tmp_path_factory):
    folder, draw, rows = tmp_path_factory.mktemp("boxes"), np.random.default_rng(0), []
    for index in range(160):
        (figure, ground), (x, y) = draw.choice(list(PAINTS), 2), draw.integers(4, 26, 2)
        drawn(figure, ground, (x, y, x + 16, y + 14)).save(folder / f"{index}.png")
        said = [{"light": "high brightness"}.get(paint, paint) for paint in (figure, ground)]
        rows.append([str(folder / f"{index}.png"), said, "warm" if "red" in said else "cold"])
    table = pd.DataFrame(rows, columns=["image", "concepts", "label"])
    return conceptlens.fit(table, folder / "out", concepts=CONCEPTS, backbone=siglip, stage="classifier").classifier


def test_the_pixels_tell_colours_that_a_random_backbone_blurs(model):
    pairs = [(figure, ground) for figure in PAINTS for ground in PAINTS if figure != ground]
    pixels = torch.stack([model.config.preparation.pixels(drawn(*pair)) for pair in pairs])
    assert (model(pixels).concept_scores[:, 0] > 0.5).tolist() == ["red" in pair for pair in pairs]
