"""The trial of `--dtype fast`, with made-up times."""

import itertools
import logging

import pandas as pd
import pytest
import torch

from conceptlens import explain, fit, load_chili, predict, search
from conceptlens.celf.training.tuning import trainable_copy
from conceptlens.cli import main
from conceptlens.models import fast, openvino
from conceptlens.storage.tensors import TensorCache
from modeling_chili import ChiliModel
from tests import tiny

pytestmark = [
    pytest.mark.skipif(not openvino.is_installed(), reason="needs OpenVINO"),
    pytest.mark.skipif(torch.accelerator.is_available(), reason="these are a CPU's precisions"),
]


@pytest.fixture
def seconds(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "conceptlens")
    times = {torch.float32: 3.0, torch.int8: 1.0, torch.bfloat16: 2.0}
    monkeypatch.setattr(fast, "_LEAST_WIDTH", 0)
    monkeypatch.setattr(fast, "_candidates", lambda device: [torch.int8, torch.bfloat16])
    monkeypatch.setattr(fast, "photo_seconds", lambda backbone: times[backbone.precision])
    return times


def chosen(model):
    return load_chili(model, dtype="fast", device="cpu").backbone.precision


def test_the_first_that_gains_is_chosen_and_remembered(backbone, seconds, caplog):
    assert chosen(backbone) == torch.int8
    assert "int8: 3.0 times as fast" in caplog.text
    seconds.clear()
    assert chosen(backbone) == torch.int8


@pytest.mark.parametrize("busy_call", range(6))
def test_a_busy_moment_does_not_make_the_choice(siglip, seconds, monkeypatch, caplog, busy_call):
    calls, timed = itertools.count(), fast.photo_seconds
    monkeypatch.setattr(fast, "photo_seconds", lambda backbone: timed(backbone) + 5 * (next(calls) == busy_call))
    assert chosen(siglip) == torch.int8
    assert "int8: 3.0 times as fast" in caplog.text


def test_a_slower_precision_is_not_used(siglip, seconds, caplog):
    seconds.update({torch.int8: 200.0, torch.bfloat16: 2.9})
    assert chosen(siglip) == torch.float32
    assert "runs in float32" in caplog.text


@pytest.mark.parametrize("damage", [torch.neg, lambda sums: sums * torch.nan])
def test_a_wrong_kernel_gives_way_to_the_next_precision(siglip, seconds, monkeypatch, caplog, damage):
    monkeypatch.setattr(openvino.OpenVino, "run", lambda _, work, *inputs: tuple(map(damage, work.function(*inputs))))
    assert chosen(siglip) == torch.bfloat16
    assert "int8 changes this backbone's answers too much" in caplog.text


def test_a_missing_kernel_is_passed_over(siglip, seconds, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("could not create a primitive")

    monkeypatch.setattr(openvino.OpenVino, "_request", fail)
    assert chosen(siglip) == torch.bfloat16
    assert "int8 does not run here: could not create a primitive" in caplog.text


def test_a_callers_model_stays_as_it_is(siglip, seconds):
    plain, halved = load_chili(siglip, dtype="float32"), load_chili(siglip, dtype="float16")
    assert (chosen(plain), chosen(halved)) == (torch.int8, torch.float16)
    assert plain.backbone.precision == torch.float32


def test_runs_that_try_at_once_agree():
    def slower_run():
        TensorCache().agreed("choice", lambda: torch.tensor(1))
        return torch.tensor(2)

    assert TensorCache().agreed("choice", slower_run) == 1


@pytest.mark.parametrize(
    "run",
    [
        lambda photos, **options: search(photos, "bird", **options),
        lambda photos, **options: explain(photos, concepts="bird", **options).scores,
    ],
)
def test_commands_are_fast_unless_told_otherwise_or_given_a_loaded_model(run, siglip, seconds, tmp_path):
    for seed in range(3):
        tiny.noise(seed=seed).save(tmp_path / f"{seed}.png")
    default, named, exact = (run(tmp_path, model=siglip, dtype=dtype) for dtype in (None, "fast", "float32"))
    pd.testing.assert_frame_equal(default, named)
    assert not default.equals(exact)
    pd.testing.assert_frame_equal(run(tmp_path, model=load_chili(siglip, dtype="float32")), exact)


def test_a_near_tie_does_not_change_the_choice(siglip, seconds, monkeypatch):
    seconds[torch.bfloat16] = 0.9
    assert chosen(siglip) == torch.int8


def test_half_precision_by_default_rounds_no_weight_that_is_saved_or_tuned(siglip, seconds, tmp_path):
    seconds[torch.int8] = 200.0
    model, exact = load_chili(siglip), load_chili(siglip, dtype="float32").backbone.model.state_dict()
    assert model.dtype == torch.bfloat16
    ChiliModel.from_model(model).save_pretrained(tmp_path, self_contained=True)
    again = [load_chili(source, dtype="float32").backbone for source in (tmp_path, model)]
    for backbone in (*again, trainable_copy(model.backbone)):
        torch.testing.assert_close(backbone.model.state_dict(), exact, rtol=0, atol=0)


def test_a_model_fitted_fast_runs_in_float32(siglip, seconds, tmp_path):
    rows = []
    for number in range(40):
        colour = ("red", "blue")[number % 2]
        photo = tiny.noise(seed=number)
        photo.paste(colour, (5, 5, 75, 55))
        photo.save(tmp_path / f"{number}.png")
        rows.append({"image": f"{number}.png", "caption": f"A {colour} square.", "label": f"kind {number % 2}"})
    pd.DataFrame(rows).to_csv(table := tmp_path / "photos.csv", index=False)
    fitted = fit(table, tmp_path / "model", backbone=siglip, preset="trial", dtype="fast")
    assert all((fitted.folder / stage).is_dir() for stage in ("extractor", "retriever", "classifier"))
    for dtype in ("fast", "float32"):
        answers = predict(table, fitted.folder, dtype=dtype)
        assert list(answers.label) == [row["label"] for row in rows]


@pytest.mark.parametrize(("taken", "warned"), [(9.0, True), (0.5, False)])
def test_a_slow_dtype_of_ones_own_is_named(siglip, tmp_path, monkeypatch, caplog, taken, warned):
    monkeypatch.setattr(fast, "_seconds", lambda job: taken if job().dtype == torch.bfloat16 else 1.0)
    tiny.noise().save(tmp_path / "photo.png")
    options = ["--model", str(siglip), "--dtype", "bfloat16", "--device", "cpu"]
    assert main(["search", str(tmp_path / "photo.png"), "bird", "--out", str(tmp_path / "found.csv"), *options]) == 0
    assert ("bfloat16 takes 9.0 times as long as float32" in caplog.text) == warned
