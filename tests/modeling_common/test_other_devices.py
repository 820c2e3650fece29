"""What a GPU would do differently, checked without one."""

import pytest
import torch
from torch.nn.functional import interpolate
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import modeling_utils

import conceptlens
from conceptlens.models.classifiers import load_classifier
from modeling_chili import ChiliModel
from modeling_localizer import sharpening
from tests.auditing.test_classifiers import resnet
from tests.celf.conftest import save_shapes, shorten_presets


@pytest.mark.skipif(not hasattr(modeling_utils, "kernelize"), reason="this transformers fetches no kernels")
def test_no_model_asks_for_kernel_code_when_it_loads_or_trains(siglip, tmp_path, monkeypatch):
    asked, kernelize = [], modeling_utils.kernelize
    monkeypatch.setattr(
        modeling_utils, "kernelize", lambda model, **k: asked.append(type(model)) or kernelize(model, **k)
    )
    shorten_presets(monkeypatch)
    shapes = save_shapes(tmp_path / "shapes", 24)
    conceptlens.fit(shapes, tmp_path / "fit", backbone=siglip)
    conceptlens.load_chili(siglip).save_pretrained(tmp_path / "chili", self_contained=True)
    ChiliModel.from_pretrained(tmp_path / "chili").train()
    load_classifier(resnet(tmp_path / "resnet"))
    assert [kind for kind in asked if "bert" not in kind.__name__.lower()] == []  # sentence encoders never train


class LikeMps(TorchDispatchMode):
    """In torch 2.6 it has no antialiased resize. The meta device stands for it."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if "_aa" in str(operator) and args[0].device.type != "cpu":
            raise NotImplementedError(operator)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize(("side", "grid"), [(25, 14), (32, 16), (14, 25), (4, 4)])
def test_maps_are_resized_as_with_antialiasing_on_a_device_that_lacks_it(side, grid):
    maps = torch.randn(2, 3, side**2, generator=torch.Generator().manual_seed(0))
    expected = interpolate(maps.view(2, 3, side, side), grid, mode="bilinear", antialias=True).flatten(2)
    torch.testing.assert_close(sharpening.resized(maps, grid), expected)
    with LikeMps():
        assert sharpening.resized(maps.to("meta"), grid).shape == expected.shape
