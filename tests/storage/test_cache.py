import pickle
import shutil
import threading
from dataclasses import replace

import diskcache
import pytest
import torch

import conceptlens
from conceptlens.celf.labelling.labellers import ChatLabeller
from conceptlens.cli import main
from conceptlens.data import Sample
from conceptlens.encoding.encoder import Encoder, compact
from conceptlens.storage import keys
from conceptlens.storage.cache import cache_folder
from conceptlens.storage.tensors import TensorCache
from modeling_common.backbone_loading import load_backbone, save_backbone
from tests import tiny
from tests.faults.harness import Child, contents, run


@pytest.fixture
def sample(tmp_path):
    tiny.noise().save(tmp_path / "photo.png")
    return Sample("photo", tmp_path / "photo.png")


def encoder_of(backbone):
    return Encoder(load_backbone(backbone))


def test_cached_activations_finish_into_the_backbones_embedding(backbone, sample, monkeypatch):
    encoder = encoder_of(backbone)
    first = encoder.activations([sample])
    expected = encoder.backbone.trace(encoder.pixels([sample])).embedding
    monkeypatch.setattr(encoder.backbone, "activations", None)
    assert torch.equal(encoder.activations([sample]), first)
    assert first.dtype == torch.float16
    torch.testing.assert_close(encoder.embeddings([sample]), expected, atol=2e-3, rtol=0)


def test_no_change_is_answered_from_a_stale_entry(siglip, sample, tmp_path):
    encoder, rounded, other_activation = encoder_of(siglip), load_backbone(siglip), tmp_path / "relu"
    config = shutil.copytree(siglip, other_activation) / "config.json"
    config.write_text(config.read_text().replace("gelu_pytorch_tanh", "relu"))
    first = encoder.activations([sample])
    others = [
        encoder_of(tiny.save_backbone(tmp_path / "other", "siglip", seed=1)),
        encoder_of(other_activation),
        Encoder(encoder.backbone, replace(encoder.preparation, resize="crop")),
        Encoder(load_backbone(siglip, torch.bfloat16)),
        Encoder(rounded.bfloat16().float()),
    ]
    assert not any(torch.equal(other.activations([sample]), first) for other in others)
    tiny.noise(seed=5).save(sample.source)
    assert not torch.equal(encoder.activations([sample]), first)


def test_an_identity_is_the_same_for_a_copy_and_after_use(backbone, tmp_path):
    encoder = encoder_of(backbone)
    encoder.texts(["a red bird"])
    save_backbone(encoder.backbone, tmp_path / "copy")
    assert Encoder(encoder.backbone).identity == encoder_of(tmp_path / "copy").identity == encoder.identity


@pytest.mark.parametrize("name", ["backbone.py", "words.txt"])
def test_a_change_of_our_source_changes_the_identity(siglip, tmp_path, monkeypatch, name):
    (source := tmp_path / "modeling_common" / name).parent.mkdir()
    monkeypatch.setattr(keys, "_ROOT", tmp_path)
    found = []
    for text in ("one", "two"):
        source.write_text(text)
        keys.code_version.cache_clear()
        found.append(encoder_of(siglip).identity)
    keys.code_version.cache_clear()
    assert found[0] != found[1]


def test_values_beyond_fp16_are_stored_as_they_are():
    assert compact(torch.tensor([1.0, 1e6])).tolist() == [1.0, 1e6]


def test_a_row_is_rounded_alike_beside_one_beyond_fp16():
    rows = torch.tensor([[0.1, 0.2], [0.1, 1e6]])
    assert torch.equal(compact(rows), torch.cat([compact(rows[:1]).float(), rows[1:]]))


