import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.functional import cosine_similarity

from conceptlens import clear_cache, load_chili
from conceptlens.celf.training.tuning import trainable_copy, tuning
from conceptlens.encoding import Encoder
from conceptlens.models import openvino
from conceptlens.models.fast import running_in
from modeling_celf.low_rank import LowRankUpdates
from modeling_chili import ChiliModel
from modeling_common.patch_encoder import load_patch_encoder
from tests import tiny

pytestmark = pytest.mark.skipif(not openvino.is_installed(), reason="needs OpenVINO")
TEXTS = ["a red bird", "wing", "a photo of the blue square and a circle."]


@pytest.fixture(params=["as it is", "without bfloat16"])
def processor(request, monkeypatch):
    if request.param != "as it is":
        monkeypatch.setattr(openvino, "has_bfloat16", lambda: False)
        monkeypatch.setattr(openvino, "_processor", lambda: request.param)


def in_integers(source):
    model = load_chili(source, device="cpu")
    model.attach(running_in(model.backbone, torch.int8))
    return model


def error(ours, exact):
    return float((ours - exact).norm() / exact.norm())


def noise(model, count):
    return model.processor(images=[tiny.noise(seed=seed) for seed in range(count)])["pixel_values"]


def readings(model, pixels):
    backbone, features = model.backbone, model.encode_images(pixels)
    return {
        "embedding": features.embedding,
        "messages": features.trace.messages,
        "patches": features.patches,
        "regions": features.regions,
        "trace alone": backbone.trace(pixels).messages,
        "finished": backbone.finish(backbone.activations(pixels, 1), 1),
        "patch encoder": model.localizer.encode_patches(features.rgb, 4),
        "on another grid": model.localizer.encode_patches(features.rgb, 7),
    }


@torch.no_grad()
def test_every_pass_is_close_to_float32s(backbone, processor):
    model, plain = in_integers(backbone), load_chili(backbone, device="cpu")
    ours, exact = (readings(each, noise(plain, 3)) for each in (model, plain))
    for texts in (TEXTS, TEXTS[:1]):  # for CLIP, of two lengths
        ours[len(texts)], exact[len(texts)] = (each.localizer.embed_prompts(texts) for each in (model, plain))
    errors = {name: error(ours[name], exact[name]) for name in ours}
    assert all(0 < each < 0.05 for each in errors.values()), errors


@torch.no_grad()
def test_a_photos_result_does_not_depend_on_its_batch(backbone, processor):
    model = in_integers(backbone)
    pixels = noise(model, 5)
    alone, together = readings(model, pixels[3:4]), readings(model, pixels)
    for name in alone:
        torch.testing.assert_close(alone[name][0], together[name][3], atol=1e-6, rtol=0, msg=name)


@torch.no_grad()
def test_the_parts_sum_to_the_score(backbone):
    model, plain = in_integers(backbone), load_chili(backbone, device="cpu")
    ours, exact = (each(noise(plain, 2), concepts=TEXTS) for each in (model, plain))
    torch.testing.assert_close(ours.object + ours.context + ours.register + ours.remainder, ours.score)
    torch.testing.assert_close(ours.remainder, exact.remainder, atol=0.02, rtol=0)  # it hides no rounding


@torch.no_grad()
def test_threads_get_their_own_results(siglip):
    model = in_integers(siglip)
    photos = noise(model, 6).split(1)
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda pixels: model.backbone.trace(pixels).embedding, photos * 4))
    assert torch.equal(torch.cat(together), model.backbone.trace(torch.cat(photos * 4)).embedding)


def test_gradients_and_lora_layers_are_not_left_out(siglip):
    backbone, ids = in_integers(siglip).backbone, torch.tensor([[5, 6, 7, 3]])
    before, updates = backbone.embed_tokens(ids), LowRankUpdates(["text.0.v_proj"], 8, backbone.text_width)
    with tuning(backbone, updates, full=False):
        trained = [weight for weight in backbone.parameters() if weight.requires_grad]
        backbone.embed_tokens(ids)[0, 0].backward()
        assert any(weight.grad.any() for weight in trained)
    updates.up.normal_(generator=torch.Generator().manual_seed(0))
    with updates.applied_to(backbone):
        assert error(backbone.embed_tokens(ids), before) > 0.1
    assert torch.equal(backbone.embed_tokens(ids), before)
    hidden = torch.ones(1, 16, backbone.width, requires_grad=True)
    assert torch.autograd.grad(backbone.finish(hidden, 1).sum(), hidden)[0].any()


