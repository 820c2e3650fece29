import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import conceptlens
from conceptlens.celf.training import extractor, retriever
from conceptlens.celf.training.loop import Schedule

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
SPECIES = {"red": "Cardinal", "green": "Parrot", "blue": "Jay"}


def save_shapes(folder, count=96):
    """Birds whose crown colour is in the picture, and whose beak is mentioned at random."""
    folder.mkdir(exist_ok=True)
    draw, rows = np.random.default_rng(0), []
    for index in range(count):
        colour = list(COLOURS)[index % 3]
        image = Image.fromarray(draw.integers(90, 160, (64, 64, 3), dtype=np.uint8))
        x, y = draw.integers(0, 20, 2)
        ImageDraw.Draw(image).rectangle((x, y, x + 40, y + 40), COLOURS[colour])
        image.save(folder / f"{index}.png")
        ending = [" and a beak.", " and no wing.", "."][draw.integers(3)]
        opening = ["The bird has a", "A bird with a", "It is a bird with the", "a"][index % 7 % 4]
        caption = f"{opening} {colour} crown{ending}"
        rows.append([f"{index}.png", caption, SPECIES[colour], f"{colour} crown", f"nest {index // 4}"])
    with (folder / "metadata.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "caption", "label", "concepts", "nest"], *rows])
    return folder


def shorten_presets(patch):
    short = replace(extractor.PRESETS["quick"], schedule=Schedule(8, 1e-2, epochs=6, check_every=10))
    patch.setitem(extractor.PRESETS, "quick", short)
    stages = {"alignment": Schedule(16, 1e-2, epochs=3), "head": Schedule(16, 1e-2, epochs=3)}
    quick = retriever.PRESETS["quick"]
    dense = Schedule(16, 1e-2, epochs=3)
    patch.setitem(retriever.PRESETS, "quick", replace(quick, paper=replace(quick.paper, **stages), dense=dense))


@pytest.fixture(scope="package", autouse=True)
def short_presets():
    with pytest.MonkeyPatch.context() as patch:
        shorten_presets(patch)
        yield


@pytest.fixture(scope="package")
def shapes(tmp_path_factory):
    return save_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="package")
def fitted(shapes, backbone, short_presets, tmp_path_factory):
    with torch.no_grad():  # as a program that only infers may have it
        return conceptlens.fit(shapes, tmp_path_factory.mktemp("fitted"), backbone=backbone, device="cpu")
