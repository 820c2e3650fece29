import json

import numpy as np
import pandas as pd
import pytest
import torch

import conceptlens
from conceptlens.cli import main
from modeling_chili import ChiliClassifier, ConceptClassificationPipeline
from modeling_chili.score_kinds import SCORE_KINDS, ScoreKind
from tests.bottleneck.conftest import COLOURS, CONCEPTS, picture

NEW = [picture(COLOURS["Jay"], seed) for seed in (998, 999)]


@pytest.fixture
def pipe(fitted):
    return ConceptClassificationPipeline(model=fitted.classifier, device="cpu")


def pixels(model, images):
    return torch.stack([model.config.preparation.pixels(image) for image in images])


def test_the_head_reads_chilis_object_scores(fitted, backbone):
    model = fitted.classifier
    theirs = conceptlens.load_chili(backbone, device="cpu")(pixels(model, NEW), concepts=CONCEPTS)
    ours = model(pixels(model, NEW), labels=torch.tensor([1, 1]))
    torch.testing.assert_close(ours.concept_scores, theirs.object)
    torch.testing.assert_close(ours.object_map.sum((-2, -1)), ours.concept_scores)
    assert ours.loss.item() == pytest.approx(-ours.probabilities[:, 1].log().mean().item(), abs=1e-5)


def test_its_concepts_are_encoded_once_and_follow_its_weights(fitted):
    model = ChiliClassifier.from_model(fitted.classifier)
    photos = pixels(model, NEW)
    with torch.inference_mode():
        first, concepts = model(photos).concept_scores, model.concepts
    model(photos.clone().requires_grad_()).logits.sum().backward()
    assert model.concepts is concepts
    model.load_state_dict({"concept_embeddings": model.concept_embeddings.flip(0)}, strict=False)
    torch.testing.assert_close(model(photos).concept_scores, first.flip(1))
    model.train().backbone.requires_grad_()
    assert model.concepts.directions.requires_grad
    model.eval().backbone.requires_grad_(False)
    assert not model.concepts.directions.requires_grad


def test_contributions_and_the_base_value_give_the_logit(pipe):
    first, second = pipe(NEW)
    assert (first["label"], first["labels"], second["label"]) == ("Jay", ["Jay"], "Jay")
    assert first["score"] == max(first["probabilities"].values())
    assert [concept["heatmap"].shape for concept in first["concepts"]] == [(48, 64)] * 5
    listed = [[concept["contribution"] for concept in answer["concepts"]] for answer in (first, second)]
    assert listed[0] == sorted(listed[0], reverse=True) != pytest.approx(listed[1], rel=1e-2)
    assert first["base_value"] + sum(listed[0]) + first["other_concepts"] == pytest.approx(first["logit"], abs=1e-4)
    whole = pipe(NEW[0], top_k=99, label="Parrot")
    total = sum(concept["contribution"] for concept in whole["concepts"])
    assert whole["base_value"] + total == pytest.approx(whole["logit"], abs=1e-4)
    assert whole["logit"] < first["logit"]


def test_contributions_equal_those_of_the_shap_package(fitted, birds):
    import shap

    model, splits = fitted.classifier, pd.read_csv(fitted.folder / "splits.csv")
    training = [conceptlens.read_data(birds / name)[0].open() for name in splits.image[splits.split != "test"]]
    background, scores = (model(pixels(model, images)).concept_scores for images in (training, NEW))
    explainer = shap.KernelExplainer(lambda rows: model.classify(torch.tensor(rows)).logits.numpy(), background.numpy())
    values = explainer.shap_values(scores.numpy(), l1_reg=False, silent=True)
    np.testing.assert_allclose(explainer.expected_value, model.base_values, atol=5e-3)
    for row, name in enumerate(model.config.classes):
        np.testing.assert_allclose(values[..., row], model.contributions(scores, name), atol=5e-3)


def test_interventions_change_the_answer(fitted, pipe):
    model = fitted.classifier
    towards = dict(zip(CONCEPTS, (model.head.weight[0] > model.head.weight[1]).tolist(), strict=True))
    moved = pipe(NEW[0], interventions=towards)["probabilities"]
    assert moved["Cardinal"] > moved["Jay"]
    removed = pipe(NEW[0], interventions=dict.fromkeys(CONCEPTS), label="Jay")
    assert removed["logit"] == pytest.approx(removed["base_value"], abs=1e-5)
    scores = {c["concept"]: c["score"] for c in pipe(NEW[0], interventions={"beak": 0.25}, top_k=8)["concepts"]}
    assert scores["beak"] == 0.25
    assert pipe(NEW[0])["label"] == "Jay"
    for options, message in (
        ({"interventions": {"baek": True}}, "nearest are.*beak"),
        ({"interventions": {"beak": "yes"}}, "True, False"),
        ({"interventions": ["beak"]}, "dictionary"),
        ({"label": "Crow"}, "no class 'Crow'"),
    ):
        with pytest.raises(ValueError, match=message):
            pipe(NEW[0], **options)


