import json
import logging
import os
import shutil
import signal
import sys
import time
from dataclasses import replace
from itertools import count

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import conceptlens
from conceptlens.celf.training import examples, retriever
from conceptlens.cli import main
from conceptlens.data import Data, Sample
from conceptlens.data.splits import assign_splits
from modeling_celf import CelfExtractor, CelfRetriever, dense_head
from modeling_common.backbone import Backbone
from modeling_common.backbone_loading import load_backbone
from tests.celf.conftest import save_shapes
from tests.faults.harness import KILLED, run, together


def trained(shapes, out, siglip, papers, dropout=dense_head._DROPOUT):
    def job():
        dense_head._DROPOUT = dropout
        # Every check counts as a gain, so that the models compared are trained ones.
        examples.SureGain.__call__ = lambda self, logits: time.time()
        conceptlens.fit(shapes, out, backbone=siglip, device="cpu", paper_retriever=papers)

    return job


def assert_same_models(first, second, tolerance, retriever_drift=None):
    for model in ("classifier", "extractor", "retriever"):
        ours, theirs = (load_file(folder / model / "model.safetensors") for folder in (first, second))
        assert model == "classifier" or ours["head.share" if "head.share" in ours else "updates.up"].any()
        if model == "retriever" and retriever_drift:
            # By whole tensors: Adam turns rounding into full steps for a weight whose gradient is near zero.
            assert ours.keys() == theirs.keys()
            for name, weights in theirs.items():
                assert (ours[name].shape, ours[name].dtype) == (weights.shape, weights.dtype), name
                assert torch.dist(ours[name].double(), weights.double()) <= retriever_drift * weights.double().norm(), (
                    name
                )
        else:
            torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)
    assert ours["head.weight"].any()


@pytest.fixture(scope="module", params=[False, True], ids=["default", "paper's form"])
def papers(request):
    return request.param


