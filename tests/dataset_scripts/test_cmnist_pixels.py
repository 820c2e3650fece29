"""What a row says is checked against its pixels, with expectations that do not come from the generator's bins."""

import colorsys
from itertools import combinations

import cv2
import numpy as np
import pytest
from skimage.morphology import skeletonize

from dataset_scripts.cmnist.figures import VISIBLE_POSES, digit_figure, shape_figure
from dataset_scripts.cmnist.generator import Generator
from dataset_scripts.cmnist.recipe import make_recipe
from dataset_scripts.cmnist.render import Step, render
from dataset_scripts.cmnist.strokes import SHAPES

WHEEL = "red orange yellow chartreuse green spring cyan azure blue violet magenta rose"


@pytest.fixture(scope="module")
def rows(digits):
    generator = Generator(make_recipe("complex"), "train", digits, 0)
    return [generator.row(i) for i in range(400)]


def surfaces(rows):
    for row in rows:
        yield row["object_concepts"], row["image"][row["mask"]]
        yield row["background_concepts"], row["image"][~row["mask"]][::7]


def drawn(figure, **values):
    return render(figure, [Step(name, "object", value, "") for name, value in values.items()], np.random.default_rng(0))


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


def rising(measures, *names):
    return all(max(measures[a]) < min(measures[b]) for a, b in combinations(names, 2))


def test_a_surface_called_red_is_red_and_an_unnamed_one_is_grey(rows):
    seen = set()
    for concepts, pixels in surfaces(rows):
        hue, saturation, _ = colorsys.rgb_to_hsv(*pixels.mean(axis=0) / 255)
        named = set(concepts) & set(WHEEL.split())
        assert named == ({WHEEL.split()[round(hue * 12) % 12]} if saturation > 0.01 else set())
        seen |= named
    assert len(seen) == 12


@pytest.mark.parametrize(("aspect", "channel"), [("saturation", 1), ("brightness", 2)])
def test_levels_are_in_order(rows, aspect, channel):
    measures = {f"{level} {aspect}": [] for level in ("minor", "moderate", "significant")}
    for concepts, pixels in surfaces(rows):
        for concept in set(concepts) & set(measures):
            measures[concept].append(colorsys.rgb_to_hsv(*pixels.mean(axis=0) / 255)[channel])
    assert rising(measures, *measures)


def test_the_mask_is_exact_and_only_a_textured_surface_varies(rows):
    for concepts, pixels in surfaces(rows):
        value = pixels.max(axis=1)
        if any("texture" in concept for concept in concepts):
            assert value.std() > 5
        else:
            assert (pixels == pixels[0]).all()


def test_the_object_stands_out_and_is_whole(rows):
    for row in rows:
        image, mask = row["image"], row["mask"]
        assert image.shape == (256, 256, 3)
        assert np.abs(image[mask].mean(axis=0) - image[~mask][::7].mean(axis=0)).max() > 40
        assert mask[1:-1, 1:-1].sum() == mask.sum() > 50


def test_textures_differ_in_their_grain(rows):
    wood, stone, tiles = [], [], []
    for row in rows:
        strip = row["image"][:36].max(axis=2).astype(float)  # no object reaches this high
        down, across = np.abs(np.diff(strip, axis=0)), np.abs(np.diff(strip, axis=1))
        if "wood texture" in row["background_concepts"]:
            wood.append(down.mean() / across.mean())
        elif "stone texture" in row["background_concepts"]:
            stone.append(down.mean() / across.mean())
        elif "tiles texture" in row["background_concepts"]:
            tiles.append((across == 0).mean())
    assert min(wood) > 2 > max(stone)
    assert min(tiles) > 0.9


def test_translated_left_lies_left(rows):
    shifts = {}
    for row in rows:
        name = next((concept for concept in row["concepts"] if "translation" in concept), "centred")
        shifts.setdefault(name, []).append(np.nonzero(row["mask"])[1].mean() - 127.5)
    right = [f"{level} translation to right" for level in ("minor", "moderate", "significant")]
    assert max(shifts["minor translation to left"]) < -10 < min(shifts["centred"])
    assert rising(shifts, "centred", *right)


