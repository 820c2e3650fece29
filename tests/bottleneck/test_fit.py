import json
import logging
import shutil

import pandas as pd
import pytest
import torch

import conceptlens
from conceptlens.cli import main
from modeling_chili import ChiliClassifier
from tests.bottleneck.conftest import COLOURS, CONCEPTS, picture, save_classes


def test_results_stand_beside_a_probe(fitted):
    metrics = json.loads((fitted.folder / "metrics.json").read_text())["classifier"]
    assert metrics["test"]["balanced_accuracy"] > 0.85
    assert metrics["test"]["images"] == metrics["linear_probe"]["images"] == 9
    assert fitted.classifier.config.results["test photos"] == 9
    page = (fitted.folder / "report.html").read_text()
    assert "Linear probe" in page
    assert page.count("data:image/jpeg") >= 4 * 6
    assert f"names the right class in {metrics['test']['accuracy']:.0%} of 9 test photos" in page
    assert all(f"<h3>{name}, " in page for name in COLOURS)


def test_the_report_says_why_the_true_class_lost_and_fits_a_phone(birds, siglip, browser, tmp_path):
    rows = [
        {"image": path, "label": f"{path.parent.name}_of_a_very_long_name", "split": "test" if n % 4 == 0 else "train"}
        for n, path in enumerate(sorted(birds.rglob("*.png")))
    ]
    rows[0]["label"] = rows[-1]["label"]
    options = {"concepts": CONCEPTS, "backbone": siglip, "scores": "object", "device": "cpu"}
    conceptlens.fit(rows, tmp_path, **options)
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.goto((tmp_path / "report.html").as_uri())
        assert page.get_by_text(f"Why not {rows[0]['label']}?").count() >= 1
        assert page.locator(".summary li").count() == 3
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    kept = tmp_path / "example-photos"
    assert len(list(kept.glob("*.png"))) == 6
    conceptlens.fit(rows, tmp_path, photos=False, **options)
    assert not kept.exists()
    kept.mkdir()  # the user's own
    conceptlens.fit(rows, tmp_path, **options)
    assert not list(kept.iterdir())


@pytest.mark.parametrize(("backbone", "scores"), [("clip", "object"), ("siglip", "detected")], indirect=["backbone"])
def test_each_photo_passes_once_whatever_is_refitted(birds, backbone, scores, tmp_path, encoded, caplog):
    conceptlens.load_chili(backbone)  # its first use calibrates it
    encoded.clear()
    options = {"backbone": backbone, "device": "cpu", "scores": scores, "photos": scores == "object"}
    with caplog.at_level(logging.INFO, "conceptlens"):
        first = conceptlens.fit(birds, tmp_path, concepts=CONCEPTS, **options).classifier
        assert "encoding: pass each photo" in caplog.text
        assert "Expected time" in caplog.text
        conceptlens.fit(birds, tmp_path, concepts=CONCEPTS, **options)
        assert caplog.text.count("unchanged, so kept") == 1
    # Beside the photos, blanking encodes each visual concept's region and another one.
    assert sum(encoded) == 60 if scores == "object" else 60 < sum(encoded) <= 60 + 3 * 3 * 6
    encoded.clear()
    dropped = conceptlens.fit(birds, tmp_path, concepts=CONCEPTS, drop="water,tail", **options).classifier
    assert dropped.config.words == CONCEPTS[:6]
    torch.testing.assert_close(dropped.score_mean[:6], first.score_mean[:6])
    other = conceptlens.fit(birds, tmp_path, concepts="wing,a jay,red", **{**options, "scores": "plain"})
    assert other.metrics["classifier"]["class_names_left_out"] == ["a jay"]
    assert other.classifier.config.concepts == ["wing", "red"]
    assert not encoded


def test_test_labels_do_not_shape_the_model(birds, siglip, tmp_path):
    rows = [(str(path), path.parent.name, "test" if int(path.stem) < 5 else "train") for path in birds.glob("*/*.png")]
    table = pd.DataFrame(rows, columns=["image", "label", "split"])
    changed = table.assign(label=table.label.where(table.split == "train", "Jay"))
    models = [conceptlens.fit(t, tmp_path, concepts=CONCEPTS, backbone=siglip).classifier for t in (table, changed)]
    assert models[0].config.results != models[1].config.results
    torch.testing.assert_close(models[0].head.weight, models[1].head.weight)


