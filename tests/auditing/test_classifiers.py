import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoImageProcessor,
    ResNetConfig,
    ResNetForImageClassification,
    ResNetModel,
    ViTConfig,
    ViTForImageClassification,
    pipeline,
)

import conceptlens
from conceptlens.models.classifiers import load_classifier
from conceptlens.probing.classes import spellings
from tests import tiny
from tests.auditing.conftest import CONCEPTS
from tests.hub.conftest import new_model

IMAGES = [tiny.noise(seed=seed) for seed in range(3)]
SMALL = [image.resize((32, 32)) for image in IMAGES]  # as processors' backends resize differently


def resnet(folder, names=("Duck", "hen, biddy", "goose"), kind=ResNetForImageClassification):
    torch.manual_seed(0)
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(names)))
    kind(config).save_pretrained(folder)
    settings = '{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}}'
    (folder / "preprocessor_config.json").write_text(settings)
    return folder


def test_a_transformers_classifier_answers_as_its_pipeline_however_it_is_given(tmp_path):
    pipe = pipeline("image-classification", str(resnet(tmp_path)))
    expected = [{each["label"]: each["score"] for each in answer} for answer in pipe(IMAGES)]
    training, processor = (
        ResNetForImageClassification.from_pretrained(tmp_path).train(),
        AutoImageProcessor.from_pretrained(tmp_path),
    )

    def logits(images):
        return pipe.model(**processor(images, return_tensors="pt")).logits + 5

    for source in (tmp_path, training, pipe, logits):
        answers = load_classifier(source)(IMAGES, ["Duck", "hen, biddy", "goose"])
        assert answers == [pytest.approx(each, abs=1e-5) for each in expected]
    assert training.training


def test_one_of_our_classifiers_is_audited_too(siglip, tmp_path):
    (model := new_model("chili-classifier", siglip)).save_pretrained(tmp_path)
    classifier, expected = load_classifier(tmp_path), conceptlens.predict(IMAGES, model)
    assert [max(each, key=each.get) for each in classifier(IMAGES, classifier.classes)] == list(expected.label)


def test_a_named_classifier_runs_once_on_each_photo(farm, model, tmp_path, monkeypatch, seeing):
    folder, forward, seen = resnet(tmp_path), ResNetForImageClassification.forward, []
    monkeypatch.setattr(ResNetForImageClassification, "forward", lambda m, x: seen.append(len(x)) or forward(m, x))
    first = conceptlens.audit(farm[0], classifier=folder, model=model, concepts=CONCEPTS, classes="hen,duck,Hen")
    assert sum(seen) == 64 + 2 * first.leanings.photos.sum() > 64
    seen.clear()
    again = conceptlens.audit(farm[0], classifier=folder, model=model, concepts=CONCEPTS, classes="hen,duck,Hen")
    assert not seen and again.leanings.equals(first.leanings)


def test_labels_are_matched_to_classes_by_their_words():
    classes = ["tench, Tinca tinca", "LABEL_1", "pole vaulting", "crane, bird", "crane", "-2"]
    assert spellings(["Tench", "1", "pole_vaulting", "crane", "2"], classes) == {
        "tench, Tinca tinca": "Tench", "LABEL_1": "1", "pole vaulting": "pole_vaulting", "crane": "crane"
    }  # fmt: skip


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (lambda folder: resnet(folder, ("cat", "duck")), {}, "'hen' do not match the classifier's classes"),
        (resnet, {"classes": ["duck", "hen"]}, "names 2 classes, and the classifier has 3"),
        (lambda folder: resnet(folder, kind=ResNetModel), {}, "no trained image classification head"),
        (lambda folder: tiny.save_backbone(folder, "clip"), {}, "no trained image classification head"),
        (lambda folder: folder, {}, "no saved model"),
        (lambda _: torch.nn.Linear(2, 2), {}, "Give its `transform` too"),
        (lambda _: 7, {}, "Wrap it in a function"),
        (lambda _: lambda images: 1 / 0, {}, "The classifier raised ZeroDivisionError: division by zero"),
        (lambda _: torch.nn.Linear(2, 2), {"transform": lambda image: image}, "The transform gave a"),
        (lambda _: lambda images: images, {"transform": np.array}, "for a loaded torch.nn.Module"),
        (resnet, {"classes": {"duck": ["Duck", "swan"], "hen": [1]}}, "groups 'swan', which the classifier does not"),
        (lambda _: lambda images: "duck", {}, "one answer for each"),
        (lambda _: lambda images: [None] * len(images), {}, "answered None"),
        (lambda _: lambda images: np.ones((len(images), 5)), {}, "5 scores for 2 classes"),
        (lambda _: lambda images: np.full((len(images), 2), np.nan), {}, "not numbers"),
        (lambda _: lambda images: [0] * len(images), {}, "do not match the labels"),
    ],
)
def test_a_classifier_that_does_not_fit_is_named(farm, tmp_path, source, options, message):
    with pytest.raises(conceptlens.ConceptlensError, match=message):
        conceptlens.audit(farm[0], classifier=source(tmp_path), model="nowhere", **options)