def test_sizes_and_thicknesses_are_in_order(rows):
    radii, widths = {}, {}
    for row in rows:
        line = skeletonize(row["mask"])
        points = np.argwhere(line)
        radius = np.hypot(*(points - points.mean(axis=0)).T).max()
        depth = np.median(cv2.distanceTransform(row["mask"].astype(np.uint8), cv2.DIST_L2, 5)[line])
        size = next((concept for concept in row["concepts"] if "size" in concept), "full")
        radii.setdefault(size, []).append(radius)
        widths.setdefault(next(c for c in row["concepts"] if "thickness" in c), []).append(depth / radius)
    for measures, names in (
        (radii, ["small size", "medium size", "full"]),
        (widths, ["minor thickness", "moderate thickness", "significant thickness"]),
    ):
        # Heavy strokes can merge, which misleads a skeleton, so the odd outlier is allowed.
        assert rising({name: np.percentile(measures[name], [5, 95]) for name in names}, *names)


def test_flips_and_rotations_are_those_named(rows, digits):
    by_index = {digit.index: digit for digit in digits}
    mirrors = {"horizontal flip": np.fliplr, "vertical flip": np.flipud, "both horizontal and vertical flip": np.flip}
    checked = set()
    for row in rows:
        steps = {step["name"]: step for step in row["transformations"]}
        if not (pose := steps.get("flip") or steps.get("rotation")):
            continue
        index = row["source_index"]
        figure = shape_figure(row["object"]) if index is None else digit_figure(by_index[index], False)
        plain = drawn(figure, **{name: steps[name]["value"] for name in ("thickness", "scale") if name in steps})[1]
        if pose["name"] == "flip":
            expected = mirrors[pose["concept"]](plain)
        else:
            assert pose["concept"].split()[0] == ("first", "second", "third", "fourth")[int(pose["value"] // 90)]
            matrix = cv2.getRotationMatrix2D((127.5, 127.5), pose["value"], 1)
            expected = cv2.warpAffine(plain.astype(np.float32), matrix, (256, 256)) > 0.5
        found = np.roll(row["mask"], -round(256 * steps.get("translation", {"value": 0})["value"]), axis=1)
        assert overlap(found, expected) > max(0.6, overlap(found, plain))
        assert row["object"] not in ("circle", "square", "hexagon", "0", "1", "6", "8", "9")
        checked.add(pose["concept"])
    assert len(checked) == 7


@pytest.mark.parametrize("shape", SHAPES)
def test_each_flip_that_a_shape_may_have_looks_different(shape):
    flips = VISIBLE_POSES.get(shape, set()) - {"rotation"}
    masks = [drawn(shape_figure(shape))[1], *(drawn(shape_figure(shape), flip=flip)[1] for flip in flips)]
    assert all(overlap(a, b) < 0.7 for a, b in combinations(masks, 2))
    if not flips:
        assert overlap(masks[0], masks[0][::-1, ::-1]) > 0.8


def test_a_texture_turns_with_the_object_only_if_it_came_first():
    def grain(**steps):
        image, mask = drawn(shape_figure("square"), thickness=0.3, **steps)
        inner = cv2.erode(mask.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
        down, across = np.gradient(image[..., 0].astype(float))
        return np.abs(down[inner]).mean() / np.abs(across[inner]).mean()

    assert grain(rotation=90, texture="wood") > 2
    assert grain(texture="wood", rotation=90) < 0.5


def test_an_untransformed_digit_keeps_its_own_ink(digits):
    ones = sorted((digit for digit in digits if digit.value == 1), key=lambda digit: digit.image.sum())
    thin, heavy = (drawn(digit_figure(digit, True))[1] for digit in (ones[0], ones[-1]))
    assert heavy.sum() > 1.4 * thin.sum()
    for mask in (thin, heavy):
        down, across = np.nonzero(mask)
        assert abs(np.polyfit(down, across, 1)[0]) < 0.1  # upright
