import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cosine_similarity
from transformers.activations import GELUTanh

from conceptlens import load_chili
from conceptlens.celf.training.tuning import trainable_copy
from conceptlens.encoding import Encoder, identity
from conceptlens.models.fast import _candidates
from modeling_chili import ChiliModel
from modeling_common import precision
from modeling_common.precision import in_precision, precision_of
from modeling_localizer.patch_encoder import load_patch_encoder
from tests import tiny

pytestmark = pytest.mark.skipif(torch.int8 not in _candidates(torch.device("cpu")), reason="needs AVX2")


def in_integers(source):
    return ChiliModel.from_model(load_chili(source), torch.int8)


def error(ours, exact):
    return float((ours - exact).norm() / exact.norm())


@pytest.mark.parametrize("width", [96, 48, 33])
def test_products_and_gradients_are_close_to_float32s(width, monkeypatch):
    monkeypatch.setattr(precision, "_AT_ONCE", 4 * width)
    torch.manual_seed(width)
    layer, inputs, pull = nn.Linear(width, 40), torch.randn(3, 7, width, requires_grad=True), torch.randn(3, 7, 40)
    ours, exact = in_precision(layer, torch.int8)(inputs), layer(inputs)
    assert 0 < error(ours.detach(), exact.detach()) < 0.02
    assert 0 < error(*(torch.autograd.grad(each, inputs, pull)[0] for each in (ours, exact))) < 0.02


@torch.no_grad()
def test_a_huge_channel_or_token_leaves_the_others_their_digits(monkeypatch):
    torch.manual_seed(0)
    layer, inputs = nn.Linear(256, 64, bias=False), torch.randn(1, 9, 256)
    layer.weight[:, 5], inputs[..., 5] = 0, 50
    inputs[0, 0] *= 1e4
    inputs[0, 1] = 0
    ours = in_precision(layer, torch.int8)(inputs)
    monkeypatch.setattr(precision, "_BLOCK", 1)
    unrotated, exact = in_precision(layer, torch.int8)(inputs), layer(inputs)
    assert error(ours[0, 2:], exact[0, 2:]) < 0.06 < error(unrotated[0, 2:], exact[0, 2:])
    assert not ours[0, 1].any()


@torch.no_grad()
def test_the_largest_inputs_and_weights_do_not_overflow():
    layer, inputs = nn.Linear(63, 8, bias=False), torch.ones(1, 2, 63)  # an odd width is not rotated
    layer.weight.fill_(1)
    torch.testing.assert_close(in_precision(layer, torch.int8)(inputs), layer(inputs))


@torch.no_grad()
def test_a_photos_result_does_not_depend_on_its_batch(backbone):
    model = in_integers(backbone)
    pixels = model.processor(images=[tiny.noise(seed=seed) for seed in range(5)])["pixel_values"]
    alone, together = model.backbone.trace(pixels[3:4]), model.backbone.trace(pixels)
    torch.testing.assert_close(alone.embedding[0], together.embedding[3], atol=1e-6, rtol=0)
    torch.testing.assert_close(alone.messages[0], together.messages[3], atol=1e-6, rtol=0)


def test_an_mlp_takes_a_batch_in_slices_with_the_same_values_and_gradients(backbone, monkeypatch):
    def passed(encoder, tokens):
        monkeypatch.setattr(precision, "_MLP_TOKENS", tokens)
        mlp, sizes = encoder.model.vision_model.encoder.layers[0].mlp, []
        with mlp.fc1.register_forward_hook(lambda _layer, _given, inner: sizes.append(len(inner))):
            values = mlp(hidden)
        return sizes, torch.cat([values, *torch.autograd.grad(values, hidden, hidden)])

    rounded = copy.deepcopy(in_integers(backbone).backbone)
    hidden = torch.randn(5, 8, rounded.width, generator=torch.Generator().manual_seed(0), requires_grad=True)
    sizes, results = zip(*(passed(rounded, tokens) for tokens in (40, 16, 1)), strict=True)
    assert sizes == ([5], [2, 2, 1], [1] * 5)
    assert all(torch.equal(results[0], other) for other in results[1:])
    assert passed(rounded.in_precision(torch.float32), 1)[0] == [5]


def test_the_quicker_activation_is_the_same_function():
    inputs, exact = torch.linspace(-50, 50, 10_001), nn.Sequential(GELUTanh())
    assert 0 < (in_precision(exact, torch.int8)(inputs) - exact(inputs)).abs().max() < 5e-4


def test_the_patch_encoder_follows_the_backbones_precision(siglip):
    plain, rgb = load_chili(siglip), torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    ours, exact = (model.localizer.encode_patches(rgb, 4) for model in (in_integers(siglip), plain))
    assert 0 < error(ours, exact) < 0.02
    assert precision_of(plain.localizer.patch_encoder.model) == torch.float32


@pytest.mark.parametrize("damage", [torch.neg, lambda sums: sums * torch.nan])
def test_a_patch_encoder_that_rounding_spoils_stays_in_float32(tiny_patch_encoder, monkeypatch, damage):
    guide, rgb, cpu = load_patch_encoder(tiny_patch_encoder), torch.rand(1, 3, 8, 8), torch.device("cpu")
    product, _ = precision._product, precision.largest_weight()
    monkeypatch.setattr(precision, "_product", lambda *given: damage(product(*given)) * 30)
    with pytest.warns(UserWarning, match="int8 changes .* so it runs in float32"):
        assert torch.equal(guide.features(rgb, cpu, torch.int8), guide.features(rgb, cpu, torch.float32))


def test_its_features_are_cached_apart_from_float32s_and_from_those_of_other_bits(siglip, monkeypatch):
    keys = {Encoder(load_chili(siglip).backbone).identity}
    for largest in (64, 127):
        monkeypatch.setattr(identity, "largest_weight", lambda largest=largest: largest)
        keys.add(Encoder(in_integers(siglip).backbone).identity)
    assert len(keys) == 3


@pytest.mark.parametrize("self_contained", [False, True])
def test_it_is_saved_and_converted_back_without_loss(siglip, tmp_path, self_contained):
    model, plain, ids = in_integers(siglip), load_chili(siglip), torch.tensor([[5, 6, 7, 3]])
    exact = plain.backbone.embed_tokens(ids)
    assert not torch.equal(rounded := model.backbone.embed_tokens(ids), exact)
    assert torch.equal(copy.deepcopy(model).backbone.embed_tokens(ids), rounded)
    model.save_pretrained(tmp_path, self_contained)
    for again in (load_chili(tmp_path), load_chili(model, dtype="float32")):
        assert torch.equal(again.backbone.embed_tokens(ids), exact)


def test_full_tuning_gets_float32_weights_of_its_own(siglip):
    original = in_integers(siglip).backbone
    tuned = trainable_copy(original)
    assert precision_of(tuned.model) == torch.float32
    assert not {weight.data_ptr() for weight in tuned.parameters()} & {w.data_ptr() for w in original.parameters()}


@pytest.mark.pretrained
@torch.no_grad()
def test_siglips_patches_stay_faithful():
    from skimage.data import chelsea

    plain = load_chili(dtype="float32")
    pixels = plain.processor(images=[chelsea()])["pixel_values"]
    ours, exact = (
        each.embed_patches(each.activations(pixels, each.depth))
        for each in (plain.backbone.in_precision(torch.int8), plain.backbone)
    )
    assert cosine_similarity(ours, exact, dim=-1).mean() > 0.985
