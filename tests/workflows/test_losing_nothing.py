"""No command destroys what the user wrote, or answers from work that is damaged or out of date."""

import json
import logging
import os
import shutil
import sys
import tarfile
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

import conceptlens
from conceptlens import Vocabulary
from conceptlens.cli import main
from conceptlens.workflows.fitting import stages
from modeling_common.ownership import LEDGER
from tests.celf.conftest import save_shapes
from tests.faults.harness import Child, contents, run, wait_for
from tests.workflows.conftest import CONCEPTS

EDITED = json.dumps({"entries": [{"name": "warm", "members": ["red crown"]}, "blue crown"]})


def kept_stages(caplog, job):
    caplog.clear()
    with caplog.at_level(logging.INFO, "conceptlens"):
        job()
    return [message.split(":")[0] for message in caplog.messages if message.endswith("unchanged, so kept.")]


@pytest.mark.parametrize(
    "command",
    [
        "predict mine.csv --out mine.csv",
        "predict mine.csv --out ../d/link.csv",
        "predict . --out metadata.csv",
        "predict . --out 3.png",
        "fit splits.csv --out .",
        "fit . --concepts splits.csv --out .",
        "explain scores.csv --concepts beak --out .",
        "explain . --concepts scores.csv --out .",
        "extract concepts.jsonl --out .",
    ],
)
def test_an_output_never_replaces_an_input(command, fitted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(save_shapes(tmp_path / "d", 48))
    for name in ("mine.csv", "splits.csv", "scores.csv"):
        shutil.copy("metadata.csv", name)
    pd.read_csv("mine.csv").to_json("concepts.jsonl", orient="records", lines=True)
    Path("link.csv").symlink_to("mine.csv")
    before, flag = contents(tmp_path), "--backbone" if command.startswith("fit") else "--model"
    model = fitted.classifier.config.backbone_id if command.startswith(("fit", "explain")) else str(fitted.folder)
    assert main([*command.split(), flag, model]) == 1
    assert "is an input, and the results would replace it" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_users_table_named_like_ours_is_kept_even_if_we_never_read_it(table, siglip, tmp_path):
    (tmp_path / "splits.csv").write_text("mine")
    for concepts in (CONCEPTS, CONCEPTS[:2]):
        conceptlens.fit(table[: 10 * len(concepts)], tmp_path, backbone=siglip, stage="classifier", concepts=concepts)
    assert [path.read_text() for path in tmp_path.glob("splits.edited-*.csv")] == ["mine"]


def test_a_refit_keeps_the_users_files_and_drops_its_own(shapes, siglip, tmp_path):
    options = {"backbone": siglip, "stage": "classifier"}
    model = tmp_path / "classifier"
    conceptlens.fit(shapes, tmp_path, concepts=CONCEPTS, self_contained=True, **options)
    (model / "plots").mkdir()
    for name in ("notes.txt", "plots/a.png", ".gitattributes"):
        (model / name).write_text("mine")
    assert len(conceptlens.fit(shapes, tmp_path, concepts=CONCEPTS[:3], **options).classifier.config.words) == 3
    assert {name for name, content in contents(model).items() if content == b"mine"} == {
        "notes.txt",
        "plots/a.png",
        ".gitattributes",
    }
    assert not (model / "backbone").exists()


def test_a_refit_never_replaces_the_backbone_that_it_stands_on(shapes, siglip, tmp_path):
    options = {"stage": "classifier", "concepts": CONCEPTS}
    conceptlens.fit(shapes, tmp_path, backbone=siglip, self_contained=True, **options)
    with pytest.raises(ValueError, match="is an input"):
        conceptlens.fit(shapes, tmp_path, backbone=tmp_path / "classifier" / "backbone", **options)


def test_extract_stays_out_of_a_folder_of_fit(out, shapes):
    (out / "vocabulary.json").write_text(EDITED)
    before = contents(out)
    with pytest.raises(ValueError, match="folder of `fit`"):
        conceptlens.extract(shapes, out)
    assert contents(out) == before


def test_extract_keeps_an_edited_vocabulary(shapes, tmp_path):
    conceptlens.extract(shapes, tmp_path)
    conceptlens.extract(shapes, tmp_path, blocklist="beak")
    assert not list(tmp_path.glob("*.edited-*"))
    (tmp_path / "vocabulary.json").write_text(EDITED)
    conceptlens.extract(shapes, tmp_path, blocklist="beak")
    assert (tmp_path / "vocabulary.json").read_text() == EDITED
    conceptlens.extract(shapes, tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*.edited-*")] == [EDITED]


def test_phrases_of_other_rows_are_never_paired_with_the_photos(fitted, out, shapes, siglip):
    lines = (out / "concepts.jsonl").read_text().splitlines(keepends=True)
    (out / "concepts.jsonl").write_text("".join(reversed(lines)))
    again = conceptlens.fit(shapes, out, backbone=siglip, device="cpu")
    assert again.metrics["retriever"] == fitted.metrics["retriever"]
    assert (out / "concepts.jsonl").read_text() == "".join(lines)


def test_a_model_of_other_data_answers_only_when_it_is_named(out, table, siglip, caplog):
    photo = table.image[0]
    conceptlens.fit(table.drop(columns="label")[:40], out, backbone=siglip)
    assert "classifier' is from other data" in caplog.text
    assert conceptlens.predict(photo, out).equals(conceptlens.predict(photo, out / "retriever"))
    assert "classifier" not in conceptlens.evaluate(table, out, split="all")
    assert conceptlens.predict(photo, out / "classifier").label[0] in set(table.label)
    conceptlens.fit(table, out, backbone=siglip, stage="classifier", concepts=CONCEPTS)
    assert conceptlens.predict(photo, out).equals(conceptlens.predict(photo, out / "classifier"))


def test_running_one_stage_again_leaves_the_others_in_use(out, shapes, siglip):
    conceptlens.fit(shapes, out, backbone=siglip, device="cpu", stage="vocabulary")
    assert conceptlens.predict(shapes, out).equals(conceptlens.predict(shapes, out / "classifier"))


@pytest.mark.parametrize(
    "name",
    ["classifier/model.safetensors", "classifier/config.json", "classifier/median.py", "extractor/language.json"],
)
def test_a_damaged_file_is_made_again(name, fitted, out, shapes, siglip, caplog):
    (out / name).write_bytes((out / name).read_bytes()[:100])
    kept = kept_stages(caplog, lambda: conceptlens.fit(shapes, out, backbone=siglip, device="cpu"))
    assert (len(kept), name.split("/")[0].capitalize() in kept) == (4, False)
    assert (out / name).read_bytes() == (fitted.folder / name).read_bytes()


def test_another_precision_redoes_every_model(out, shapes, siglip, caplog):
    kept = kept_stages(caplog, lambda: conceptlens.fit(shapes, out, backbone=siglip, device="cpu", dtype="bfloat16"))
    assert set(kept) <= {"Vocabulary"}


def test_another_tokenizer_gets_nothing_from_the_cache_or_a_stage(shapes, siglip, tmp_path):
    backbone, options = shutil.copytree(siglip, tmp_path / "backbone"), {"stage": "classifier", "concepts": CONCEPTS}
    first = conceptlens.fit(
        shapes, tmp_path / "out", backbone=backbone, **options
    ).classifier.concept_embeddings.clone()
    rules = json.loads((backbone / "tokenizer.json").read_text())
    ids = rules["model"]["vocab"]
    ids["red"], ids["green"] = ids["green"], ids["red"]
    (backbone / "tokenizer.json").write_text(json.dumps(rules))
    second = conceptlens.fit(shapes, tmp_path / "out", backbone=backbone, **options).classifier.concept_embeddings
    torch.testing.assert_close(second, first[[1, 0, 2, 3]])


def test_newer_code_redoes_a_released_folder_and_keeps_edits_of_unknown_origin_beside_it(tmp_path, monkeypatch, caplog):
    with tarfile.open(Path(__file__).parents[1] / "compatibility" / "format-1-trained.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    shapes = save_shapes(tmp_path / "shapes", 48)
    assert conceptlens.evaluate(shapes, "fitted/classifier")["left_out"] == {"train": 34, "validation": 7}
    Path("fitted/vocabulary.json").write_text(EDITED)
    assert kept_stages(caplog, lambda: conceptlens.fit(shapes, "fitted", backbone="clip")) == []
    assert [path.read_text() for path in Path("fitted").glob("vocabulary.edited-*")] == [EDITED]
    assert len(conceptlens.predict(shapes, "fitted")) == 48


def test_edits_outlast_code_that_builds_another_vocabulary(shapes, siglip, tmp_path, monkeypatch):
    def fit(**options):
        return conceptlens.fit(shapes, tmp_path, backbone=siglip, stage="vocabulary", **options).vocabulary.names

    fit()
    (tmp_path / "vocabulary.json").write_text(EDITED)
    monkeypatch.setattr("conceptlens.storage.workspace.code_version", lambda: "newer")
    monkeypatch.setattr(stages, "build_vocabulary", lambda *_, seed, **__: Vocabulary.from_dict([f"other {seed}"]))
    assert fit() == ["warm", "blue crown"]
    assert fit(seed=1) == ["other 1"]
    assert [path.read_text() for path in tmp_path.glob("vocabulary.edited-*")] == [EDITED]


def test_a_second_fit_waits_for_the_first(shapes, siglip, tmp_path):
    out, held, waiting = tmp_path / "out", tmp_path / "held", tmp_path / "waiting"

    def job(concepts, on_message):
        handler = logging.Handler()
        handler.emit = lambda record: on_message(record.getMessage())
        logging.getLogger("conceptlens").addHandler(handler)
        logging.getLogger("conceptlens").setLevel(logging.INFO)
        return conceptlens.fit(shapes, out, backbone=siglip, stage="classifier", concepts=concepts).metrics

    def hold(message):
        if message.startswith("Classifier"):
            held.touch()
            wait_for(waiting.exists, 20)

    first = Child(lambda: job(CONCEPTS, hold))
    wait_for(held.exists)
    second = run(lambda: job(CONCEPTS[:2], lambda message: message.startswith("Waiting") and waiting.touch()))
    assert [outcome.value["classifier"]["concepts"] for outcome in (first.wait(), second)] == [4, 2]
    assert json.loads((out / "metrics.json").read_text()) == second.value
    assert list(out.glob(".*")) == [out / LEDGER]


def test_no_lock_is_removed_while_it_is_held(shapes, siglip, tmp_path):
    fcntl = pytest.importorskip("fcntl")

    def job():
        held = []

        def hook(event, arguments):
            if event == "os.remove" and ".resume-" in str(arguments[0]) and os.path.isfile(arguments[0]):  # noqa: PTH113
                with Path(arguments[0]).open("rb") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        held.append(False)
                    except BlockingIOError:
                        held.append(True)

        sys.addaudithook(hook)
        conceptlens.explain(shapes / "0.png", tmp_path, concepts="beak", model=siglip)
        return held

    assert set(run(job).value) == {False}


def test_a_lock_outlasts_a_folder_that_goes_while_it_is_made_but_not_a_file_in_its_place(tmp_path, monkeypatch):
    from conceptlens.storage import locks

    faults, lock = [FileExistsError()], locks.FileLock

    def racing(*args, **kwargs):
        if faults:
            raise faults.pop()
        return lock(*args, **kwargs)

    monkeypatch.setattr(locks, "FileLock", racing)
    with locks.exclusive(tmp_path / "locks"):
        assert not faults and len(list((tmp_path / "locks").iterdir())) == 1
    (tmp_path / "locks").touch()
    with pytest.raises(FileExistsError), locks.exclusive(tmp_path / "locks"):
        pass


def test_many_runs_hold_the_lock_one_at_a_time(tmp_path):
    from conceptlens.storage.locks import exclusive

    def job():
        for _ in range(5):
            with exclusive(tmp_path / "locks"):
                count = len((tmp_path / "count").read_text())
                time.sleep(0.01)
                (tmp_path / "count").write_text("x" * (count + 1))

    (tmp_path / "count").touch()
    assert [child.wait().status for child in [Child(job) for _ in range(4)]] == [0] * 4
    assert contents(tmp_path) == {"count": b"x" * 20}


@pytest.mark.parametrize("limit", [2_000, 30_000])
def test_a_full_disk_during_a_checkpoint_is_named(limit, shapes, siglip, tmp_path):
    """The lower limit stops the weights, and the higher one the optimiser, which torch writes."""
    outcome = run(lambda: conceptlens.fit(shapes, tmp_path, backbone=siglip, stage="extractor"), file_limit=limit)
    assert outcome.status == 1
    assert "There is no room to write" in outcome.value
