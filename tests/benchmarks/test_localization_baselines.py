import pytest
import torch

from benchmarks.localization_baselines import Pass, baselines_for, chefer, partial_lrp, relevances, rollout
from benchmarks.propagation import Relevance
from conceptlens import load_chili
from tests import tiny


@pytest.fixture
def seen(backbone):
    model = load_chili(backbone)
    pixels = model.config.preparation.pixels(tiny.noise())
    text = model.encode_concepts("red bird").embeddings
    return model, pixels, Pass(model.backbone, pixels), torch.cat([text, -text])  # one of them has positive evidence


def test_the_written_out_pass_is_the_backbones_own(seen):
    model, pixels, shared, _ = seen
    torch.testing.assert_close(shared.embedding, model.backbone.trace(pixels[None]).embedding[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "name", ["lrp", "partial_lrp", "raw_attention", "rollout", "grad_cam", "chefer", "chefer_last_layer", "legrad"]
)
def test_sharing_a_pass_changes_no_map(seen, name):
    if name == "grad_cam":
        pytest.importorskip("pytorch_grad_cam", reason="pytorch-grad-cam needs torchvision")
    model, pixels, shared, texts = seen
    baseline = baselines_for(model)[name]
    chefer(shared, texts)
    with torch.no_grad():
        maps = baseline(shared, texts)
    assert maps.shape == (2, 4, 4)
    assert maps.max() > 0
    torch.testing.assert_close(maps[1], baseline(Pass(model.backbone, pixels), texts[1:])[0])
    assert torch.equal(maps[0], maps[1]) == (name in ("raw_attention", "rollout"))


def test_rollout_is_the_product_of_all_layers(seen):
    _, _, shared, texts = seen
    layers = [attention.detach().mean(0) for attention in shared.attentions]
    mixed = [(layer + torch.eye(len(layer))) / 2 if len(layer) > 1 else layer for layer in layers]
    torch.testing.assert_close(rollout(shared, texts)[0].flatten(), torch.linalg.multi_dot(mixed[::-1])[0, -16:])


def test_lrp_conserves_the_relevance_in_every_layer(seen):
    model, pixels, shared, texts = seen
    exact = Pass(model.backbone.in_precision(torch.float64), pixels)
    torch.testing.assert_close(Pass(model.backbone, pixels, Relevance()).embedding, shared.embedding)
    for layer in range(len(shared.states)):
        found = relevances(exact, texts.double(), lambda ruled, layer=layer: ruled.states[layer])
        assert found.sum((1, 2, 3)).tolist() == pytest.approx([1, 1], abs=1e-4)


def test_a_linear_layers_relevance_goes_to_its_positive_contributions():
    inputs = torch.tensor([1.0, -1.0, 2.0], requires_grad=True)
    [output] = Relevance().linear(inputs, torch.tensor([[1.0, -3.0, -1.0]]), torch.tensor([5.0]))
    assert output == 7
    assert torch.autograd.grad(output, inputs)[0].tolist() == [0.25, 0.75, 0]


def test_partial_lrp_reads_half_of_what_passes_the_pooling_head(siglip):
    model = load_chili(siglip)
    exact = Pass(model.backbone.in_precision(torch.float64), model.config.preparation.pixels(tiny.noise()))
    texts = model.encode_concepts("red bird").embeddings.double()
    found = relevances(exact, texts, lambda ruled: ruled.attentions[-1])[0, :, 0]
    assert float(found.sum()) == pytest.approx(0.5, abs=1e-4)
    torch.testing.assert_close(partial_lrp(exact, texts).flatten(), found.relu().mean(0))
