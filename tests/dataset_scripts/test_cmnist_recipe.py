"""Frequencies, variants, captions and settings, on rows that are planned but not drawn."""

import random
from collections import Counter

import numpy as np
import pytest

from dataset_scripts.cmnist import phrases
from dataset_scripts.cmnist.captions import grammar_caption
from dataset_scripts.cmnist.generator import Generator
from dataset_scripts.cmnist.recipe import make_recipe
from dataset_scripts.cmnist.sampling import Sampler


def plans(variant="complex", config=None, split="train", count=3000):
    sampler, rng = Sampler(make_recipe(variant, config)), np.random.default_rng(0)
    return [sampler.draw(rng, split) for _ in range(count)]


def shares(rows):
    return {concept: n / len(rows) for concept, n in Counter(step.concept for row in rows for step in row).items()}


@pytest.fixture(scope="module")
def default():
    return plans()


def captions(rows, held_out, **config):
    recipe, rng = make_recipe("complex", config), random.Random(0)
    return [grammar_caption("digit", row, recipe, held_out, rng) for row in rows]


def test_all_37_concepts_are_common_and_an_image_has_four_to_six(default):
    assert len(shares(default)) == 37
    assert min(shares(default).values()) >= 0.02
    assert {len({step.concept for step in row}) for row in default} == {4, 5, 6}
    behind = {step.name for row in default for step in row if step.target == "background"}
    assert behind == {"colour", "saturation", "brightness", "texture"}


def test_the_papers_frequencies():
    found = shares(plans(config={"frequencies": "paper"}))
    table_6 = {"moderate thickness": 0.753, "minor translation to left": 0.621, "small size": 0.414, "red": 0.034}
    table_6 |= {"tiles texture": 0.139, "horizontal flip": 0.084, "significant thickness": 0.0006}
    assert {concept: found.get(concept, 0) for concept in table_6} == pytest.approx(table_6, abs=0.025)


def test_simple_rows_have_a_few_concepts_on_the_object_only():
    rows = plans("simple", count=200)
    assert {len(row) for row in rows} == {1, 2, 3}
    assert {step.target for row in rows for step in row} == {"object"}


@pytest.mark.parametrize(("split", "with_red", "without_red"), [("train", 0.7, 0.1), ("test", 0.25, 0.25)])
def test_the_spurious_background_follows_its_concept_in_training_only(split, with_red, without_red):
    rows = [{(s.concept, s.target) for s in row} for row in plans("spurious", {"spurious_rate": 0.7}, split)]
    for red, expected in ((True, with_red), (False, without_red)):
        wood = [("wood texture", "background") in row for row in rows if (("red", "object") in row) == red]
        assert np.mean(wood) == pytest.approx(expected, abs=0.05)


def test_order_is_given_or_random():
    names = ["translation", "color", "scale"]
    for order, count in (("given", 1), ("random", 6)):
        rows = plans(config={"transformations": names, "order": order, "concepts": [3, 3]}, count=200)
        orders = {tuple(step.name for step in row) for row in rows if len({step.name for step in row}) == 3}
        assert ("translation", "colour", "scale") in orders
        assert len(orders) == count


def test_bins_and_labels_from_a_file(tmp_path, digits):
    path = tmp_path / "recipe.yaml"
    path.write_text("transformations: [scale]\nbins:\n  scale: {<b>wee: [0.2, 0.25]}\nlabels: {little: [<b>wee]}\n")
    rows = [Generator(make_recipe("complex", path), "test", digits, 0).row(i) for i in range(5)]
    assert all(row["concepts"] == ["<b>wee"] and row["labels"] == ["little"] for row in rows)
    assert all(np.ptp(np.nonzero(row["mask"])[0]) < 48 for row in rows)
    assert any("<b>wee" in row["caption"] for row in rows)


def test_the_ten_labels(digits):
    generator = Generator(make_recipe("complex"), "train", digits, 0)
    rows = [generator.row(i) for i in range(80)]
    assert len({label for row in rows for label in row["labels"]}) == 10
    for row in rows:
        text = " ".join(row["concepts"])
        assert ("rotated" in row["labels"]) == ("rotation" in text)
        assert ("different position" in row["labels"]) == ("rotation" in text or "flip" in text)
        assert ("thick" in row["labels"]) == ("minor thickness" not in text)
        assert ("off-center" in row["labels"]) == ("translation" in text)


