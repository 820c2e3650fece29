import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModel

from modeling_chili import ChiliModel, decomposition
from modeling_chili.modeling_chili import PARTS
from tests import tiny
from tests.modeling_chili import literal

CONCEPTS = ["beak", "red crown", "long wing"]
IMAGES = [tiny.noise(seed=1), tiny.noise(50, 90, seed=2)]


def weighted(backbone, **options):
    model = ChiliModel.from_backbone(backbone, **options)
    model.localizer.head_weights = torch.rand(
        model.localizer.head_weights.shape, generator=torch.Generator().manual_seed(0)
    )
    return model


@pytest.mark.parametrize("patch", [14, 16, 32])
@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_fast_path_equals_the_papers_equations(tmp_path, family, patch):
    model = weighted(tiny.save_backbone(tmp_path, family, patch))
    inputs = model.processor(images=IMAGES, concepts=CONCEPTS)
    output = model(**inputs, output_head_maps=True)

    reference = AutoModel.from_pretrained(tmp_path, attn_implementation="eager")
    plain = reference(**inputs)
    cosine = plain.image_embeds @ plain.text_embeds.T
    assert (output.object + output.context + output.register + output.remainder - cosine).abs().max() < 1e-5
    assert (output.score - cosine).abs().max() < 1e-5

    w = model.localizer.head_weights.numpy().reshape(-1, 1, 1)
    for image, concept in np.ndindex(2, 3):
        maps = literal.head_maps(reference.double(), inputs["pixel_values"][image], inputs["input_ids"][concept])
        smooth = literal.filtered(maps)
        expected = {
            "head_maps": maps.reshape(output.head_maps.shape[2:]),
            "raw_map": maps.sum(0),
            "object_map": (w * smooth).sum(0),
            "context_map": ((1 - w) * smooth).sum(0),
            "object": (w * smooth).sum(),
            "context": ((1 - w) * smooth).sum(),
            "register": (maps - smooth).sum(),
            "remainder": cosine[image, concept].item() - maps.sum(),
        }
        assert np.abs(maps).max() > 1e-3
        for name, value in expected.items():
            np.testing.assert_allclose(output[name][image, concept], value, atol=1e-6, err_msg=name)


def test_batches_and_blocks_change_nothing(backbone, monkeypatch):
    model = weighted(backbone)
    together = model(**model.processor(images=IMAGES, concepts=CONCEPTS))
    alone = model(model.processor(images=IMAGES[1])["pixel_values"], concepts=CONCEPTS[:1])
    monkeypatch.setattr(decomposition, "_CPU_BLOCK", 32)
    in_blocks = model(**model.processor(images=IMAGES, concepts=CONCEPTS))
    for name in ("refined_map", "probability"):
        torch.testing.assert_close(alone[name][0, 0], together[name][1, 0], atol=1e-4, rtol=0)
    for name in (*PARTS, "object_map"):
        torch.testing.assert_close(alone[name][0, 0], together[name][1, 0], atol=1e-6, rtol=0)
        torch.testing.assert_close(in_blocks[name], together[name], atol=1e-6, rtol=0)


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("float16", 5e-3), ("bfloat16", 4e-2)])
def test_devices_and_precisions_agree(backbone, device, dtype, tolerance, tmp_path):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    model = weighted(backbone)
    inputs = model.processor(images=IMAGES, concepts=CONCEPTS)
    model.save_pretrained(tmp_path)
    other = ChiliModel.from_pretrained(tmp_path, dtype=dtype).to(device)
    expected, output = model(**inputs), other(**inputs)
    assert other.dtype == getattr(torch, dtype)
    for name in PARTS:
        torch.testing.assert_close(output[name].cpu(), expected[name], atol=tolerance, rtol=0)
    assert (output.refined_map.cpu() - expected.refined_map).abs().mean() < 2 * tolerance


def test_threads_get_their_own_answers_and_failures_leave_no_hooks(clip):
    model = weighted(clip)
    concepts = model.encode_concepts(CONCEPTS)
    batches = [model.processor(images=tiny.noise(seed=seed))["pixel_values"] for seed in range(24)]

    def answer(batch):
        output = model(batch, concepts=concepts)
        return output.object, output.refined_map

    expected = list(map(answer, batches))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(answer, batches))
    torch.testing.assert_close(found, expected)
    with pytest.raises(ValueError, match="size"):
        model(torch.zeros(1, 3, 20, 20), concepts=concepts)
    assert not any(module._forward_hooks for module in model.backbone.model.vision_model.modules())


def test_the_patches_cover_the_whole_photo(siglip, tmp_path):
    folder = shutil.copytree(siglip, tmp_path / "odd")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["image_size"] = 72  # four patches of 16 leave a margin
    (folder / "config.json").write_text(json.dumps(config))
    model, photo = ChiliModel.from_backbone(folder), Image.new("RGB", (720, 720))
    photo.paste("white", (540, 540, 720, 720))
    patches = model.backbone.activations(
        torch.stack([model.config.preparation.pixels(each) for each in (photo, Image.new("RGB", (9, 9), "white"))]), 0
    )
    assert torch.cosine_similarity(patches[0, -1], patches[1, -1], 0) > 0.99
