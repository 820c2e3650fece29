import csv

import numpy as np
import pandas as pd
import pytest

import conceptlens
from conceptlens.cli import main
from conceptlens.probing import edits
from tests.auditing.conftest import BALL, CONCEPTS, by_background, by_subject, where

pytestmark = pytest.mark.usefixtures("seeing")


def audit(data, model, out=None, **options):
    return conceptlens.audit(data, out, model=model, **{"concepts": CONCEPTS, **options})


def told(result, kind):
    rows = result.findings[result.findings.kind == kind]
    return set(zip(rows["class"], rows.condition, rows.concept, strict=True))


def test_a_table_tells_where_it_fails_and_what_training_hides(farm, model, tmp_path):
    result = audit(farm[1], model, tmp_path)
    assert told(result, "fails") == {
        ("duck", "present", "meadow"), ("duck", "absent", "sea"), ("hen", "present", "sea"), ("hen", "absent", "meadow")
    }  # fmt: skip
    assert told(result, "hides") == {("duck", "present", "sea"), ("hen", "present", "meadow")}
    assert set(result.findings[result.findings.concept == "sea"].also) == {"ocean"}
    assert result.findings.low.is_monotonic_decreasing
    assert list(pd.read_csv(tmp_path / "findings.csv").finding) == list(result.findings.finding)
    assert "16 of 16 (100%) photos with it are wrong, and 0 of 16" in result.findings.finding[0]
    assert not result.findings.finding.str.contains("cause").any()
    assert "needs the model" in (tmp_path / "report.html").read_text()


def test_a_swap_convicts_a_classifier_of_backgrounds_and_clears_one_of_subjects(farm, model, tmp_path):
    result = audit(farm[0], model, classifier=by_background)
    assert told(result, "leans") == {("duck", "swap", "sea"), ("hen", "swap", "meadow")}
    assert set(result.leanings[result.leanings.concept == "ball"].verdict) == {"cleared"}
    result = audit(
        farm[1][farm[1].split == "test"], model, tmp_path, classifier=by_subject, concepts=[*CONCEPTS, "hen"]
    )
    assert (tmp_path / "findings.csv").read_text().splitlines() == [",".join(result.findings.columns)]
    assert set(result.leanings.verdict) == {"cleared", "part of the subject"}
    assert any("no errors" in note for note in result.notes)


def test_taking_a_thing_away_is_measured_against_a_region_elsewhere(farm, model):
    def by_ball(images):
        return np.array([[1, 0] if where(image, BALL).any() else [0, 1] for image in images])

    result = audit(farm[0], model, classifier=by_ball)
    [lean] = result.findings[result.findings.kind == "leans"].itertuples()
    assert (lean.concept, lean.condition, lean.share, lean.other_share) == ("ball", "removal", 1, 0)
    (region := np.zeros((40, 50), bool))[5:20, 5:25] = True
    control = edits.elsewhere(region, spared := np.roll(region, 20, 0))
    assert control.sum() == region.sum() and not (control & (region | spared)).any()


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda t: t.rename(columns={"prediction": "Predicted Label"}), {}),
        (lambda t: t.rename(columns={"label": "true_label", "prediction": "label"}).assign(score="0,75"), {}),
        (lambda t: t.rename(columns={"label": "y_true", "prediction": "y_pred"}), {}),
        (lambda t: t.rename(columns={"prediction": "said"}), {"prediction_column": "Said"}),
        (lambda t: t.assign(prediction=" " + t.prediction.str.upper(), confidence="75 %"), {}),
        (lambda t: t.assign(prediction=(t.prediction == "hen") * 1.0), {"classes": "duck,hen"}),
        (lambda t: t.assign(label=(t.label == "hen") * 1), {"classes": np.array(["duck", "hen"])}),
        (lambda t: t.assign(prediction=t.prediction.where(t.split == "test"), confidence="NA"), {}),
    ],
)
def test_a_table_as_people_write_it_gives_the_same_findings(farm, model, tmp_path, change, options):
    change(farm[1]).to_csv(tmp_path / "table.csv", sep=";", index=False, encoding="utf-8-sig")
    result = audit(tmp_path / "table.csv", model, **options)
    assert len(result.findings) == 6
    assert ("duck", "present", "meadow") in told(result, "fails")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop(columns="prediction"), ["--concepts", "sea"], "has no predictions"),
        (lambda t: t[["image"]], [], "has no labels"),
        (lambda t: t.drop(columns="label").assign(prediction="goose"), [], "has no labels"),
        (lambda t: t.tail(12), [], "Too few photos"),
        (lambda t: t.assign(prediction=1), [], "do not match the labels"),
        (lambda t: t.assign(prediction="['duck', 'hen']"), [], "one predicted class"),
        (lambda t: t.assign(label="['duck', 'hen']"), [], "one class for each photo"),
        (lambda t: t.assign(confidence="high"), [], "'high', which is no number"),
        (lambda t: t, ["--prediction-column", "guess"], "no column 'guess'"),
        (lambda t: t, ["--prediction-column", "label", "--label-column", "label"], "holds the labels"),
        (lambda t: t, ["--confidence-column", "sure"], "no column 'sure'"),
        (lambda t: t, ["--classifier", "x", "--prediction-column", "prediction"], "Leave it out"),
        (lambda t: t, ["--classes", "duck,hen"], "names numbered classes"),
        (lambda t: t, ["--split", "validation"], "has no split"),
        (lambda t: t, ["--export", "coco"], "only parquet"),
    ],
)
def test_mistakes_are_named_before_any_model_loads(farm, tmp_path, capsys, change, options, message):
    change(farm[1]).to_csv(tmp_path / "table.csv", index=False)
    assert main(["audit", str(tmp_path / "table.csv"), "--out", str(tmp_path / "out"), "--model", "nowhere", *options])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_column_that_a_command_cannot_use_is_not_passed_over(farm, siglip, tmp_path, capsys):
    farm[1].assign(patient=1).to_csv(tmp_path / "table.csv", index=False)
    options = ["--model", str(siglip), "--group-column", "patient"]
    assert main(["search", str(tmp_path / "table.csv"), "sea", "--out", str(tmp_path / "out.csv"), *options]) == 0
    assert "no use for a group column" in capsys.readouterr().err


def test_users_text_stays_text_and_broken_photos_are_left_out(farm, model, tmp_path):
    (tmp_path / "broken.png").write_text("no")
    table = farm[1].replace({"duck": "=<script>duck"})
    table.loc[len(table)] = [str(tmp_path / "broken.png"), "hen", "test", "hen"]
    result = audit(table, model, tmp_path / "out")
    assert len(result.skipped) == 1
    assert "<script>" not in (tmp_path / "out" / "report.html").read_text()
    rows = csv.DictReader((tmp_path / "out" / "findings.csv").read_text().splitlines())
    assert {row["class"] for row in rows} == {"'=<script>duck", "hen"}