@pytest.mark.parametrize("held_out", [False, True])
def test_captions_omit_a_tenth_and_reword_a_fifth(default, held_out):
    written = captions(default, held_out)
    total = sum(map(len, default))
    mentions = [mention for _, row in written for mention in row]
    assert 1 - len(mentions) / total == pytest.approx(0.1, abs=0.01)
    assert sum(mention["synonym"] for mention in mentions) / total == pytest.approx(0.2, abs=0.015)
    for (caption, row), steps in zip(written, default, strict=True):
        assert all(mention["phrase"] in caption for mention in row)
        literal = {mention["concept"] for mention in row if not mention["synonym"]}
        assert not any(f" {step.concept} " in caption for step in steps if step.concept not in literal)
    assert len({caption for caption, _ in written}) > 0.99 * len(written)


def test_filler_is_true_and_can_be_turned_off(default):
    empty = phrases.EMPTY_BACKGROUND[0].split("|")
    called_empty = [
        row for (text, _), row in zip(captions(default, False), default, strict=True) if text.endswith(tuple(empty))
    ]
    assert called_empty
    assert all(step.target == "object" for row in called_empty for step in row)
    filler = (*empty, *phrases.FILLER[0].split("|"))
    for (text, mentions), row in zip(captions(default, False, filler_rate=0, omit_rate=0), default, strict=True):
        assert len(mentions) == len(row)
        assert not text.endswith(filler)


def test_training_never_sees_the_phrasings_of_the_test_split(default, digits):
    training = "\n".join(text for text, _ in captions(default, False))
    test = captions(default, True)
    assert not [p for p in {m["phrase"] for _, row in test for m in row if m["synonym"]} if f"is {p}" in training]
    tables = [table for name, table in vars(phrases).items() if name.isupper()]
    for pair in (pair for table in tables for pair in (table.values() if isinstance(table, dict) else [table])):
        assert not set(pair[0].split("|")) & set(pair[1].split("|"))
    for split, held_out in (("train", False), ("validation", False), ("test", True)):
        caption = Generator(make_recipe("complex"), split, digits, 0).row(0)["caption"]
        assert (" ".join(caption.split()[:3]) in training) != held_out


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"transformations": ["blur"]}, "Unknown transformation 'blur'. Choose from: colour"),
        ({"transformations": "scale"}, "Expected a list"),
        ({"transformations": ["scale", "scale"]}, "named twice"),
        ({"transformations": []}, "No image can have"),
        ({"transformations": ["saturation"]}, "without a colour"),
        ({"transformations": ["scale"], "concepts": [4, 6]}, "No image can have 4 to 6"),
        ({"bins": {"scale": {"a": [0.3, 0.6], "b": [0.5, 0.7]}}}, "'a' and 'b' overlap"),
        ({"bins": {"colour": {"a": [-20, 10], "b": [330, 350]}}}, "'a' and 'b' overlap"),
        ({"bins": {"scale": {"a": [0.6, 0.3]}}}, "two numbers"),
        ({"bins": {"scale": {"a": [2, 3]}}}, "must lie from"),
        ({"bins": {"scale": {"red": [0.3, 0.4]}}}, "'red' is named twice"),
        ({"bins": {"texture": {"furry": "fur"}}}, "Unknown texture 'fur'"),
        ({"bins": {"blur": {"a": [0, 1]}}}, "Unknown transformation"),
        ({"background": ["flip"]}, "Unknown background transformation"),
        ({"confidence": 94}, "from 0 to 1"),
        ({"omit": 0.1}, "Unknown setting 'omit'"),
        ({"labels": {"warm": ["crimson"]}}, "Unknown concept 'crimson'"),
        ({"spurious": {"red": "small size"}}, "Unknown background concept"),
        (
            {"transformations": ["translation"], "bins": {"translation": {"far": [0.35, 0.4]}}},
            "must fit the canvas",
        ),
    ],
)
def test_bad_settings_are_refused(config, message):
    with pytest.raises(ValueError, match=message):
        plans(config=config, count=1)


def test_a_bad_config_file_is_named(tmp_path):
    for text in ("bins: [", "- scale"):
        (tmp_path / "bad.yaml").write_text(text)
        with pytest.raises(ValueError, match=r"bad\.yaml"):
            make_recipe("complex", tmp_path / "bad.yaml")
