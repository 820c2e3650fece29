import json
import runpy
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import ResNetConfig
from transformers.dynamic_module_utils import get_relative_imports

import conceptlens
from modeling_chili import ChiliModel
from modeling_common import configuration_base
from modeling_common.configuration_base import FORMAT_VERSION
from modeling_localizer.configuration_localizer import Refinement
from tests import tiny
from tests.modeling_chili.test_decomposition import weighted

ROUND_TRIP = """
import json
from transformers import AutoModel, AutoProcessor, pipeline

def numbers(folder):
    model = AutoModel.from_pretrained(folder, trust_remote_code=True)
    inputs = AutoProcessor.from_pretrained(folder, trust_remote_code=True)(images="photo.png", concepts=["beak"])
    pipe = pipeline("concept-localization", model=folder, trust_remote_code=True)
    [result] = pipe("photo.png", concepts=["beak"], method="refined")
    model.save_pretrained(folder + "-model")
    pipe.save_pretrained(folder + "-pipe")
    return [model(**inputs).object.item(), result["object"], result["probability"], float(result["heatmap"].mean())]

print(json.dumps([numbers(form + again) for form in ("slim", "whole") for again in ("", "-model", "-pipe")]))
"""


def test_both_forms_give_the_same_numbers_without_our_packages(backbone, stranger, tmp_path):
    tiny.noise().save(tmp_path / "photo.png")
    settings = {"prompt_template": "the {}", "refinement": {"cue_weights": {**Refinement().cue_weights, "bias": -1}}}
    weighted(backbone, **settings).save_pretrained(tmp_path / "slim")
    model = weighted(shutil.copytree(backbone, tmp_path / "gone"), **settings)
    model.save_pretrained(tmp_path / "whole", self_contained=True)
    shutil.rmtree(tmp_path / "gone")

    output = model(**model.processor(images=tmp_path / "photo.png", concepts=["beak"]))
    heatmap, _ = model.draw(output.refined_map[0, 0], tiny.noise())
    expected = [output.object.item(), output.object.item(), output.probability.item(), heatmap.mean()]
    np.testing.assert_allclose(json.loads(stranger(ROUND_TRIP)), [expected] * 6, rtol=1e-4, atol=1e-7)
    assert set(load_file(tmp_path / "slim-model" / "model.safetensors")) == {"localizer.head_weights", "fitted_on"}
    assert not (tmp_path / "slim-model" / "backbone").exists()


def test_a_half_precision_model_can_be_self_contained(siglip, tmp_path):
    model = weighted(siglip, dtype="float16")
    model.save_pretrained(tmp_path, self_contained=True)
    torch.testing.assert_close(
        ChiliModel.from_pretrained(tmp_path).localizer.head_weights, model.localizer.head_weights
    )


def test_a_missing_or_damaged_weight_is_an_error(siglip, tmp_path):
    weighted(siglip).save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    save_file({"fitted_on": load_file(file)["fitted_on"].clone()}, file, {"format": "pt"})
    with pytest.raises(ValueError, match=r"lacks the weights localizer\.head_weights"):
        ChiliModel.from_pretrained(tmp_path)
    file.write_bytes(file.read_bytes()[:20])
    with pytest.raises(OSError, match="damaged"):
        ChiliModel.from_pretrained(tmp_path)


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_weights_copied_from_another_checkpoint_are_refused(siglip, tmp_path, family):
    weighted(siglip).save_pretrained(tmp_path / "ours")
    weighted(tiny.save_backbone(tmp_path / "base", family, seed=1)).save_pretrained(tmp_path / "theirs")
    shutil.copy(tmp_path / "theirs" / "model.safetensors", tmp_path / "ours")
    with pytest.raises(ValueError, match="another checkpoint"):
        ChiliModel.from_pretrained(tmp_path / "ours")


def test_a_changed_backbone_is_refused_and_a_moved_one_can_be_named(siglip, tmp_path):
    weighted(shutil.copytree(siglip, tmp_path / "base")).save_pretrained(tmp_path / "model")
    tiny.save_backbone(tmp_path / "base", "siglip", seed=1)
    with pytest.raises(ValueError, match="another checkpoint"):
        ChiliModel.from_pretrained(tmp_path / "model")
    assert ChiliModel.from_pretrained(tmp_path / "model", backbone=siglip).config.backbone_id == str(siglip)


def test_a_newer_format_is_refused(siglip, tmp_path):
    weighted(siglip).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="Upgrade conceptlens"):
        ChiliModel.from_pretrained(tmp_path)


def test_unsupported_backbones_are_refused(siglip, tmp_path):
    ResNetConfig().save_pretrained(tmp_path / "resnet")
    with pytest.raises(ValueError, match=r"type 'resnet'.*Use a ViT CLIP"):
        ChiliModel.from_backbone(tmp_path / "resnet")
    with pytest.raises(OSError, match="Check the Hub id or folder"):
        ChiliModel.from_backbone(tmp_path / "nowhere")
    with pytest.raises(OSError, match="tokenizer"):
        ChiliModel.from_backbone(shutil.copytree(siglip, tmp_path / "mute", ignore=shutil.ignore_patterns("tok*")))


def test_a_new_model_on_a_bundled_backbone_finds_it_again(siglip, tmp_path):
    ChiliModel.from_backbone(siglip).save_pretrained(tmp_path / "whole", self_contained=True)
    ChiliModel.from_backbone(ChiliModel.from_pretrained(tmp_path / "whole").backbone).save_pretrained(tmp_path / "slim")
    assert ChiliModel.from_pretrained(tmp_path / "slim").config.backbone_id == str(tmp_path / "whole" / "backbone")


def test_an_older_transformers_is_told_what_it_lacks(siglip, tmp_path, monkeypatch):
    conceptlens.load_chili(siglip).save_pretrained(tmp_path / "saved")
    files = {path.stem for path in (tmp_path / "saved").glob("*.py")}
    assert {*get_relative_imports(tmp_path / "saved/configuration_chili.py"), "configuration_chili"} == files
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(__version__="4.57.1"))
    with pytest.raises(ImportError, match=r"needs transformers 5\.17 or later, not 4\.57\.1"):
        runpy.run_path(configuration_base.__file__)
