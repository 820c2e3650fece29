"""Scratch folders, and `dataset` when killed or out of room."""

import os
import shutil

import pyarrow.parquet as pq
import pytest
import torch
import yaml
from safetensors.torch import save_file

from conceptlens.workflows.building import build_dataset
from dataset_scripts.cmnist import builder
from modeling_common.staging import staged, sweep
from tests.faults.harness import KILLED, Child, contents, run, step, wait_for


def write_model(out, text):
    with staged(out, "model", last="config") as folder:
        (folder / "model").mkdir()
        for name in ("model/weights", "config", text):
            (folder / name).write_text(text)


def test_a_dead_runs_scratch_is_swept_and_a_live_ones_is_not(tmp_path):
    out, started = tmp_path / "out", tmp_path / "started"

    def slow():
        with staged(out, "slow"):
            started.touch()
            wait_for(lambda: False)

    live = Child(slow)
    wait_for(started.exists)
    [scratch] = out.iterdir()
    users, unborn = out / ".partial-my_notes", out / ".partial-00000000"
    unborn.mkdir()
    users.mkdir()
    (users / "notes.txt").touch()
    for folder in (scratch, users, unborn):
        os.utime(folder, (0, 0))
    write_model(out, "one")
    assert set(out.glob(".partial-*")) == {scratch, users}
    live.kill()
    assert live.wait().status == KILLED
    write_model(out, "two")
    assert set(out.glob(".partial-*")) == {users}


def test_wherever_a_run_dies_the_next_finds_one_whole_result_and_the_users_edit(tmp_path):
    def edited(out):
        write_model(out, "one")
        (out / "model" / "weights").write_text("mine")
        return out

    old, new = contents(edited(tmp_path / "old")), edited(tmp_path / "new")
    steps = run(lambda: write_model(new, "two"), new).steps
    assert sorted(filter(None, contents(new, False).values()))[:4] == [b"mine", b"two", b"two", b"two"]
    found = []
    for at in range(len(steps)):
        out = edited(tmp_path / str(at))
        assert run(lambda out=out: write_model(out, "two"), out, kill_at=at).status == KILLED
        sweep(out)
        found.append([old, contents(new)].index(contents(out, leftovers=False)))
    assert found == sorted(found) and set(found) == {0, 1}


def test_a_full_disk_under_safetensors_is_an_os_error(tmp_path):
    def save():
        with staged(tmp_path / "out", "model") as folder:
            save_file({"weight": torch.zeros(1000)}, folder / "model.safetensors")

    assert "There is no room" in run(save, file_limit=1000).value
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def build():
    digits = builder.load_digits(None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builder, "load_digits", lambda source: digits)
        yield lambda out, seed: lambda: build_dataset("c-mnist", out, "simple", 3, seed, config={"align": False})


def rows_by_the_card(out):
    [config] = yaml.safe_load((out / "README.md").read_text(encoding="utf-8").split("---")[1])["configs"]
    return [[pq.read_table(shard).to_pylist() for shard in out.glob(files["path"])] for files in config["data_files"]]


def test_a_data_set_opens_whenever_its_rebuild_dies_and_the_rerun_matches(build, tmp_path):
    out, earlier = tmp_path / "out", tmp_path / "earlier"
    build(earlier, 0)()
    steps = run(build(shutil.copytree(earlier, out), 1), out).steps
    files, whole = contents(out), [rows_by_the_card(earlier), rows_by_the_card(out)]
    assert whole[0] != whole[1]
    points = [(".parquet", 0), (".build.json", 0), (".build.json", -1), ("README.md", -1), (".parquet", -1)]
    faults = [{"kill_at": step(steps, *point)} for point in points]
    for fault in [*faults, {"full_from": step(steps, ".parquet")}, {"file_limit": 3000}]:
        shutil.rmtree(out)
        outcome = run(build(shutil.copytree(earlier, out), 1), out, **fault)
        if "kill_at" in fault:
            assert outcome.status == KILLED
            assert rows_by_the_card(out) in whole, fault
        else:
            assert "There is no room" in outcome.value
            assert contents(out) == contents(earlier)
        assert run(build(out, 1)).status == 0
        assert contents(out) == files, fault
