import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel

import conceptlens
from conceptlens.cli import main
from conceptlens.localization.calibration import kept
from conceptlens.localization.calibration.collages import collages
from conceptlens.localization.calibration.refining import Examples
from conceptlens.localization.words import built_in_lines
from conceptlens.storage.keys import digest
from modeling_chili import ChiliModel
from modeling_localizer.background_vocabulary import STUFF, THINGS
from modeling_localizer.configuration_localizer import Refinement
from modeling_localizer.evidence import logits_of
from tests.modeling_chili import literal


def test_weights_follow_the_papers_formula_on_the_train_split(backbone, coco, tmp_path):
    out = tmp_path / "model"
    assert main(["calibrate", str(coco), "--out", str(out), "--backbone", str(backbone), "--alpha", "3"]) == 0
    model = conceptlens.load_chili(out, device="cpu")

    truths = {"cat": np.zeros((4, 4), bool), "dog": np.zeros((4, 4), bool)}
    truths["cat"][:2, :2] = truths["dog"][1:3, 2:] = True
    reference = AutoModel.from_pretrained(backbone, attn_implementation="eager").double()
    terms = []
    for photo in (coco / "train2017").iterdir():
        for name, truth in truths.items():
            inputs = model.processor(images=photo, concepts=[name])
            maps = literal.filtered(literal.head_maps(reference, inputs["pixel_values"][0], inputs["input_ids"][0]))
            guess = maps > maps.mean((1, 2), keepdims=True)
            terms.append(1 - np.exp(-3 * (guess & truth).sum((1, 2)) / (guess | truth).sum((1, 2))))
    np.testing.assert_allclose(model.localizer.head_weights.flatten(), np.mean(terms, 0), atol=1e-5)
    assert "coco, train split (8 masks in 4 photos, α = 3)" in model.config.calibration_note
    # Every photo holds both categories, so there is nothing to fit presence on.
    assert model.config.fitted.presence_weights == Refinement().presence_weights
    assert model.config.fitted.verdict_weights == Refinement().verdict_weights


def test_without_data_everything_is_fitted_and_can_be_shipped(siglip, tmp_path, monkeypatch):
    assert main(["calibrate", "--out", str(tmp_path / "model"), "--backbone", str(siglip)]) == 0
    model = conceptlens.load_chili(tmp_path / "model")
    assert "collages" in model.config.calibration_note
    assert "rough guess" not in model.config.calibration_note
    assert 0 < model.localizer.head_weights.min() < model.localizer.head_weights.max() < 1
    assert model.config.fitted.cue_weights != Refinement().cue_weights
    assert model.config.fitted.presence_weights != Refinement().presence_weights

    (tmp_path / "model" / "head_weights.json").rename(tmp_path / "tiny.json")
    (tmp_path / "model" / "model.safetensors").rename(tmp_path / "tiny.safetensors")
    monkeypatch.setattr(kept, "SHIPPED", tmp_path)
    monkeypatch.setattr(kept, "cache_folder", None)  # nothing is made, or read from the cache
    assert conceptlens.load_chili(siglip).config.fitted == model.config.fitted


