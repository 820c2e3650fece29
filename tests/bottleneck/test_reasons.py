"""The default classifier, which reads detectors."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from transformers import PreTrainedConfig, PreTrainedModel

import conceptlens
from conceptlens.evaluation.reasons import placed_reasons, reason_heatmaps
from modeling_chili import ChiliClassifier, ConceptClassificationPipeline
from modeling_chili.attribution import attribute
from modeling_localizer.localizer import ConceptLocalizer
from tests.bottleneck.conftest import COLOURS, picture
from tests.bottleneck.conftest import CONCEPTS as UNSAID

OWN = {"Cardinal": "Red Crown", "Parrot": "green wing", "Jay": "blue belly"}
CONCEPTS = [*OWN.values(), "beak", "larger", "wing", "long wing", "water"]
NEW = picture(COLOURS["Jay"], 999)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, draw, rows = tmp_path_factory.mktemp("captioned"), np.random.default_rng(2), []
    for index in range(150):
        label = list(OWN)[index % 3]
        picture(COLOURS[label], index).save(folder / f"{index}.png")
        caption = f"A bird with a {OWN[label].lower()}{' and a beak' * (draw.random() < 0.4)}."
        rows.append([str(folder / f"{index}.png"), caption, label, "test" if index < 30 else "train"])
    return pd.DataFrame(rows, columns=["image", "caption", "label", "split"])


def fit(table, out, backbone, **options):
    return conceptlens.fit(
        table, out, backbone=backbone, device="cpu", **{"concepts": CONCEPTS, "stage": "classifier", **options}
    )


@pytest.fixture(scope="module")
def fitted(table, backbone, tmp_path_factory):
    return fit(table, tmp_path_factory.mktemp("detected"), backbone)


@pytest.fixture
def pipe(fitted):
    return ConceptClassificationPipeline(model=fitted.classifier, device="cpu")


def test_a_reason_is_a_concept_that_the_photo_has(pipe):
    for label, concept in OWN.items():
        answer = pipe(picture(COLOURS[label], 999))
        [own] = [reason for reason in answer["concepts"] if reason["concept"] in OWN.values()]
        assert (answer["label"], own["concept"], own["weak"], own["unchecked"]) == (label, concept, False, False)
        assert own["heatmap"].shape == (48, 64)
        assert all(reason["probability"] >= 0.5 and not reason["absent"] for reason in answer["concepts"])
        listed = sum(reason["contribution"] for reason in answer["concepts"])
        assert answer["base_value"] + listed + answer["other_concepts"] == pytest.approx(answer["logit"], abs=1e-4)


def test_a_described_thing_is_drawn_at_that_thing(fitted):
    model = ChiliClassifier.from_pretrained(fitted.folder / "classifier")
    assert model.concepts.anchors == {"long wing": "wing"}
    columns = [CONCEPTS.index(name) for name in ("long wing", "water")]
    placed = reason_heatmaps(model, NEW, columns)
    model.concepts.anchors.clear()
    assert list(map(np.array_equal, placed, reason_heatmaps(model, NEW, columns))) == [False, True]


def test_a_concept_with_hardly_any_say_is_no_reason(fitted):
    model = ChiliClassifier.from_pretrained(fitted.folder / "classifier").requires_grad_(False)
    model.score_mean.zero_()
    model.head.weight[0, :3], model.head.weight[0, 3:] = torch.tensor([0.2, 2, 9]), 0
    assert [column for column, _ in model.reasons(torch.ones(len(CONCEPTS)), 0, 5)] == [2, 1]


def test_a_concept_that_may_be_there_is_listed_apart(pipe):
    answer = pipe(NEW, label="Cardinal", heatmaps=False)
    assert answer["unsure"] == []
    scores, row = torch.tensor([0.45, *[0.0] * (len(CONCEPTS) - 1)]), pipe.model.config.classes.index("Cardinal")
    attribution = attribute(pipe.model, scores, row, 5)
    assert (attribution.reasons, [reason.concept for reason in attribution.unsure]) == ([], ["Red Crown"])
    assert "Red Crown" not in [reason.concept for reason in attribution.missing]


def test_why_not_another_class(pipe):
    answer = pipe(NEW, label="Cardinal")
    assert "Red Crown" not in [reason["concept"] for reason in answer["concepts"]]
    assert (answer["missing"][0]["concept"], answer["missing"][0]["absent"]) == ("Red Crown", True)
    assert (answer["against"][0]["concept"], answer["rival"]) == ("blue belly", "Jay")


def test_poor_concepts_stay_out_and_unchecked_ones_are_marked(fitted, table, backbone, tmp_path):
    model, facts = fitted.classifier, fitted.metrics["classifier"]
    assert facts["left_out"]["vague"] == ["larger"]
    assert facts["left_out"]["weak"] == ["beak"]
    assert model.head.weight[:, 3:5].count_nonzero() == 0
    water = model.describe(model.score_mean, 0, CONCEPTS.index("water"))
    assert (water["weak"], water["unchecked"]) == (None, True)
    assert "beak" not in fit(table, tmp_path, backbone, drop="weak").classifier.config.concepts
    dense = fit(table, tmp_path, backbone, dense=True, keep_weak=True).classifier
    assert dense.head.weight[:, 4].count_nonzero() == 3
    assert dense.head.weight.min() < 0


def test_making_a_concept_present_lowers_no_class(fitted):
    model, scores = fitted.classifier, torch.rand(40, len(CONCEPTS), generator=torch.Generator().manual_seed(0))
    before = model.classify(scores).logits
    for name in CONCEPTS:
        assert (model.classify(scores, {name: True}).logits >= before - 1e-6).all()
        assert (model.classify(scores, {name: False}).logits <= before + 1e-6).all()
    assert model.classify(scores, {name: name == "green wing" for name in CONCEPTS}).predicted[:, 2].all()


def test_detectors_see_no_label_and_no_test_caption(fitted, table, backbone, tmp_path):
    other = {"Cardinal": "Jay", "Jay": "Parrot", "Parrot": "Parrot"}
    changed = table.assign(label=table.label.map(other), caption=table.caption.where(table.split == "train", "Water."))
    again = fit(changed, tmp_path, backbone).classifier.detectors
    torch.testing.assert_close(again.state_dict(), fitted.classifier.detectors.state_dict(), atol=1e-3, rtol=1e-3)


def test_fit_judges_its_reasons_by_held_out_captions(fitted):
    reasons = fitted.metrics["classifier"]["reasons"]
    assert reasons["images"] == 30
    assert reasons["true"] > 1.8 * reasons["chance"]
    assert reasons["shuffled"] < reasons["true"]
    assert "Are its reasons true?" in (fitted.folder / "report.html").read_text()


def test_without_captions_nobody_checked(birds, siglip, tmp_path):
    result = conceptlens.fit(birds, tmp_path, concepts=UNSAID, backbone=siglip)
    assert result.classifier.config.unchecked_concepts == UNSAID
    assert result.metrics["classifier"]["reasons"] is None
    assert "nobody checked" in (tmp_path / "report.html").read_text()


def test_a_strange_photo_is_unfamiliar(fitted, pipe, table):
    assert pipe(Image.new("RGB", (64, 48), "yellow"))["unfamiliar"] is True
    assert conceptlens.predict(table[table.split == "test"], fitted.classifier).unfamiliar.mean() <= 0.1


def test_evaluate_judges_reasons_by_annotations(fitted, table):
    test = table[table.split == "test"]
    right, wrong = test.label.map(OWN).str.lower(), np.roll(test.label.map(OWN), 1)
    figures = [conceptlens.evaluate(test.assign(concepts=c), fitted.classifier)["classifier"] for c in (right, wrong)]
    assert [each["reasons"]["true"] for each in figures] == [1, 0]
    assert figures[0]["reasons"]["chance"] == pytest.approx(1 / 3)
    assert figures[0]["reason_maps"] is None


def test_a_reason_must_peak_at_the_part_that_it_names(fitted, table, monkeypatch):
    heatmap = np.zeros((48, 64), np.float32)
    heatmap[10, 50] = 1
    monkeypatch.setattr(
        ChiliClassifier, "heatmaps", lambda self, image, features, columns: [(heatmap, None)] * len(columns)
    )
    data = conceptlens.read_data(table[:1])
    marks = {"points": {"crown": (50, 11), "left wing": (5, 40)}, "regions": {"belly": lambda: heatmap == 1}}
    data.samples = [replace(data[0], **marks)]
    assert placed_reasons(fitted.classifier, data, [[0, 1, 2, 7]]) == {"judged": 3, "pointing": pytest.approx(2 / 3)}


def test_a_taught_backbone_places_the_reasons_also_without_our_packages(table, siglip, stranger, tmp_path):
    clicks = pd.DataFrame({"image": table.image[30:35], "concept": "belly", "x": 30, "y": 24})
    taught = conceptlens.teach(clicks, tmp_path / "parts", model=siglip)
    model = fit(table, tmp_path / "out", tmp_path / "parts", self_contained=True).classifier
    reason = ConceptClassificationPipeline(model=model, device="cpu")(NEW)["concepts"][0]
    expected, _ = taught.draw(taught.sharp_maps(NEW, taught.encode_concepts("belly"))[0], NEW, "sharp")
    np.testing.assert_allclose(reason["heatmap"], expected, atol=1e-4)
    assert conceptlens.load_chili(tmp_path / "out").config.taught == ["belly"]
    NEW.save(tmp_path / "new.png")
    script = """