@pytest.fixture(scope="module")
def unbroken(shapes, siglip, papers, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    empty_cache = {"CONCEPTLENS_CACHE": str(tmp_path_factory.mktemp("cache"))}
    assert run(trained(shapes, out, siglip, papers), environment=empty_cache).status == 0
    return out


def killed_at(text, nth, job):
    """The job, killed as it opens the nth file whose path holds `text`."""
    seen = count(1)

    def hook(event, arguments):
        if event == "open" and text in str(arguments[0]) and arguments[2] & os.O_CREAT and next(seen) == nth:
            os.kill(os.getpid(), signal.SIGKILL)

    return lambda: sys.addaudithook(hook) or job()


def test_a_killed_run_resumes_and_ends_with_the_same_models(unbroken, shapes, siglip, papers, tmp_path):
    job = trained(shapes, tmp_path, siglip, papers)
    assert run(killed_at("trainer_state.json", 3, job)).status == KILLED
    assert not (tmp_path / "extractor").exists()
    assert run(killed_at("concepts.jsonl", 1, job)).status == KILLED
    assert (tmp_path / "extractor").exists()
    assert run(killed_at("trainer_state.json", 2, job)).status == KILLED
    assert list(tmp_path.glob(f".checkpoints/retriever/*/{'alignment' if papers else 'head'}/*/trainer_state.json"))
    assert run(job).status == 0
    assert_same_models(tmp_path, unbroken, 1e-6)
    assert [path.name for path in tmp_path.glob(".*")] == [".conceptlens-files.json"]


def test_two_processes_match_one(shapes, siglip, papers, tmp_path):
    # Each process would draw its own dropout.
    one, two = (trained(shapes, tmp_path / name, siglip, papers, dropout=0) for name in ("one", "two"))
    assert run(one, environment={"CONCEPTLENS_CACHE": str(tmp_path / "cache")}).status == 0
    assert [outcome.status for outcome in together(two, 2)] == [0, 0]
    assert_same_models(tmp_path / "two", tmp_path / "one", 2e-2, retriever_drift=0.1)


@pytest.mark.parametrize("backbone", ["siglip"], indirect=True)
def test_a_second_run_keeps_stages_and_uses_edits(fitted, shapes, backbone, tmp_path, caplog):
    out = shutil.copytree(fitted.folder, tmp_path / "out")
    with caplog.at_level(logging.INFO, "conceptlens"):
        conceptlens.fit(shapes, out, backbone=backbone, device="cpu")
    assert caplog.text.count("unchanged, so kept") == 5

    edited = {"entries": [{"name": "<b>warm</b>", "members": ["red crown"]}, "blue crown"]}
    (out / "vocabulary.json").write_text(json.dumps(edited))
    result = conceptlens.fit(shapes, out, backbone=backbone, device="cpu")
    assert result.retriever.config.concepts == ["<b>warm</b>", "blue crown"]
    assert "<b>warm" not in (out / "report.html").read_text()

    conceptlens.fit(shapes, out, backbone=backbone, device="cpu", stage="vocabulary", blocklist="blue")
    statistics = json.loads((out / "extractor" / "language.json").read_text())["statistics"]
    assert "blue" not in json.loads((out / "extractor" / "language.json").read_text())["word_use"]
    assert "red" in str(statistics)
    assert "blue" not in str(statistics)
    [kept] = out.glob("vocabulary.edited-*.json")
    assert json.loads(kept.read_text()) == edited


def test_each_photo_passes_the_frozen_layers_once(shapes, siglip, tmp_path, encoded):
    conceptlens.load_chili(siglip)  # its first use calibrates it
    encoded.clear()
    options = ["--backbone", str(siglip), "--group-column", "nest", "--concepts", "crown,red crown"]
    assert main(["fit", str(shapes), "--out", str(tmp_path), "--stage", "retriever", *options]) == 0
    assert sum(encoded) == 96
    splits = pd.read_csv(tmp_path / "splits.csv")
    assert (splits.groupby("group").split.nunique() == 1).all()
    assert (
        conceptlens.Vocabulary.load(tmp_path / "vocabulary.json").entries[0].images == (splits.split == "train").sum()
    )


def test_the_papers_preset_tunes_everything_with_registers(siglip, tmp_path, monkeypatch):
    monkeypatch.setattr(examples.SureGain, "__call__", lambda self, logits: 1.0)
    finding = retriever.PRESETS["paper"]
    shorter = {stage: replace(getattr(finding.paper, stage), epochs=2) for stage in ("alignment", "head")}
    monkeypatch.setitem(retriever.PRESETS, "paper", finding.in_papers_form(**shorter))
    registers, finish = set(), Backbone.finish

    def watched(self, hidden, layer, added=None):
        registers.update([] if added is None else [added.shape[1]])
        return finish(self, hidden, layer, added)

    monkeypatch.setattr(Backbone, "finish", watched)
    result = conceptlens.fit(save_shapes(tmp_path / "data", 30), tmp_path / "out", backbone=siglip, preset="paper")
    assert registers == {4}
    before = load_backbone(siglip).model
    for model in (result.extractor, result.retriever):
        assert not model.config.lora_targets
        for tower in ("text_model", "vision_model"):
            path = f"{tower}.encoder.layers.0.self_attn.q_proj.weight"
            assert not torch.equal(model.backbone.model.get_parameter(path), before.get_parameter(path))


def test_full_fine_tuning_with_registers_bundles_its_own_backbone(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(examples.SureGain, "__call__", lambda self, logits: 1.0)
    data = save_shapes(tmp_path / "data", 30)
    result = conceptlens.fit(data, tmp_path / "out", backbone=backbone, full=True, registers=2)
    for kind, name in ((CelfExtractor, "extractor"), (CelfRetriever, "retriever")):
        model = kind.from_pretrained(tmp_path / "out" / name)
        assert model.backbone.identity.fingerprint == model.config.bundled_fingerprint
        assert model.config.bundled_fingerprint != model.config.backbone_fingerprint
    assert result.metrics["retriever"]["test"]["concepts"]


def test_known_concepts_and_captions_alone(shapes, siglip, tmp_path):
    known = conceptlens.fit(shapes, tmp_path / "known", backbone=siglip, known_concepts=True)
    assert known.extractor is None
    assert known.metrics["retriever"]["test"]["auc"] > 0.9
    captions = pd.read_csv(shapes / "metadata.csv")[["caption"]]
    text_only = conceptlens.fit(captions, tmp_path / "text", backbone=siglip)
    assert text_only.retriever is None
    assert "red crown" in text_only.vocabulary.names


def test_data_that_cannot_be_fitted_is_explained(shapes, siglip, tmp_path):
    with pytest.raises(ValueError, match="needs captions"):
        conceptlens.fit([shapes / "0.png"], tmp_path / "out", backbone=siglip)
    with pytest.raises(ValueError, match="too few"):
        conceptlens.fit(save_shapes(tmp_path / "two", 2), tmp_path / "out", backbone=siglip)
    assert not (tmp_path / "out").exists()


def test_splits_are_stratified_and_keep_duplicates_together():
    samples = [
        Sample(str(index), bytes([index // 2]), labels=["rare" if index < 20 else "common"]) for index in range(200)
    ]
    data = assign_splits(Data("d", samples), seed=0)
    table = pd.DataFrame({"label": s.labels[0], "split": s.split, "twin": int(s.name) // 2} for s in data)
    assert (table.groupby("twin").split.nunique() == 1).all()
    shares = pd.crosstab(table.label, table.split, normalize="index")
    assert shares[["validation", "test"]].stack().between(0.1, 0.2).all()


def test_given_splits_stay_and_leaks_are_named(caplog):
    samples = [
        Sample(str(index), bytes([index % 24]), split="train" if index < 20 else "validation") for index in range(25)
    ]
    data = assign_splits(Data("d", samples), seed=0)
    assert [sample.split for sample in data[20:]] == ["test"] * 5
    assert {sample.split for sample in data[:20]} == {"train", "validation"}
    assert "0 and 24" in caplog.text