def test_entries_that_wait_to_be_written_are_read_and_end_up_on_disk(monkeypatch):
    store, free, write = TensorCache(), threading.Event(), TensorCache._write
    monkeypatch.setattr(store, "_write", lambda entries: free.wait(30) and write(store, entries))
    with store.writing_behind():
        store.put("a", torch.ones(20_000))
        assert "a" in store and "a" not in TensorCache()
        assert store.tensors(["a"], lambda _: pytest.fail("computed again")).sum() == 20_000
        free.set()
        for number in range(40):
            store.put(str(number), torch.tensor(number))
    assert [int(TensorCache().get(str(number))) for number in range(40)] == list(range(40))
    assert not store._unwritten


def test_the_cap_evicts_the_least_recently_used(monkeypatch):
    monkeypatch.setenv("CONCEPTLENS_CACHE_GB", "0.002")
    store = TensorCache()
    for number in range(100):
        store.put(str(number), torch.zeros(10_000))
        assert store.get("0") is not None
    assert 1e6 < conceptlens.cache_info().sizes["features"] <= 2e6
    assert ("1" in store, "99" in store) == (False, True)


@pytest.mark.parametrize("damage", [b"", bytes(4), bytes(41_000)], ids=len)
@pytest.mark.parametrize("part", ["*.val", "cache.db"])
def test_a_damaged_entry_or_index_counts_as_missing(damage, part):
    TensorCache().put("a", torch.zeros(10_000))
    next((store := TensorCache()).folder.rglob(part)).write_bytes(damage)
    assert torch.equal(store.tensors(["a"], lambda _: [torch.ones(2)]), torch.ones(1, 2))
    assert torch.equal(store.get("a"), torch.ones(2))


def test_a_pickle_in_the_cache_is_never_loaded(monkeypatch):
    store = TensorCache()
    with diskcache.Cache(store.folder) as theirs:
        theirs.set("a", {"not": "bytes"})
    monkeypatch.setattr(pickle, "load", lambda *_: pytest.fail("unpickled"))
    assert store.get("a") is None


def test_two_runs_share_one_cache_and_its_cap(monkeypatch):
    def work(step):
        store = TensorCache()
        numbers = [number * step % 150 for number in range(300)]
        found = [store.tensors([str(n)], lambda _, n=n: [torch.full((5000,), n)]) for n in numbers]
        return [tensor.unique().item() for tensor in found] == numbers

    monkeypatch.setenv("CONCEPTLENS_CACHE_GB", "0.002")
    runs = [Child(lambda step=step: work(step)) for step in (1, 7)]
    assert [each.wait().value for each in runs] == [True, True]
    assert 1e6 < conceptlens.cache_info().sizes["features"] <= 2e6


def test_a_full_disk_costs_only_the_entry():
    store = TensorCache()
    assert run(lambda: store.tensors(["a"], lambda _: [torch.ones(999)]).sum().item(), file_limit=100).value == 999
    assert "a" not in store


def test_the_command_shows_the_cache_and_clears_only_our_entries(capsys):
    store, folder = TensorCache(), cache_folder()
    for name in ("notes.txt", "tensors/ab/mine.entry", "answers.sqlite.bak", "openclip/mine/config.json"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    users = {name for name, content in contents(folder).items() if content}
    store.put("a", torch.zeros(500_000))
    (folder / "openclip" / ("0" * 16)).mkdir()
    (folder / "openclip" / ("0" * 16) / "config.json").write_text("{}")
    ChatLabeller(type("Chat", (), {"name": "chat", "__call__": lambda self, messages: "None"})())(["A bird."])
    assert (folder / "answers.sqlite").exists()

    assert main(["cache"]) == 0
    shown = capsys.readouterr().out
    assert str(folder) in shown
    assert "2.0 MB of at most 20.0 GB" in shown
    assert main(["cache", "--clear"]) == 0
    assert {name for name, content in contents(folder).items() if content} == users


@pytest.mark.parametrize("cap", ["lots", "-1", "inf"])
def test_a_senseless_cap_is_refused(cap, monkeypatch, capsys):
    monkeypatch.setenv("CONCEPTLENS_CACHE_GB", cap)
    assert main(["cache"]) == 1
    assert "CONCEPTLENS_CACHE_GB must be a number" in capsys.readouterr().err
