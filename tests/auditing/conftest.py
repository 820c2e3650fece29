"""Photos in which a tiny model can be told what is where: a coloured square on blue water or on green grass."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from conceptlens.encoding import PhotoIndex
from modeling_chili import ChiliModel
from modeling_localizer.localizer import ConceptLocalizer

WATER, GRASS, DUCK, HEN, BALL = (0, 0, 200), (0, 200, 0), (200, 200, 0), (200, 0, 0), (200, 0, 200)
COLOURS = {"sea": WATER, "ocean": WATER, "meadow": GRASS, "duck": DUCK, "hen": HEN, "ball": BALL}
CONCEPTS = ["sea", "ocean", "meadow", "ball"]


def where(image, colour):
    return np.abs(np.array(image.convert("RGB"), int) - colour).max(-1) < 40


def photo(label, ground, number, ball=False):
    pixels = np.full((64, 64, 3), ground, np.uint8)
    pixels[20:44, 20:44] = COLOURS[label]
    if ball:
        pixels[4:12, 4:12] = BALL
    return Image.fromarray(pixels + np.random.default_rng(number).integers(0, 20, pixels.shape, np.uint8))


def by_background(images):
    return ["duck" if where(image, WATER).sum() > where(image, GRASS).sum() else "hen" for image in images]


def by_subject(images):
    return [{name: float(where(image, COLOURS[name]).mean() > 0.05) for name in ("duck", "hen")} for image in images]


@pytest.fixture(scope="session")
def farm(tmp_path_factory):
    """In train ducks are on water and hens on grass. In test, half of each are."""
    folder, rows = tmp_path_factory.mktemp("farm"), []
    for number in range(96):
        label, split = ("duck", "hen")[number % 2], "train" if number < 32 else "test"
        ground = (WATER, GRASS)[number % 2 if split == "train" else number // 2 % 2]
        (path := folder / split / label / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        (image := photo(label, ground, number, ball=number // 4 % 2)).save(path)
        rows.append({"image": str(path), "label": label, "split": split, "prediction": by_background([image])[0]})
    return folder, pd.DataFrame(rows)


@pytest.fixture(scope="session")
def model(siglip):
    return ChiliModel.from_backbone(siglip)


@pytest.fixture
def seeing(monkeypatch):
    """Concepts are found by their colours."""

    def probabilities(index, concepts):
        images = [sample.open() for sample in index.samples]
        return torch.tensor(
            [[float(where(i, COLOURS.get(name, -99)).any()) for name in concepts.names] for i in images]
        )

    def drawings(_localizer, image, _features, concepts, *_):
        return ((mask.astype(float), mask) for mask in (where(image, COLOURS[name]) for name in concepts.names))

    monkeypatch.setattr(PhotoIndex, "presence", probabilities)
    monkeypatch.setattr(ConceptLocalizer, "heatmaps", drawings)
