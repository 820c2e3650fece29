"""What a command does with the files that it finds in its folder. The property is in properties/test_ownership.py."""

import json

import pandas as pd
import pytest
import torch

import conceptlens
from conceptlens.cli import main
from conceptlens.report.exports import CocoExport
from modeling_chili import ChiliModel
from modeling_common.ownership import LEDGER, file_digest
from tests.faults.harness import contents
from tests.workflows.conftest import CONCEPTS

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")


def clicks(table, concept):
    return pd.DataFrame({"image": table.image[:3], "concept": concept, "x": 20, "y": 30})


def explain(data, out, siglip, **options):
    return conceptlens.explain(data, out, concepts="beak", model=siglip, method="raw", **options)


@pytest.mark.parametrize("name", ["errors.py", "localizer.py", "model.safetensors", "backbone/a.bin", "guide/a.bin"])
@pytest.mark.parametrize("command", ["teach", "calibrate"])
def test_a_model_is_refused_a_folder_with_the_users_files_before_any_loads(command, name, coco, tmp_path, capsys):
    (path := tmp_path / "out" / name).parent.mkdir(parents=True)
    path.write_text("mine")
    assert main([command, str(coco), "--out", str(tmp_path / "out"), "--backbone", "nowhere", "--self-contained"]) == 1
    assert f"has its own {name.split('/')[0]}" in capsys.readouterr().err
    assert path.read_text() == "mine"


def test_fit_is_refused_a_folder_with_the_users_own_classifier(table, tmp_path):
    (tmp_path / "classifier").mkdir()
    (tmp_path / "classifier" / "config.json").write_text('{"model_type": "resnet"}')
    with pytest.raises(conceptlens.InputError, match="another model's config"):
        conceptlens.fit(table, tmp_path, backbone="nowhere")


def test_teaching_into_a_taught_folder_adds_to_it_or_is_refused(table, siglip, coco, tmp_path):
    out = tmp_path / "parts"
    conceptlens.teach(clicks(table, "beak"), out, model=siglip)
    before = contents(out)
    with pytest.raises(conceptlens.InputError, match=r"\['beak'\], which would be lost"):
        conceptlens.teach(clicks(table, "tail"), out, model=siglip)
    with pytest.raises(conceptlens.InputError, match="would be lost"):
        conceptlens.calibrate(coco, out, backbone=siglip)
    assert contents(out) == before
    conceptlens.teach(clicks(table, "Beak"), out, model=siglip)
    conceptlens.teach(clicks(table, "tail"), out)
    assert ChiliModel.from_pretrained(out).config.taught == ["Beak", "tail"]


def test_a_model_keeps_the_backbone_inside_its_folder_that_it_stands_on(siglip, coco, tmp_path):
    ChiliModel.from_backbone(siglip).save_pretrained(out := tmp_path / "out", self_contained=True)
    conceptlens.calibrate(coco, out, backbone=out)
    assert ChiliModel.from_pretrained(out).config.calibration["images"] == 4


def test_a_folder_holds_one_run(table, siglip, tmp_path):
    explain(table[:2], tmp_path, siglip, export="parquet,coco,png")
    explain(table[2:4], tmp_path, siglip)
    assert set(contents(tmp_path)) == {"report.html", "scores.csv", LEDGER}
    conceptlens.audit(table.assign(prediction="Jay"), tmp_path, concepts="beak", model=siglip)
    assert set(contents(tmp_path)) == {"report.html", "findings.csv", "leanings.csv", "suspects.csv", LEDGER}
    with pytest.raises(conceptlens.InputError, match="holds no conceptlens model"):
        conceptlens.push_to_hub(tmp_path, "someone/photos", dry_run=True)


def test_an_export_that_no_ledger_lists_is_not_pushed_and_makes_way(table, siglip, tmp_path):
    explain(table[:2], tmp_path, siglip, export="parquet,png")
    (tmp_path / LEDGER).unlink()
    with pytest.raises(conceptlens.InputError, match="may be from an earlier run"):
        conceptlens.push_to_hub(tmp_path, "someone/photos", dry_run=True)
    explain(table[2:4], tmp_path, siglip)
    assert {path.name.split(".")[0] for path in tmp_path.glob("*.edited-*")} == {"photos", "png", "report", "scores"}
    assert not (tmp_path / "photos.parquet").exists()


def test_an_export_that_is_the_next_runs_input_stays(table, siglip, tmp_path):
    explain(table[:2], tmp_path, siglip, export="parquet")
    with pytest.raises(conceptlens.InputError, match="is an input"):
        explain(tmp_path / "photos.parquet", tmp_path, siglip)


def test_a_link_is_not_written_through(table, siglip, tmp_path):
    (mine := tmp_path / "mine.csv").write_text("mine")
    (out := tmp_path / "out").mkdir()
    (out / "scores.csv").symlink_to(mine)
    assert len(explain(table[:1], out, siglip).scores) == 1
    assert mine.read_text() == next(out.glob("scores.edited-*.csv")).read_text() == "mine"


@pytest.mark.parametrize("name", ["../mine.txt", "link/mine.txt", "{}/mine.txt"])
def test_a_ledger_cannot_claim_a_file_outside_its_folder(name, table, siglip, tmp_path):
    (mine := tmp_path / "mine.txt").write_text("mine")
    (out := tmp_path / "out").mkdir()
    (out / "link").symlink_to(tmp_path)
    (out / LEDGER).write_text(json.dumps({"run": {name.format(tmp_path): file_digest(mine)}}))
    explain(table[:1], out, siglip)
    assert mine.read_text() == "mine"


def test_a_refit_of_a_folder_without_ledgers_loses_no_file(table, siglip, tmp_path):
    options = {"backbone": siglip, "stage": "classifier"}
    conceptlens.fit(table, tmp_path, concepts=CONCEPTS, self_contained=True, **options)
    for ledger in list(tmp_path.rglob(LEDGER)):
        ledger.unlink()
    before = set(contents(tmp_path / "classifier").values())
    conceptlens.fit(table, tmp_path, concepts=CONCEPTS[:3], **options)
    assert before <= set(contents(tmp_path / "classifier").values())
    assert len(conceptlens.predict(table, tmp_path)) == len(table)


def refused_allocation():
    torch.empty(2**60, dtype=torch.uint8)


def gpu_is_full():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize("fail", [lambda: bytearray(2**62), refused_allocation, gpu_is_full])
def test_an_export_that_runs_out_of_memory_says_so_and_spoils_nothing(fail, table, siglip, tmp_path, monkeypatch):
    explain(table[:1], tmp_path, siglip, export="coco")
    before = contents(tmp_path)
    monkeypatch.setattr(CocoExport, "photo", lambda *_: fail())
    with pytest.raises(conceptlens.ResourceError, match=r"out of memory.*Lower --batch-size"):
        explain(table[:2], tmp_path, siglip, export="coco")
    assert contents(tmp_path) == before