def test_other_commands_point_a_classifier_to_the_audit(coco, tmp_path):
    with pytest.raises(conceptlens.InputError, match="conceptlens audit"):
        conceptlens.evaluate(coco, model=resnet(tmp_path / "resnet"))


def test_a_timm_checkpoint_without_timm_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(conceptlens.ResourceError, match="pip install timm"):
        load_classifier(tmp_path)


def test_a_timm_classifier_with_one_channel_gets_grey_photos():
    classifier = load_classifier(pytest.importorskip("timm").create_model("resnet10t", num_classes=2, in_chans=1))
    greys = [image.convert("L").convert("RGB") for image in IMAGES]
    assert classifier(IMAGES, classifier.classes) == classifier(greys, classifier.classes)


def test_a_timm_classifier_answers_alike_loaded_and_saved(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("resnet10t", num_classes=2)
    timm.models._hub.save_for_hf(model, tmp_path, {"label_names": ["duck", "hen"]}, safe_serialization=True)
    assert (saved := load_classifier(tmp_path)).classes == ["duck", "hen"]
    assert saved(IMAGES, saved.classes) == load_classifier(model)(IMAGES, saved.classes)


def vit(folder, processor=None, **settings):
    torch.manual_seed(0)
    ViTForImageClassification(ViTConfig(**tiny.TOWER, image_size=32, patch_size=8, **settings)).save_pretrained(folder)
    settings = {"image_processor_type": "ViTImageProcessor", "size": 32, **(processor or {})}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def scores(source):
    classifier = load_classifier(source)
    return torch.tensor([list(answer.values()) for answer in classifier(SMALL, classifier.classes)])


@torch.no_grad()
def logits_of(model, mode="RGB"):
    pixels = np.stack([np.atleast_3d(image.convert(mode)) for image in SMALL])
    return model.eval()(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1).logits


@pytest.mark.parametrize("processor", [{"image_mean": [0.5], "image_std": [0.5]}, {"do_convert_rgb": True}])
def test_a_model_of_one_channel_gets_grey_photos(tmp_path, processor):
    model = ViTForImageClassification.from_pretrained(vit(tmp_path, processor, num_channels=1))
    torch.testing.assert_close(scores(tmp_path), logits_of(model, "L").softmax(-1))


def test_a_multi_label_head_gets_no_softmax(tmp_path):
    model = ViTForImageClassification.from_pretrained(
        vit(tmp_path, num_labels=3, problem_type="multi_label_classification")
    )
    torch.testing.assert_close(scores(tmp_path), logits_of(model).sigmoid())


@pytest.mark.parametrize("base_classes", [2, 5])
def test_an_adapter_answers_with_its_own_head(tmp_path, base_classes):
    base = vit(tmp_path / "base", num_labels=base_classes)
    model = ViTForImageClassification.from_pretrained(base, num_labels=2, ignore_mismatched_sizes=True)
    adapted = get_peft_model(model, LoraConfig(target_modules="all-linear", modules_to_save=["classifier"]))
    for weight in adapted.parameters():
        weight.data += 0.2 * torch.randn_like(weight) * weight.requires_grad
    adapted.save_pretrained(tmp_path / "adapter")
    for source in (tmp_path / "adapter", adapted):
        torch.testing.assert_close(scores(source), logits_of(adapted).softmax(-1))
    shutil.rmtree(base)
    with pytest.raises(conceptlens.ResourceError, match="was tuned from"):
        load_classifier(tmp_path / "adapter")


def test_an_adapter_without_a_trained_head_is_refused(tmp_path):
    model = ResNetForImageClassification.from_pretrained(resnet(tmp_path / "base", kind=ResNetModel))
    get_peft_model(model, LoraConfig(target_modules=["convolution"])).save_pretrained(tmp_path / "adapter")
    with pytest.raises(conceptlens.InputError, match="no trained image classification head"):
        load_classifier(tmp_path / "adapter")


def test_a_model_of_one_logit_is_known_by_its_name(farm, model, tmp_path):
    saved = ViTForImageClassification.from_pretrained(vit(tmp_path, id2label={0: "Duck"}))
    saved.classifier.bias.data.fill_(-3)
    saved.save_pretrained(tmp_path)
    for classifier in (tmp_path, pipeline("image-classification", str(tmp_path))):
        result = conceptlens.audit(farm[0], classifier=classifier, model=model, concepts="sea", export="parquet")
        assert set(pd.read_parquet(result.folder / "photos.parquet").prediction.dropna()) == {"hen"}


@pytest.mark.parametrize("name", ["model.pth", "model.safetensors", "script.pt", "last.ckpt", "model.onnx", "model.h5"])
def test_bare_weights_are_pointed_to_a_function_or_a_table(farm, tmp_path, name):
    (tmp_path / name).write_bytes(b"weights")
    for source in (tmp_path / name, tmp_path):
        with pytest.raises(conceptlens.InputError, match=r"Wrap the model in a function.*table of its predictions"):
            conceptlens.audit(farm[0], classifier=source, model="nowhere")