def test_a_sparse_head_and_a_report_without_photos(birds, siglip, tmp_path):
    options = ["--concepts", ",".join([*CONCEPTS, "<b>bold"]), "--concepts-per-class", "2", "--no-photos"]
    options += ["--scores", "object"]
    assert main(["fit", str(birds), "--out", str(tmp_path), "--backbone", str(siglip), *options]) == 0
    model = ChiliClassifier.from_pretrained(tmp_path / "classifier")
    assert model.head.weight.count_nonzero(1).tolist() == [2, 2, 2]
    assert [len(reasons) for reasons in model.explain_classes().values()] == [2, 2, 2]
    page = (tmp_path / "report.html").read_text()
    assert "SHAP" in page
    assert "data:image" not in page
    assert "<b>bold" not in page


def test_several_labels_with_known_concepts(siglip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the split follows the names, which must not differ between runs
    rows = []
    for index in range(120):
        warm, cold = index % 2, index // 2 % 2
        picture((220 * warm, 30, 220 * cold), index).save(tmp_path / f"{index}.png")
        labels, concepts = ["<i>warm"] * warm + ["cold"] * cold, ["red"] * warm + ["blue"] * cold
        rows.append((f"{index}.png", labels, concepts + ["beak"] * (index % 3 == 1)))
    data = pd.DataFrame(rows, columns=["image", "labels", "concepts"])
    result = conceptlens.fit(data, tmp_path / "out", stage="classifier", backbone=siglip)
    model = result.classifier
    assert model.config.multi_label
    assert "beak" in model.config.weak_concepts
    assert "<i>warm" not in (tmp_path / "out" / "report.html").read_text()
    for red, blue in ((True, True), (True, False), (False, False)):
        output = model.classify(model.score_mean[None], {"red": red, "blue": blue})
        assert output.predicted[0].tolist() == [red, blue]


def test_a_class_with_one_photo_is_trained_with_a_warning(siglip, tmp_path, caplog):
    data = save_classes(tmp_path / "data", (8, 8, 1))
    result = conceptlens.fit(data, tmp_path / "out", concepts=CONCEPTS, backbone=siglip)
    assert result.classifier.config.classes == sorted(COLOURS)
    assert "learnt poorly: Jay" in caplog.text


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ((9,), {"concepts": CONCEPTS}, "one class 'Cardinal'.*Add photos of another"),
        ((2, 2), {"concepts": CONCEPTS}, "too few examples.*Add photos"),
        ((9, 9), {"concepts": "parrots,cardinal"}, "--keep-class-names"),
        ((9, 9), {"concepts": CONCEPTS, "drop": "baek"}, "nearest are.*beak"),
        ((9, 9), {"concepts": CONCEPTS, "stage": "retriever"}, "needs photos with captions"),
        ((9, 9), {"concepts": CONCEPTS, "concepts_per_class": 0}, "1 or more"),
        ((9, 9), {"concepts": CONCEPTS, "concepts_per_class": 2, "dense": True}, "Leave out --dense"),
    ],
)
def test_what_cannot_be_fitted_gets_a_remedy(siglip, tmp_path, counts, options, message):
    with pytest.raises(ValueError, match=message):
        conceptlens.fit(save_classes(tmp_path / "data", counts), tmp_path / "out", backbone=siglip, **options)
    assert not (tmp_path / "out").exists()


def test_a_first_try_with_twelve_photos_works_and_records_its_seed(siglip, tmp_path, caplog):
    photos = save_classes(tmp_path / "data", (4, 4, 4))
    conceptlens.fit(photos, tmp_path / "out", concepts=CONCEPTS, backbone=siglip, seed=613)
    assert "fewer than 5 training photos" in caplog.text
    assert json.loads((tmp_path / "out/metrics.json").read_text())["seed"] == 613
    assert len(ChiliClassifier.from_pretrained(tmp_path / "out/classifier").config.classes) == 3


@pytest.mark.parametrize("backbone", ["siglip"], indirect=True)
def test_a_failed_run_leaves_the_model_and_a_users_card_stays(fitted, birds, backbone, tmp_path, monkeypatch):
    out = shutil.copytree(fitted.folder, tmp_path / "out")
    (out / "classifier" / "README.md").write_text("mine")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    with monkeypatch.context() as patch:
        patch.setattr(ChiliClassifier, "_save_extras", lambda *_: (_ for _ in ()).throw(OSError("disk full")))
        with pytest.raises(OSError, match="disk full"):
            conceptlens.fit(birds, out, concepts="red,blue", backbone=backbone)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before
    assert conceptlens.fit(birds, out, concepts="red,blue", backbone=backbone).classifier.config.words == [
        "red",
        "blue",
    ]
    assert (out / "classifier" / "README.md").read_text() == "mine"
