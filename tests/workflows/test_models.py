"""Every command takes every kind of model that makes sense for it, and leaves a loaded one as it was."""

import copy
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import conceptlens
from conceptlens.cli import main
from modeling_celf import ConceptExtractionPipeline, ConceptRetrievalPipeline
from modeling_chili import ConceptClassificationPipeline, ConceptLocalizationPipeline
from tests import tiny
from tests.faults.harness import run
from tests.hub.conftest import new_model
from tests.models import test_openclip
from tests.workflows.conftest import CONCEPTS

checkpoint = test_openclip.checkpoint
STAGES = ("extractor", "retriever", "classifier")


def scores(model, **options):
    return conceptlens.explain(tiny.noise(), concepts=CONCEPTS, model=model, **options).scores


def test_whatever_has_a_backbone_lends_it(fitted, siglip, shapes, coco, tmp_path):
    expected = scores(siglip)
    for model in (fitted.folder, *(fitted.folder / name for name in STAGES), *(getattr(fitted, n) for n in STAGES)):
        assert scores(model).equals(expected)
    assert conceptlens.calibrate(coco, backbone=fitted.folder).config.backbone_id == str(siglip)
    again = conceptlens.fit(shapes, tmp_path / "again", backbone=fitted.folder, stage="classifier", concepts=CONCEPTS)
    assert again.classifier.config.backbone_id == str(siglip)


def test_explain_gives_the_object_scores_that_a_classifier_reads(siglip, coco, shapes, tmp_path):
    chili = conceptlens.calibrate(coco, backbone=siglip, resize="crop")
    options = {"stage": "classifier", "concepts": CONCEPTS, "template": "the {}", "scores": "object"}
    model = conceptlens.fit(shapes, tmp_path / "out", backbone=chili, **options).classifier
    read = model(model.config.preparation.pixels(tiny.noise())[None]).concept_scores[0]
    assert scores(tmp_path / "out").object.tolist() == pytest.approx(read.tolist(), abs=2e-5)  # it reads fp16 features


def test_a_model_fitted_on_openclip_outlives_the_cache(checkpoint, clip, shapes, coco, tmp_path):
    assert scores(checkpoint).object.tolist() == pytest.approx(scores(clip).object.tolist(), abs=1e-6)
    conceptlens.fit(shapes, tmp_path / "fit", backbone=checkpoint, stage="classifier", concepts=CONCEPTS)
    conceptlens.calibrate(coco, tmp_path / "calibrated", backbone=checkpoint)
    conceptlens.load_chili(checkpoint).save_pretrained(tmp_path / "saved")
    conceptlens.clear_cache()
    assert [len(scores(tmp_path / name)) for name in ("fit", "calibrated", "saved")] == [4, 4, 4]


def test_a_model_from_automodel_serves_too(fitted, shapes, tmp_path):
    def job():
        from transformers import AutoModel, dynamic_module_utils

        dynamic_module_utils.HF_MODULES_CACHE = str(tmp_path)
        loaded = {name: AutoModel.from_pretrained(fitted.folder / name, trust_remote_code=True) for name in STAGES}
        return [
            conceptlens.predict(shapes, loaded[name]).equals(conceptlens.predict(shapes, fitted.folder / name))
            for name in STAGES[1:]
        ] + [
            conceptlens.extract(shapes, model=loaded["extractor"], min_images=99).concepts.equals(
                conceptlens.extract(shapes, model=fitted.folder, min_images=99).concepts
            )
        ]

    assert run(job).value == [True] * 3


def test_a_model_that_cannot_do_the_job_is_named(fitted, siglip, shapes):
    for job in (
        lambda: conceptlens.predict(shapes, siglip),
        lambda: conceptlens.predict(shapes, fitted.extractor),
        lambda: conceptlens.extract(shapes, model=fitted.folder / "classifier"),
    ):
        with pytest.raises(conceptlens.InputError, match=r"holds a '.*' model.*folder that `fit` wrote"):
            job()


def test_a_loaded_model_runs_in_the_named_precision_and_keeps_its_own(fitted, siglip, shapes, tmp_path):
    chili = conceptlens.load_chili(siglip)
    chili.save_pretrained(tmp_path)
    assert scores(chili, dtype="bfloat16").equals(scores(tmp_path, dtype="bfloat16"))
    assert not scores(chili, dtype="bfloat16").equals(scores(chili))
    halved = conceptlens.predict(shapes, fitted.classifier, dtype="bfloat16")
    assert halved.equals(conceptlens.predict(shapes, fitted.folder, dtype="bfloat16"))
    assert (chili.dtype, fitted.classifier.dtype) == (torch.float32, torch.float32)


def test_inference_leaves_the_config_alone(fitted, siglip, shapes):
    chili, seen = conceptlens.load_chili(siglip), []
    before = copy.deepcopy([chili.config.to_dict(), fitted.extractor.config.to_dict()])

    def labeller(captions):
        seen.append([chili.config.to_dict(), fitted.extractor.config.to_dict()] == before)
        return [["crown", "beak"] for _ in captions]

    scores(chili)
    found = conceptlens.extract(shapes, model=fitted.extractor, labeller=labeller, region_words="beak", min_images=99)
    assert set(seen) == {True}
    assert "beak" not in set(found.concepts.concepts.explode())


@pytest.fixture(params=["vision_model", "text_model"])
def overflowing(request, backbone, tmp_path):
    """Sound in float32, and beyond float16's range in one tower."""
    folder = shutil.copytree(backbone, tmp_path / "large")
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    weights[f"{request.param}.encoder.layers.0.mlp.fc2.bias"][0] = 2e5
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    ("backbone", "overflowing"), [("siglip", "vision_model"), ("clip", "text_model")], indirect=True
)
def test_an_overflow_stops_the_command(overflowing, shapes, tmp_path, capsys):
    for command in ("explain", "fit --stage classifier"):
        arguments = [*command.split(), str(shapes), "--concepts", "beak,wing", "--backbone", str(overflowing), "--out"]
        assert main([*arguments, str(tmp_path / "half"), "--dtype", "float16"]) == 1
        assert "--dtype float32" in capsys.readouterr().err
        assert not (tmp_path / "half").exists()
        assert main([*arguments, str(tmp_path / "full")]) == 0


@pytest.mark.parametrize("overflowing", ["vision_model"], indirect=True)
def test_an_overflow_stops_predict_and_the_pipelines(overflowing, shapes):
    pipelines = {"chili-classifier": ConceptClassificationPipeline, "celf-retriever": ConceptRetrievalPipeline}
    for kind, pipeline in pipelines.items():
        model = new_model(kind, overflowing, dtype="float16")
        for job in (lambda m=model: conceptlens.predict(shapes, m), lambda m=model, p=pipeline: p(m)(tiny.noise())):
            with pytest.raises(ValueError, match="not numbers"):
                job()
    with pytest.raises(ValueError, match="not numbers"):
        ConceptLocalizationPipeline(new_model("chili", overflowing, dtype="float16"))(tiny.noise(), concepts="beak")


@pytest.mark.parametrize("overflowing", ["text_model"], indirect=True)
def test_an_overflow_stops_the_extractor(overflowing):
    with pytest.raises(ValueError, match="not numbers"):
        ConceptExtractionPipeline(new_model("celf-extractor", overflowing, dtype="float16"))("A red crown.")
