"""The default retriever, which reads both encoders' patches and their colours."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import conceptlens
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.training import dense_form
from conceptlens.celf.training.examples import Examples
from conceptlens.celf.training.head_inputs import HeadInputs
from conceptlens.celf.training.loop import Schedule
from conceptlens.celf.training.retriever import PRESETS, RetrieverRecipe, train_retriever
from conceptlens.data import Sample
from conceptlens.encoding import Encoder
from modeling_celf import CelfRetriever, CelfRetrieverConfig
from modeling_celf.colour_histograms import colour_histograms
from modeling_celf.dense_head import DenseHead, Photos
from modeling_common.backbone_loading import load_backbone
from modeling_common.migration import FORMAT_VERSION

NAMES = ["red", "green"]


def squares(count, seed):
    """Each photo has a red and a green square, and is said to have the colour of the left one."""
    draw, samples, said = np.random.default_rng(seed), [], []
    for at in range(count):
        image = Image.fromarray(draw.integers(90, 160, (64, 64, 3), dtype=np.uint8))
        for x, colour in zip((0, 48), NAMES[:: 1 - 2 * (at % 2)], strict=True):
            y = 16 * int(draw.integers(4))
            ImageDraw.Draw(image).rectangle((x, y, x + 15, y + 15), colour)
        samples.append(Sample(f"{seed} {at}", image))
        said.append([at % 2])
    return Examples(samples, said, len(NAMES))


@pytest.fixture(scope="module")
def trained(siglip):
    recipe = RetrieverRecipe(PRESETS["quick"].paper, Schedule(16, 1e-2, epochs=20, check_every=80))
    with patch.object(dense_form, "_STRENGTHS", ()):  # so that only the attention can learn
        return train_retriever(load_backbone(siglip), listed_vocabulary(NAMES), squares(64, 0), squares(48, 1), recipe)


def test_its_attention_learns_which_colour_lies_where(trained):
    (model, facts), test = trained, squares(40, 2)
    assert facts["head_gain"] > 0.05 and model.head.share > 0
    assert (HeadInputs(model).logits(test).argmax(1).numpy() == test.truth().argmax(1)).mean() > 0.9


def test_a_saved_one_answers_from_pixels_as_it_did_from_the_cache(trained, tmp_path, monkeypatch):
    model, test = trained[0], squares(4, 2)
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_bytes())["format_version"] == FORMAT_VERSION
    assert "DINOv2" in (tmp_path / "README.md").read_text(encoding="utf-8")
    monkeypatch.setenv("CONCEPTLENS_GUIDE", str(tmp_path / "gone"))  # it was a local folder, so it is bundled
    pixels = torch.stack([sample.pixels(model.config.preparation) for sample in test.samples])
    loaded = CelfRetriever.from_pretrained(tmp_path)
    for each in (loaded, CelfRetriever.from_model(loaded)):
        output = each(pixels)
        torch.testing.assert_close(output.logits, HeadInputs(model).logits(test), atol=0.05, rtol=0.02)
        torch.testing.assert_close(output.attention.sum((-2, -1)), torch.ones(4, 2))


def test_the_papers_form_needs_no_patch_encoder(shapes, siglip, tmp_path, monkeypatch):
    chili = conceptlens.load_chili(siglip)
    monkeypatch.setenv("CONCEPTLENS_GUIDE", str(tmp_path / "gone"))
    options = {"stage": "retriever", "known_concepts": True, "paper_retriever": True, "self_contained": True}
    fitted = conceptlens.fit(shapes, tmp_path / "out", backbone=chili, **options)
    assert fitted.retriever.config.is_papers and fitted.metrics["retriever"]["test"]["auc"] > 0.9
    assert "DINOv2" not in (fitted.folder / "retriever" / "README.md").read_text(encoding="utf-8")


def test_it_takes_the_patch_encoder_that_its_backbones_model_bundles(shapes, siglip, tmp_path, monkeypatch):
    conceptlens.load_chili(siglip).save_pretrained(tmp_path / "chili", self_contained=True)
    monkeypatch.setenv("CONCEPTLENS_GUIDE", str(tmp_path / "gone"))
    options = {"stage": "retriever", "known_concepts": True, "backbone": tmp_path / "chili"}
    conceptlens.fit(shapes, tmp_path / "out", **options)
    assert conceptlens.predict(shapes / "1.png", tmp_path / "out").label.item() == "green crown"


def test_a_set_too_large_for_whole_features_is_not_encoded_in_every_epoch(
    shapes, siglip, tmp_path, encoded, monkeypatch
):
    data, chili = conceptlens.read_data(shapes), conceptlens.load_chili(siglip)
    data.samples = [replace(sample, labels=[]) for sample in data]
    monkeypatch.setattr(Encoder, "has_room_for", lambda *_: False)
    encoded.clear()
    conceptlens.fit(data, tmp_path, backbone=chili, stage="retriever", known_concepts=True)
    assert not any(Encoder(chili.backbone).has("views", sample) for sample in data)
    assert sum(encoded) <= 3 * len(data)  # for the split, for the patches' axes, and for the head


def test_untrained_attention_lies_where_the_text_matches():
    head = DenseHead(CelfRetrieverConfig(token_counts=[1, 1], embedding_size=8, grid=4, patch_width=3))
    head.texts.copy_(torch.eye(8)[:2])
    patches = torch.eye(8)[[7] * 16]
    patches[5], patches[15] = torch.eye(8)[:2]
    photos = Photos(torch.eye(8)[:1], patches[None], torch.rand(1, 9, 3), torch.rand(1, 3, 32, 32))
    assert head(*head.read(photos))[1][0].argmax(1).tolist() == [5, 15]


def test_colour_histograms_are_smooth_around_the_hue_circle_and_give_grey_no_hue():
    colours = torch.tensor([[1, 0, 0.01], [1, 0.01, 0], [0, 0, 1], [0.5, 0.5, 0.5]])
    reds, other_red, blue, grey = colour_histograms(colours[..., None, None].expand(-1, -1, 8, 8), 1)[:, 0]
    assert (reds - other_red).abs().max() < 0.1 and (reds - blue).abs().max() > 0.9
    assert [float(part.sum()) for part in blue.split([24, 12, 12])] == pytest.approx([1, 1, 1], abs=1e-4)
    assert not grey[:24].any()
