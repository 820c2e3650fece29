import numpy as np
import pytest
from transformers import AutoModel

import conceptlens
from conceptlens.cli import main
from tests.chili import literal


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
    np.testing.assert_allclose(model.head_weights.flatten(), np.mean(terms, 0), atol=1e-5)
    assert "coco, train split (8 masks in 4 photos, α = 3)" in model.calibration_note


def test_bad_calibration_input_is_explained(siglip, coco):
    with pytest.raises(ValueError, match="no masks or boxes"):
        conceptlens.calibrate(coco / "train2017", backbone=siglip)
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