import json
from transformers import pipeline
reason = pipeline("concept-classification", model=sys.argv[1], trust_remote_code=True)("new.png")["concepts"][0]
print(json.dumps([reason["concept"], reason["probability"], float(reason["heatmap"].sum())]))
"""
    found = json.loads(stranger(script, tmp_path / "out" / "classifier"))
    assert found == [
        "blue belly",
        pytest.approx(reason["probability"], abs=1e-4),
        pytest.approx(expected.sum(), rel=1e-3),
    ]


def test_a_classifier_that_learnt_nothing_on_the_patch_encoder_does_without_it(
    birds, siglip, monkeypatch, tmp_path, caplog
):
    conceptlens.fit(birds, tmp_path, concepts=UNSAID, backbone=siglip, dense=True, keep_weak=True)
    monkeypatch.setenv("CONCEPTLENS_GUIDE", str(tmp_path))
    pipe = ConceptClassificationPipeline(model=ChiliClassifier.from_pretrained(tmp_path / "classifier"), device="cpu")
    assert pipe(NEW)["concepts"][0]["heatmap"].shape == (48, 64)
    assert "refined ones" in caplog.text


def test_the_forward_pass_builds_no_model_and_parses_nothing(fitted, monkeypatch):
    model = ChiliClassifier.from_pretrained(fitted.folder / "classifier")
    pixels = model.config.preparation.pixels(NEW)[None]
    expected = model(pixels).logits
    for kind in (PreTrainedConfig, PreTrainedModel, ConceptLocalizer):
        monkeypatch.setattr(kind, "__init__", None)
    monkeypatch.setattr("modeling_localizer.concept_parser.parse_concept", None)
    monkeypatch.setattr("modeling_localizer.concept_parser.ParsedConcepts.restored", None)
    assert torch.equal(model(pixels).logits, expected)
