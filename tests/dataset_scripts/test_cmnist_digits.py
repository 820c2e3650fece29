import gzip
import struct

import cv2
import datasets
import numpy as np
import pytest
from PIL import Image

from dataset_scripts.cmnist.align import align
from dataset_scripts.cmnist.digits import draw_digits, load_digits, split_indices


def turned(image, angle):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((13.5, 13.5), angle, 1), (28, 28), flags=cv2.INTER_CUBIC)


def drawn(digit):
    """Upright by construction, and not by the code that draws the references."""
    canvas = np.zeros((280, 280), np.uint8)
    if digit == 0:
        cv2.ellipse(canvas, (140, 140), (50, 95), 0, 0, 360, 255, 22)
    elif digit == 3:
        cv2.ellipse(canvas, (135, 92), (52, 43), 0, -150, 90, 255, 22)
        cv2.ellipse(canvas, (135, 182), (58, 47), 0, -90, 150, 255, 22)
    else:
        strokes = {
            1: [[(140, 45), (140, 235)]],
            4: [[(90, 45), (75, 150), (210, 150)], [(180, 45), (180, 235)]],
            7: [[(80, 50), (205, 50), (125, 235)]],
        }
        cv2.polylines(canvas, [np.array(stroke) for stroke in strokes[digit]], False, 255, 22)
    return cv2.resize(canvas, (28, 28), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize(("method", "digit"), [("lines", 4), ("lines", 1), ("rectangle", 1), ("features", 3)])
def test_each_method_recovers_known_rotations(method, digit):
    for angle in (-35, -20, 0, 20, 35):
        found = align(turned(drawn(digit), angle), digit, (method,))
        assert found.method == method
        assert found.angle == pytest.approx(-angle, abs=10)


@pytest.mark.parametrize("digit", [0, 1, 3, 4, 7])
def test_the_methods_together_recover_known_rotations(digit):
    tolerance = 15 if digit == 0 else 10  # many rectangles fit an oval almost equally well
    for angle in (-35, -20, 0, 20, 35):
        assert align(turned(drawn(digit), angle), digit).angle == pytest.approx(-angle, abs=tolerance)


def test_real_digits_are_turned_back(digits):
    errors = []
    for digit, turn in zip(digits, np.random.default_rng(0).choice([-30, -20, 20, 30], len(digits)), strict=True):
        found = align(turned(digit.image, digit.alignment.angle + turn), digit.value)
        if found.confidence > 0.94:
            errors.append(abs(found.angle + turn))
    assert len(errors) > 0.8 * len(digits)
    assert np.median(errors) < 4
    assert np.percentile(errors, 85) < 15


def test_the_most_confident_method_wins_and_five_uses_no_features(digits):
    assert {digit.alignment.method for digit in digits} == {"lines", "rectangle", "features"}
    for digit in digits[:40]:
        each = [align(digit.image, digit.value, (method,)) for method in ("lines", "rectangle", "features")]
        assert digit.alignment.confidence == max(found.confidence for found in each)
    five = next(digit for digit in digits if digit.value == 5)
    assert align(five.image, 5, ("features",)).method is None


def test_what_is_not_the_digit_has_low_confidence():
    assert align(drawn(0), 1).confidence < 0.94
    assert align(np.zeros((28, 28), np.uint8), 1).confidence == 0


def test_the_cut_is_settable(mnist):
    loose, default, strict = (draw_digits(*mnist, np.arange(5000), 80, cut, 0) for cut in (None, 0.94, 0.97))
    assert 0 == loose[1] < default[1] < strict[1]
    assert len(strict[0]) + strict[1] == 80
    assert min(digit.alignment.confidence for digit in strict[0]) > 0.97


def test_not_even_a_duplicate_digit_is_in_two_splits(mnist):
    splits = split_indices(np.concatenate([mnist[0], mnist[0]]))
    originals = [set(indices % 5000) for indices in splits.values()]
    assert sum(map(len, originals)) == len(set().union(*originals)) == 5000
    assert [len(each) / 5000 for each in originals] == pytest.approx([65 / 90, 15 / 90, 10 / 90], abs=0.02)


def test_idx_files_packed_or_not(tmp_path, mnist):
    images, values = mnist[0][::500], mnist[1][::500]
    data = struct.pack(">4I", 0x803, 10, 28, 28) + images.tobytes()
    (tmp_path / "train-images-idx3-ubyte").write_bytes(data)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(data))
    with pytest.raises(ValueError, match="has no labels"):
        load_digits(tmp_path)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 10) + values.tobytes())
    found = load_digits(tmp_path)
    assert np.array_equal(found[0], images)
    assert np.array_equal(found[1], values)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(data[:-5])
    with pytest.raises(ValueError, match="not a whole IDX file"):
        load_digits(tmp_path)


def test_the_hub_source(monkeypatch, mnist):
    rows = datasets.Dataset.from_dict({"image": [Image.fromarray(image) for image in mnist[0][:3]], "label": [0, 1, 2]})
    monkeypatch.setattr(datasets, "load_dataset", lambda name, split: {"ylecun/mnist": rows}[name])
    images, values = load_digits("ylecun/mnist")
    assert np.array_equal(images, mnist[0][:3])
    assert values.tolist() == [0, 1, 2]


def test_real_idx_files(shared):
    images, values = load_digits(shared / "mnist")
    assert images.shape == (10_000, 28, 28)
    assert values[:4].tolist() == [7, 2, 1, 0]
