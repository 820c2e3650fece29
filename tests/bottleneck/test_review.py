"""`review`, and what `fit` and `teach` make of its answers."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import conceptlens
from conceptlens.bottleneck.contradictions import contradictions
from conceptlens.localization.learning.asking import least_sure, varied
from conceptlens.localization.learning.weak_labels import WeakLabels
from modeling_chili import ConceptClassificationPipeline, ConceptLocalizationPipeline
from modeling_common.patch_encoder import PatchEncoder
from modeling_localizer.concept_grammar import parse_concept
from modeling_localizer.concept_parser import ParsedConcepts
from tests.bottleneck.conftest import plate


def filled(asked, truth):
    return truth.loc[asked.photos].reset_index()


@pytest.fixture(scope="module")
def asked(plates, siglip, tmp_path_factory):
    return conceptlens.review(
        plates[0], tmp_path_factory.mktemp("asked"), concepts=list(plates[1]), count=24, model=siglip
    )


@pytest.fixture(scope="module")
def answered(plates, asked, siglip, tmp_path_factory):
    return conceptlens.fit(
        plates[0], tmp_path_factory.mktemp("answered"), answers=filled(asked, plates[1]), backbone=siglip
    )


def test_the_table_is_empty_and_asks_of_no_test_photo(asked, plates):
    table = pd.read_csv(asked.folder / "answers.csv", index_col="image")
    assert (list(table.columns), list(table.index)) == (list(plates[1]), asked.photos)
    assert table.shape == (24, 3) and table.isna().all(axis=None)
    assert min(int(name.removesuffix(".png")) for name in asked.photos) >= 18


def test_nor_of_one_that_fit_will_hold_out(birds, siglip, tmp_path):
    photos = conceptlens.review(birds, tmp_path / "review", concepts="red", count=99, model=siglip, seed=3).photos
    conceptlens.fit(birds, tmp_path / "fit", backbone=siglip, seed=3, photos=False)
    splits = pd.read_csv(tmp_path / "fit" / "splits.csv")
    assert sorted(photos) == sorted(splits.image[splits.split != "test"])


def test_photos_are_varied_and_then_doubtful():
    points = torch.eye(4).repeat_interleave(10, 0) + 0.01 * torch.randn(
        40, 4, generator=torch.Generator().manual_seed(0)
    )
    assert [row // 10 for row in varied(points, 4, 0)] == [0, 1, 2, 3]
    probabilities = torch.where(torch.arange(40) % 10 < 3, 0.5, 0.99)[:, None]
    assert [(row // 10, row % 10 < 3) for row in least_sure(points, probabilities, 4, 0)] == [
        (n, True) for n in range(4)
    ]


def test_answers_teach_the_classifiers_concepts(answered, plates):
    model, facts = answered.classifier, answered.metrics["classifier"]
    photos = [plate("rust", 900 + n, n % 2)[0] for n in range(12)]
    scores = model(torch.stack(list(map(model.config.preparation.pixels, photos)))).concept_scores
    assert roc_auc_score([n % 2 for n in range(12)], scores[:, 0]) > 0.9  # it tells no class
    reasons = {each["concept"]: each for each in ConceptClassificationPipeline(model=model)(photos[0])["concepts"]}
    assert (reasons["orange patch"]["footing"], reasons["orange patch"]["held_out_accuracy"] > 0.9) == ("learnt", True)
    assert "blue patch" not in reasons
    assert "learnt" not in facts["answers"]["before"]["per_photo"]
    assert facts["answers"]["after"]["confirmed"]["true"] > 0.9
    assert "Before and after your answers" in (answered.folder / "report.html").read_text()
    first = conceptlens.predict(photos[0], model).iloc[0]
    assert dict(zip(first.concepts, first.footings, strict=True))["orange patch"] == "learnt"


def test_answers_for_test_photos_teach_nothing(answered, asked, plates, siglip, tmp_path, caplog):
    lies = pd.concat([filled(asked, plates[1]), (1 - plates[1][:18]).reset_index()])
    model = conceptlens.fit(plates[0], tmp_path, answers=lies, backbone=siglip).classifier
    for name, expected in answered.classifier.detectors.state_dict().items():  # MKL's sums vary on Intel's processors
        assert (model.detectors.state_dict()[name] - expected).norm() <= 0.01 * expected.norm()
    assert "18 answered photos lie in the test split" in caplog.text


def test_a_refit_encodes_nothing_and_a_one_sided_concept_is_no_reason(
    asked, plates, siglip, tmp_path, monkeypatch, encoded
):
    options = {"backbone": conceptlens.load_chili(siglip), "photos": False, "concepts": list(plates[1])}
    conceptlens.fit(plates[0], tmp_path, **options)
    encoded.clear()
    monkeypatch.setattr(PatchEncoder, "features", None)
    answers = filled(asked, plates[1]).assign(**{"blue patch": 0, "rust 1": [0, *[None] * 23]})
    result = conceptlens.fit(plates[0], tmp_path, answers=answers, **options)
    assert result.metrics["classifier"]["left_out"]["untrusted"] == ["blue patch"]
    assert not encoded


def test_a_second_round_asks_of_other_photos_and_keeps_the_first(answered, asked, plates, tmp_path):
    second = conceptlens.review(plates[0], tmp_path, model=answered.folder, count=6)
    assert len(set(second.photos) - set(asked.photos)) == 6
    table = pd.read_csv(tmp_path / "answers.csv", index_col="image")
    assert (table.loc[asked.photos, list(plates[1])] == plates[1].loc[asked.photos]).all(axis=None)
    table.loc[second.photos[0], "blue patch"] = 1
    table.to_csv(tmp_path / "answers.csv")
    conceptlens.review(plates[0], tmp_path, model=answered.folder, count=6)
    assert pd.read_csv(tmp_path / "answers.csv", index_col="image").loc[second.photos[0], "blue patch"] == 1


def test_the_page_gives_answers_that_fit_takes(visual, plates, siglip, browser, tmp_path):
    hostile = '=<b>"stain"</b>'
    sheet = conceptlens.review(
        plates[0], tmp_path / "review", concepts=[hostile, "skipped"], model=visual.folder, count=12
    )
    truth, fetched = plates[1]["yellow stain"][sheet.photos].tolist(), []
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.on("request", lambda request: fetched.append(request.url.split(":")[0]))
        page.goto((sheet.folder / "review.html").as_uri())
        page.get_by_label("Cannot tell for photo 1", exact=True).click()
        for number in (number for number, stained in enumerate(truth) if stained and number):
            page.locator(".asked .pick").nth(number).click()
        page.get_by_label("Name of rust 1").fill("corrosion")
        page.get_by_label("Reject moss 1").check()
        page.get_by_alt_text("Crop 1 of paint 1").click()
        page.reload()
        assert page.locator("#question").inner_text() == hostile
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        with page.expect_download() as download:
            page.get_by_text("Download", exact=True).first.click()
        download.value.save_as(tmp_path / "answers.csv")
    assert set(fetched) <= {"file", "data", "blob"}
    table = pd.read_csv(tmp_path / "answers.csv", index_col="image").loc[sheet.photos]
    assert table[f"'{hostile}"].fillna(-1).tolist() == [-1, *truth[1:]]
    assert table.skipped.isna().all()
    result = conceptlens.fit(
        plates[0], tmp_path / "new", answers=tmp_path / "answers.csv", backbone=siglip, concepts_per_class=10
    )
    concepts, facts = result.classifier.config.concepts, result.metrics["classifier"]["visual_concepts"]
    assert concepts[:2] == [hostile, "skipped"] and "moss 1" not in concepts
    assert facts["corrosion"]["id"] == visual.metrics["classifier"]["visual_concepts"]["rust 1"]["id"]


def test_marking_photos_wrong_retunes_that_pattern_alone(visual, plates, siglip, tmp_path):
    out, truth = shutil.copytree(visual.folder, tmp_path / "out"), plates[1][18:]
    marks = pd.DataFrame({"rust 1": truth["orange patch"] * 0}).reset_index()
    model = conceptlens.fit(plates[0], out, answers=marks, backbone=siglip).classifier
    pixels = model.config.preparation.pixels(plate("rust", 999)[0])[None]
    before, after = (
        dict(zip(m.config.concepts, m(pixels).concept_scores[0].tolist(), strict=True))
        for m in (visual.classifier, model)
    )
    assert before["rust 1"] > 0.5 > after.get("rust 1", 0)
    assert after["rust 2"] == pytest.approx(before["rust 2"], abs=1e-3)


def test_a_name_never_passes_to_another_pattern(visual, plates, siglip, tmp_path):
    conceptlens.review(plates[0], tmp_path / "review", model=visual.folder)
    table = tmp_path / "review" / "answers.csv"
    table.write_text(table.read_text().replace("rust 1", "rust 1 = corrosion"))
    assert (
        "corrosion"
        in conceptlens.fit(plates[0], tmp_path / "same", answers=table, backbone=siglip).classifier.config.concepts
    )
    relabelled = conceptlens.read_data(plates[0])
    for sample in relabelled:
        sample.labels = [{"rust": "moss", "moss": "rust"}.get(label, label) for label in sample.labels]
    with pytest.raises(conceptlens.InputError, match="'rust 1' is no longer the pattern that was reviewed"):
        conceptlens.fit(relabelled, tmp_path / "same", answers=table, backbone=siglip)
    with pytest.raises(conceptlens.InputError, match="no visual concept of a classifier in"):
        conceptlens.fit(plates[0], tmp_path / "other", answers=shutil.copy(table, tmp_path), backbone=siglip)


@pytest.mark.parametrize("form", ["answers", "column"])
def test_teach_learns_from_answers_and_from_a_concept_column(asked, plates, siglip, form, tmp_path):
    data, answers = conceptlens.read_data(plates[0]), filled(asked, plates[1])
    if form == "column":
        for sample in (sample for sample in data if sample.name in asked.photos):
            sample.concepts = [name for name, has in plates[1].loc[sample.name].items() if has]
    conceptlens.teach(data, tmp_path, answers=answers if form == "answers" else None, model=siglip)
    model = conceptlens.load_chili(tmp_path)
    assert "false alarms in 0 of" in model.config.results["blue patch"]
    image, (x, y) = plate("paint", 999)
    blue, orange, other = ConceptLocalizationPipeline(model)(image, ["blue patch", "orange patch", "cat"])
    assert (blue["verdict"], blue["footing"], blue["held_out_accuracy"]) == ("present", "learnt", 1)
    assert (orange["verdict"], other["footing"], other["held_out_accuracy"]) == ("absent", "zero-shot", None)
    # A random patch encoder's map is faint, and lies so near a mask's floor that the processor would decide.
    assert blue["heatmap"][y, x] > 1.5 * np.median(blue["heatmap"]) and blue["mask"].mean() < 0.25
    scores = conceptlens.explain(image, concepts="blue patch,cat", model=model).scores
    assert (scores.footing.tolist(), scores.held_out_accuracy.fillna(-1).tolist()) == (["learnt", "zero-shot"], [1, -1])


def test_marks_in_the_table_of_fit_place_its_reasons(plates, siglip, tmp_path):
    rows = pd.read_csv(plates[0]).assign(image=lambda table: f"{plates[0].parent}/" + table.image)
    spots = [plate(label, number, number % 2)[1] for number, label in enumerate(rows.label)]
    rows = rows.assign(
        concept=rows.label.map({"rust": "scab", "paint": "drip", "moss": "tuft"}),
        x=[x for x, _ in spots],
        y=[y for _, y in spots],
    )
    model = conceptlens.fit(rows[:48], tmp_path, backbone=siglip, stage="classifier").classifier
    image, (x, y) = plate("rust", 999)
    [reason] = [
        each for each in ConceptClassificationPipeline(model=model)(image)["concepts"] if each["concept"] == "scab"
    ]
    assert sorted(model.config.taught) == ["drip", "scab", "tuft"]
    assert reason["heatmap"][y, x] > 0.5 > reason["heatmap"][0, 0]


def test_an_x_and_a_y_that_are_no_pixels_stop_no_fit(plates, siglip, tmp_path, caplog):
    rows = pd.read_csv(plates[0])[:48].assign(image=lambda table: f"{plates[0].parent}/" + table.image, x=-73.9, y=40.7)
    rows["concept"] = rows.label.map({"rust": "scab", "paint": "drip", "moss": "tuft"})
    assert not conceptlens.fit(
        rows, tmp_path, backbone=siglip, stage="classifier", photos=False
    ).classifier.config.taught
    assert "marks are not used" in caplog.text


def test_reasons_never_contradict_each_other(answered):
    names = ["large black beak", "tiny beak", "black beak", "hooked beak", "red tail", "no tail"]
    concepts = ParsedConcepts.literal(torch.zeros(6, 1), names)
    concepts.parses = list(map(parse_concept, names))
    together = [{1: 1.0, 3: 1.0}] * 5
    for complete, more in ((True, []), (False, [[1, 3]])):
        found = contradictions(concepts, WeakLabels(torch.arange(5), together, complete), torch.ones(1, 6))
        assert found == [[0, 1], [0, 2], [0, 3], *more, [4, 5]]
    model = type(answered.classifier).from_model(answered.classifier, contradictions=[[0, 1]]).requires_grad_(False)
    model.head.weight[0], scores = 1, torch.zeros(len(model.config.concepts))
    scores[:3] = torch.tensor([0.9, 0.99, 0.95])
    assert sorted(column for column, _ in model.reasons(scores, 0, 5)) == [1, 2]