def test_a_bare_backbone_is_calibrated_once_on_first_use(backbone, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CONCEPTLENS_CACHE", str(tmp_path))
    with caplog.at_level("INFO", "conceptlens"):
        first, again = conceptlens.load_chili(backbone), conceptlens.load_chili(backbone)
        made = conceptlens.calibrate(backbone=backbone)
    assert caplog.text.count("This is done once") == caplog.text.count("Encoding the") == 1
    assert first.config.fitted == again.config.fitted == made.config.fitted != Refinement()
    for model in (again, made):
        torch.testing.assert_close(model.localizer.state_dict(), first.localizer.state_dict())
    assert conceptlens.clear_cache().sizes["calibrations"] > 0 == conceptlens.cache_info().sizes["calibrations"]


def test_a_damaged_or_unwritable_calibration_is_made_again(siglip, tmp_path, monkeypatch):
    monkeypatch.setenv("CONCEPTLENS_CACHE", str(tmp_path))
    first = conceptlens.load_chili(siglip)
    for path in (tmp_path / "calibrations").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert conceptlens.load_chili(siglip).config.fitted == first.config.fitted
    shutil.rmtree(tmp_path / "calibrations")
    (tmp_path / "calibrations").touch()
    assert conceptlens.load_chili(siglip).config.fitted == first.config.fitted


def test_a_stored_model_without_built_in_words_gains_them_and_keeps_the_rest(siglip, tmp_path):
    bare = ChiliModel.from_backbone(siglip)
    bare.save_pretrained(tmp_path / "model")
    for source in (tmp_path / "model", bare):
        model = conceptlens.load_chili(source)
        assert model.localizer.taxonomy.kind("dogs") == "thing"
        assert model.config.calibration is None and (model.localizer.head_weights == 1).all()
    assert bare.localizer.word_space is None


@pytest.mark.parametrize("name", ["siglip-base-patch16-224", "siglip2-base-patch16-224"])
def test_a_shipped_calibration_holds_every_fitted_number(name):
    settings = json.loads((kept.SHIPPED / f"{name}.json").read_bytes())
    fitted, defaults = settings["refinement"], asdict(Refinement())
    tensors = load_file(kept.SHIPPED / f"{name}.safetensors")
    assert settings["built_in_words"] == digest(built_in_lines()), "words.txt changed, so run `make head-weights`"
    assert fitted["verdict_weights"].keys() == defaults["verdict_weights"].keys()
    assert fitted.keys() == defaults.keys()
    assert fitted["cue_weights"].keys() == defaults["cue_weights"].keys()
    assert fitted["presence_weights"].keys() == {*defaults["presence_weights"], "standing", "sharpness", "generality"}
    assert (len(tensors["localizer.background.stuff"]), len(tensors["localizer.background.things"])) == (
        len(STUFF),
        len(THINGS),
    )
    assert tensors["localizer.sharpener.inner"].abs().sum() > 0


def test_collages_repeat_and_their_masks_mark_what_was_pasted():
    for one, again in zip(collages(4), collages(4), strict=True):
        assert one.content_hash() == again.content_hash()
        owners = sum(one.mask(name, one.open().size) for name in one.regions)
        assert owners.max() == 1
        assert owners.min() == 0


def test_fitting_finds_the_weights_that_made_the_data():
    random = torch.Generator().manual_seed(0)
    where, whether = ({"cue": torch.randn(shape, generator=random)} for shape in ((300, 16), (20000,)))
    true, start = {"cue": 2.0, "bias": -1.0}, {"cue": 0.0, "bias": 0.0}
    present = logits_of(whether, true).sigmoid().bernoulli(generator=random)
    examples = Examples([where], [logits_of(where, true).sigmoid()], [whether], [whether], [present])
    fitted = examples.fit(Refinement(cue_weights=start, presence_weights=start, verdict_weights=start))
    assert fitted.cue_weights == pytest.approx(true, abs=0.02)
    assert fitted.presence_weights == pytest.approx(true, abs=0.1)
    assert fitted.verdict_weights == pytest.approx(true, abs=0.1)


def test_bad_calibration_input_is_explained(siglip, coco):
    with pytest.raises(ValueError, match="no masks or boxes"):
        conceptlens.calibrate(coco / "train2017", backbone=siglip)
    assert main(["calibrate", "--out", str(coco / "model"), "--mask-column", "outline"]) != 0
    with pytest.raises(ValueError, match="would be lost"):
        conceptlens.calibrate(coco, siglip, backbone=siglip)
    with pytest.raises(ValueError, match="alpha must be"):
        conceptlens.calibrate(coco, backbone=siglip, alpha=0)
    with pytest.raises(ValueError, match="Lower --min-area"):
        conceptlens.calibrate(coco, backbone=siglip, min_area=0.9)
    smaller = conceptlens.read_data(coco)[0].open().resize((30, 30))
    smaller.save(coco / "train2017" / "0.png")
    with pytest.raises(ValueError, match=r"80×60 but the image 'train2017/0\.png' is 30×30"):
        conceptlens.calibrate(coco, backbone=siglip)
