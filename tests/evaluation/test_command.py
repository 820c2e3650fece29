import json

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.cli import main
from conceptlens.data import Data, Sample
from conceptlens.evaluation import evaluate_detection, evaluate_segmentation
from modeling_chili import ConceptLocalizationPipeline
from tests import tiny


@pytest.fixture
def table(tmp_path):
    """Kitchens that often hold a pan, streets that never do, and one photo that is missing."""
    Image.fromarray(np.tri(60, 80, dtype=bool)).save(tmp_path / "mask.png")
    rows = ["image,label,concepts,mask,split", "gone.png,street,car,mask.png,test"]
    for index, cells in enumerate((["kitchen,pan"] * 5 + ["kitchen,cup"] * 5 + ["street,car"] * 5) * 2):
        tiny.noise(seed=index).save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png,{cells},mask.png,{'test' if index < 15 else 'train'}")
    (tmp_path / "photos.csv").write_text("\n".join(rows))
    return tmp_path / "photos.csv"


def test_the_command_scores_a_backbone_as_the_functions_score_its_pipeline(backbone, table, capsys, monkeypatch):
    assert main(["evaluate", str(table), "--model", str(backbone), "--batch-size", "4"]) == 0
    printed = capsys.readouterr().out
    assert "NaN" not in printed
    result = json.loads(printed)
    figures = result["chili"]
    assert list(result["skipped"]) == ["gone.png"]
    assert list(figures["not_measured"]) == ["part_pointing"]
    scores = ["plain", "object", "context", "register", "locate_then_correct", "probability"]
    assert list(figures["hallucination"]["methods"]) == list(figures["detection"]["methods"]) == scores

    pipe = ConceptLocalizationPipeline(conceptlens.load_chili(backbone), device="cpu")
    monkeypatch.setattr(pipe.model.localizer, "rules_out", lambda _: False)  # the command scores every mask
    assert evaluate_detection(table, pipe)["methods"]["method"] == figures["detection"]["methods"]["plain"]
    for name in ("miou", "foreground_ap", "pointing"):
        expected = figures["segmentation"]["methods"]["sharp"][name]
        assert evaluate_segmentation(table, pipe)["methods"]["method"][name] == pytest.approx(expected, abs=1e-3)


def test_an_experiment_that_the_data_does_not_allow_is_named(siglip, coco, tmp_path):
    conceptlens.load_chili(siglip).save_pretrained(tmp_path / "chili")
    figures = conceptlens.evaluate(coco, tmp_path / "chili")["chili"]
    assert figures["segmentation"]["pairs"] == 8
    assert "absent in others" in figures["not_measured"]["detection"]
    with pytest.raises(ValueError, match="allows no experiment"):
        conceptlens.evaluate(coco / "val2017", siglip)
    with pytest.raises(ValueError, match="No triplet has present and absent cases"):
        conceptlens.evaluate(coco, siglip, triplets="monumai")
    with pytest.raises(ValueError, match="To score a function"):
        conceptlens.evaluate(coco, print)


def test_nameless_masks_get_gandelsmans_protocol(clip, monkeypatch):
    monkeypatch.setattr("conceptlens.evaluation.gandelsman.imagenet_classes", lambda: ["bird", "square", "bird"])
    data = Data("nameless", [Sample("photo", tiny.noise(), regions={"object": lambda: np.tri(60, 80, dtype=bool)})])
    figures = conceptlens.evaluate(data, clip)["chili"]["segmentation"]
    assert (figures["protocol"], figures["classes"]) == ("gandelsman", 3)
    assert list(figures["methods"]) == ["refined", "raw", "chili"]


def test_a_mask_of_the_wrong_size_stops_the_command(siglip, table, capsys):
    Image.new("L", (8, 20), 255).save(table.parent / "mask.png")
    assert main(["evaluate", str(table), "--model", str(siglip)]) == 1
    assert "is 8×20 but the image" in capsys.readouterr().err


def test_a_fitted_classifier_is_scored_and_takes_no_option_of_chilis(siglip, table, tmp_path):
    conceptlens.fit(table, tmp_path / "fitted", concepts=["red", "green", "blue"], backbone=siglip)
    assert conceptlens.evaluate(table, tmp_path / "fitted")["classifier"]["images"] == 15
    with pytest.raises(ValueError, match="concern CHILI models"):
        conceptlens.evaluate(table, tmp_path / "fitted", protocol="aligned")