def test_an_intervention_never_moves_a_score_the_wrong_way(fitted):
    model = fitted.classifier
    scores = model.score_mean + 3 * model.score_scale * torch.randn(50, 8, generator=torch.Generator().manual_seed(0))
    present, absent = (model.classify(scores, dict.fromkeys(CONCEPTS, value)).concept_scores for value in (True, False))
    assert (scores > model.score_levels[1]).any()
    torch.testing.assert_close(present, scores.maximum(model.score_levels[1]))
    torch.testing.assert_close(absent, scores.minimum(model.score_levels[0]))


def test_a_class_relies_on_its_mean_contributions(fitted, birds):
    model, splits = fitted.classifier, pd.read_csv(fitted.folder / "splits.csv")
    names = splits.image[(splits.split != "test") & splits.image.str.startswith("Jay")]
    scores = model(pixels(model, [conceptlens.read_data(birds / name)[0].open() for name in names])).concept_scores
    means = dict(zip(CONCEPTS, model.contributions(scores, "Jay").mean(0).tolist(), strict=True))
    reasons = model.explain_classes(3)["Jay"]
    assert [reason["contribution"] for reason in reasons] == pytest.approx(sorted(means.values())[:-4:-1], abs=5e-3)
    assert all(reason["mostly_context"] == (reason["context_share"] > 0.5) for reason in reasons)


def test_predict_writes_labels_and_reasons(fitted, birds, tmp_path):
    assert main(["predict", str(birds), "--model", str(fitted.folder), "--out", str(tmp_path / "answers.csv")]) == 0
    table = pd.read_csv(tmp_path / "answers.csv")
    assert list(table.columns) == [
        *("image", "label", "score", "concepts", "contributions", "unfamiliar", "true_label"),
        *("footings", "held_out_accuracies"),
    ]
    assert (table.true_label == table.image.str.split("/").str[0]).all()
    assert (table.label == table.true_label).mean() > 0.9
    assert (table.concepts.str.count(";") == table.contributions.astype(str).str.count(";")).all()
    assert {name.removeprefix("not ") for cell in table.concepts for name in cell.split("; ")} <= set(CONCEPTS)


@pytest.mark.parametrize("backbone", ["siglip"], indirect=True)
def test_it_opens_without_our_packages(fitted, pipe, stranger, tmp_path):
    NEW[0].save(tmp_path / "new.png")
    script = """
import json
from transformers import AutoModelForImageClassification, pipeline
options = {"model": sys.argv[1], "trust_remote_code": True}
AutoModelForImageClassification.from_pretrained(sys.argv[1], trust_remote_code=True).save_pretrained("again")
stock = pipeline("image-classification", **options)("new.png")[0]
ours = pipeline("concept-classification", **{**options, "model": "again"})("new.png")
print(json.dumps([stock["label"], stock["score"], ours["label"], ours["score"]]))
"""
    expected = ["Jay", pytest.approx(pipe(NEW[0])["score"], abs=1e-4)]
    assert json.loads(stranger(script, fitted.folder / "classifier")) == expected * 2


def test_a_new_kind_of_score_needs_only_its_entry(birds, siglip, tmp_path, monkeypatch):
    monkeypatch.setitem(SCORE_KINDS, "both", ScoreKind("both parts", lambda parts: parts.object + parts.register))
    options = ["--concepts", "beak,wing", "--backbone", str(siglip), "--scores", "both"]
    assert main(["fit", str(birds), "--out", str(tmp_path), *options]) == 0
    model, chili, photo = (
        ChiliClassifier.from_pretrained(tmp_path / "classifier"),
        conceptlens.load_chili(siglip),
        birds / "Jay" / "0.png",
    )
    parts = chili(**(inputs := chili.processor(images=photo, concepts=["beak", "wing"])))
    torch.testing.assert_close(model(inputs["pixel_values"]).concept_scores, parts.object + parts.register)