def test_a_pass_is_converted_once_and_never_for_other_weights(siglip, monkeypatch):
    conversions, convert = [], openvino._converted
    monkeypatch.setattr(openvino, "_converted", lambda *given: conversions.append(1) or convert(*given))

    def in_a_new_process(change=lambda model: None):
        openvino._compiled.clear()
        backbone = in_integers(siglip).backbone
        change(backbone.model)
        return backbone.trace(torch.ones(1, 3, 64, 64)).embedding

    first = in_a_new_process()
    assert torch.equal(in_a_new_process(), first)
    assert len(conversions) == 1
    assert error(in_a_new_process(lambda model: model.vision_model.post_layernorm.weight.neg_()), first) > 0.1


def test_a_callers_modes_do_not_shape_what_is_converted(siglip):
    hidden = torch.ones(1, 16, 32).triu()

    def converted_anew(dtype):
        openvino._compiled.clear()
        clear_cache()
        return backbone.finish(hidden.to(dtype), 1)

    backbone = in_integers(siglip).backbone
    expected = converted_anew(torch.float32)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(converted_anew(torch.bfloat16), expected)


def test_it_reports_to_nobody(siglip, tmp_path):
    script = """
import sys, torch, conceptlens
from conceptlens.models.fast import running_in
from openvino_telemetry.utils.sender import TelemetrySender

sent = []
TelemetrySender.send = lambda *message: sent.append(message)
running_in(conceptlens.load_chili(sys.argv[1], device="cpu").backbone, torch.int8).trace(torch.ones(1, 3, 64, 64))
sys.exit(len(sent) or "openvino" not in sys.modules)
"""
    load_chili(siglip, device="cpu")
    # It keeps quiet in CI by itself, which would prove nothing.
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "OPENVINO_TELEMETRY_OPTOUT")}
    subprocess.run([sys.executable, "-c", script, siglip], env={**environment, "HOME": str(tmp_path)}, check=True)
    assert not (tmp_path / "intel").exists()


@pytest.mark.parametrize("damage", [torch.neg, lambda tokens: tokens * torch.nan])
def test_a_patch_encoder_that_rounding_spoils_stays_in_float32(siglip, tiny_patch_encoder, monkeypatch, damage):
    encoder, rgb = load_patch_encoder(tiny_patch_encoder), torch.rand(1, 3, 8, 8)
    rounded, plain = in_integers(siglip).backbone, load_chili(siglip, device="cpu").backbone
    monkeypatch.setattr(openvino.OpenVino, "run", lambda _, work, *inputs: tuple(map(damage, work.function(*inputs))))
    with pytest.warns(UserWarning, match="int8 changes .* so it runs in float32"):
        assert torch.equal(encoder.features(rgb, rounded), encoder.features(rgb, plain))


def test_its_features_are_cached_apart_from_float32s_and_from_other_processors(siglip, monkeypatch):
    keys = {Encoder(load_chili(siglip, device="cpu").backbone).identity}
    for name in ("one", "another"):
        monkeypatch.setattr(openvino, "_processor", lambda name=name: name)
        keys.add(Encoder(in_integers(siglip).backbone).identity)
    assert len(keys) == 3


@pytest.mark.parametrize("self_contained", [False, True])
def test_it_is_saved_and_converted_back_without_loss(siglip, tmp_path, self_contained):
    model, plain, ids = in_integers(siglip), load_chili(siglip, device="cpu"), torch.tensor([[5, 6, 7, 3]])
    exact = plain.backbone.embed_tokens(ids)
    assert not torch.equal(rounded := model.backbone.embed_tokens(ids), exact)
    for twin in (copy.deepcopy(model), ChiliModel.from_model(model)):
        assert torch.equal(twin.backbone.embed_tokens(ids), rounded)
    model.save_pretrained(tmp_path, self_contained)
    assert not any("openvino" in path.read_text() for path in tmp_path.glob("*.py"))
    for again in (load_chili(tmp_path, device="cpu"), load_chili(model, dtype="float32")):
        assert torch.equal(again.backbone.embed_tokens(ids), exact)


def test_full_tuning_gets_float32_weights_of_its_own(siglip):
    original = in_integers(siglip).backbone
    tuned = trainable_copy(original)
    assert tuned.precision == torch.float32
    assert not {weight.data_ptr() for weight in tuned.parameters()} & {w.data_ptr() for w in original.parameters()}


@pytest.mark.pretrained
@torch.no_grad()
def test_siglip_stays_faithful_and_its_passes_agree(processor):
    from skimage.data import chelsea, coffee

    plain = load_chili(dtype="float32", device="cpu")
    model, pixels = ChiliModel.from_model(plain), plain.processor(images=[chelsea(), coffee()])["pixel_values"]
    model.attach(running_in(plain.backbone, torch.int8))
    ours, exact = model.encode_images(pixels), plain.encode_images(pixels)
    assert cosine_similarity(ours.patches, exact.patches, dim=-1).mean() > 0.99
    assert torch.equal(model.encode_images(pixels[1:]).patches[0], ours.patches[1])
    assert torch.equal(model.backbone.activations(pixels, model.backbone.tuned_layer), ours.activations)
