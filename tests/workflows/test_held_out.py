"""`evaluate` scores a fitted model on the photos that it did not learn from."""

import shutil

import pandas as pd
import pytest

import conceptlens
from tests import tiny
from tests.celf.conftest import save_shapes


def test_the_figures_are_those_of_fit(fitted, shapes, caplog):
    sizes = fitted.metrics["splits"]
    for model in (fitted.folder, fitted.folder / "classifier", fitted.classifier):
        result = conceptlens.evaluate(shapes, model)
        assert result["classifier"]["images"] == sizes["test"]
        assert result["classifier"]["classes"] == fitted.metrics["classifier"]["test"]["classes"]
        assert result["left_out"] == {"train": sizes["train"], "validation": sizes["validation"]}
    assert f"Left out the {sizes['train']} train and {sizes['validation']} validation photos" in caplog.text


def test_photos_are_known_by_their_content_and_not_their_name(fitted, table, tmp_path):
    model = fitted.folder / "classifier"
    assert conceptlens.evaluate(table, model)["classifier"]["images"] == fitted.metrics["splits"]["test"]
    others = save_shapes(tmp_path, 12)
    for index in range(12):
        tiny.noise(seed=index).save(others / f"{index}.png")
    result = conceptlens.evaluate(others, model)
    assert (result["classifier"]["images"], result["left_out"]) == (12, {})


def test_a_named_split_is_scored_with_a_warning(fitted, shapes, caplog):
    model, sizes = fitted.folder / "classifier", fitted.metrics["splits"]
    for split, count in {**sizes, "all": 48}.items():
        caplog.clear()
        assert conceptlens.evaluate(shapes, model, split=split)["classifier"]["images"] == count
        assert ("flatters" in caplog.text) == (split != "test")


def test_training_photos_alone_are_refused(fitted, table):
    trained = pd.read_csv(fitted.folder / "splits.csv").split == "train"
    with pytest.raises(ValueError, match=r"learnt from all.*--split all"):
        conceptlens.evaluate(table[trained], fitted.folder)


def test_a_model_without_its_splits_says_so(fitted, shapes, tmp_path, caplog):
    moved = shutil.copytree(fitted.folder / "classifier", tmp_path / "classifier")
    assert conceptlens.evaluate(shapes, moved)["classifier"]["images"] == 48
    assert "photos that it learnt from may be scored" in caplog.text
