"""Reasons that name no thing: colours, sizes and the like."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import conceptlens
from modeling_chili.qualities import bare_colours, is_quality
from modeling_chili.sightings import sightings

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


@pytest.mark.parametrize(
    ("figure", "ground", "concept", "on_figure"),
    [
        ("red", "blue", "red", True),
        ("red", "blue", "blue", False),
        ("dim", "black", "red", True),  # a name that fits no pixel
        ("dim", "black", "small size", True),
        ("light", "black", "high brightness", True),
        ("dim", "light", "high brightness", False),
    ],
)
def test_a_quality_is_drawn_on_what_has_it(model, figure, ground, concept, on_figure):
    [heatmap] = sightings(model, [drawn(figure, ground)])[0].heatmaps([CONCEPTS.index(concept)])
    inside, outside = heatmap[13:22, 11:22], heatmap[:, 32:]
    having, lacking = (inside, outside) if on_figure else (outside, inside)
    assert having.min() > 3 * lacking.max()


def test_the_pixels_tell_colours_that_a_random_backbone_blurs(model):
    pairs = [(figure, ground) for figure in PAINTS for ground in PAINTS if figure != ground]
    found = [seen.output["concept_scores"][0].item() > 0.5 for seen in sightings(model, [drawn(*p) for p in pairs])]
    assert found == ["red" in pair for pair in pairs]


def test_which_concepts_name_no_thing():
    qualities = ["small size", "Slight tilt to the left", "duck-like shape", "brightness"]
    things = ["long wings", "man of medium height", "shape sorter", "garage", "flip phone"]
    assert list(filter(is_quality, qualities + things)) == qualities
    texts = ["magenta", "dark blue", "black and white", "red car", "wooden", "not red", "man in red"]
    assert list(map(bare_colours, texts)) == [["pink"], ["blue"], ["black", "white"], [], [], [], []]
