"""What other machines refuse, on stand-ins for them."""

import io
import sys
from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers import TrainingArguments

import conceptlens
from conceptlens.celf.training import extractor, loop
from conceptlens.celf.training.tuning import contrastive_loss
from conceptlens.cli import main
from conceptlens.cli.options import COMMANDS
from modeling_common.backbone_loading import load_backbone


class Strict(TorchFunctionMode):
    """The meta device has no float64, like MPS, and autocast refuses what CUDA's does."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.binary_cross_entropy:
            self.losses = True
            assert not torch.is_autocast_enabled("cpu")
        result = function(*args, **(kwargs or {}))
        assert not (torch.is_tensor(result) and result.is_meta and result.dtype == torch.float64)
        return result


def test_the_contrastive_loss_needs_no_float64():
    rows = torch.empty(3, 4, device="meta")
    with Strict():
        assert contrastive_loss(rows, rows, rows[0, 0], [0, 1, 1]).dtype == torch.float32


def test_the_extractor_trains_under_autocast(backbone, shapes, monkeypatch):
    pairs = [(sample, caption.text) for sample, caption in conceptlens.read_data(shapes).captions()][:16]
    captions = extractor.labelled_captions(pairs, conceptlens.default_labeller()([text for _, text in pairs]), [])
    mode, forward, recipe = Strict(), loop.Objective.forward, extractor.PRESETS["trial"]

    def mixed(*parts, **named):
        with mode, torch.autocast("cpu"):
            return forward(*parts, **named)

    monkeypatch.setattr(loop.Objective, "forward", mixed)
    recipe = replace(recipe, schedule=replace(recipe.schedule, max_steps=2, stops_if_futile=False))
    extractor.train_extractor(load_backbone(backbone), captions[:8], captions[8:], [], recipe)
    assert mode.losses


def test_training_stays_on_the_gpu_that_was_named(monkeypatch, tmp_path):
    arguments, current = loop._Arguments(str(tmp_path), use_cpu=True), []
    monkeypatch.setattr(TrainingArguments, "device", property(lambda _: torch.device("cuda:0")))
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    arguments.place = "cuda:1"
    assert [arguments.device] == current == [torch.device("cuda:1")]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_windows_code_page_takes_the_help_and_any_text(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(console := io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    print("猫", flush=True)
    assert console.getvalue().count(b"\\u") == 1
