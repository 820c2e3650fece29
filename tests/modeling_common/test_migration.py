import json

import pytest
import torch
from PIL import Image
from transformers import SiglipModel

from modeling_chili import ChiliModel
from modeling_common.migration import migrated_config
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")


@pytest.fixture
def stored_too_large(tmp_path):
    """As the first format stored so400m-patch14-384: here 76 pixels, of which the patches cover 64."""
    backbone = tiny.save_backbone(tmp_path / "backbone", "siglip")
    weights = SiglipModel.from_pretrained(backbone)
    weights.config.vision_config.image_size = 76
    weights.save_pretrained(backbone)
    model = ChiliModel.from_backbone(backbone)
    assert model.config.image_settings["size"] == 64
    model.save_pretrained(tmp_path / "model")
    path = tmp_path / "model" / "config.json"
    config = json.loads(path.read_bytes())
    path.write_text(
        json.dumps({**config, "format_version": 1, "image_settings": {**config["image_settings"], "size": 76}})
    )
    return path.parent


@pytest.mark.parametrize("method", ["chili", "refined"])
def test_a_model_stored_larger_than_its_patches_keeps_its_pixels_and_gets_maps_in_place(stored_too_large, method):
    ChiliModel.from_pretrained(stored_too_large).save_pretrained(stored_too_large.parent / "again")
    for folder in (stored_too_large, stored_too_large.parent / "again"):
        model, third_column = ChiliModel.from_pretrained(folder), torch.full((4, 4), 0.01)
        third_column[:, 2] = 0.99
        assert model.processor(images=tiny.noise())["pixel_values"].shape == (1, 3, 76, 76)
        heatmap, _ = model.draw(third_column, Image.new("RGB", (760, 76)), method)
        assert heatmap.shape == (76, 760)
        assert heatmap[30].argmax() == pytest.approx(400, abs=8)  # and not 475


def test_a_stored_classifier_keeps_the_probes_that_its_concepts_had():
    wording = {"readings": {}, "texts": []}
    stored = {"model_type": "chili-classifier", "format_version": 2, "concepts": ["long legs", "feet", "glasses"]}
    migrated = migrated_config({**stored, "wording": wording, "locator": {"taught": ["leg", "foot", "glass"]}})
    assert migrated["parsed_concepts"]["taught"] == {"long legs": "leg", "glasses": "glass"}
    assert migrated_config(migrated) == migrated
