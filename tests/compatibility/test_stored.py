"""Stored work answers as it did at its release, and these checks notice when any of it is lost."""

import json
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import dynamic_module_utils

from modeling_common.migration import FORMAT_VERSION, migrated_name
from modeling_common.ownership import LEDGER
from tests.compatibility import answers
from tests.compatibility.first import first_answers
from tests.faults.harness import run

HERE = Path(__file__).parent


def upgraded(then, archive):
    """Recorded answers with what CHANGELOG.md says has changed, and nothing else."""
    if isinstance(then, list):
        return [upgraded(each, archive) for each in then]
    if not isinstance(then, dict):
        return then
    now = {key: upgraded(value, archive) for key, value in then.items()}
    if "contents" in now:
        now["contents"] = {migrated_name(name): digest for name, digest in now["contents"].items()}
    if archive.startswith("format-1") and "prompt" in now:  # a CHILI model's presence
        probability = now.pop("probability")
        if now["concept"] == "red crown":  # its colour is now checked
            del now["present"]
        else:  # it was present from 0.2, which is now reported as a half
            now["probability"] = 4 * probability / (1 + 3 * probability)
    return now


AS_STORED = {path.name.split(".")[0]: json.loads(path.read_bytes()) for path in sorted(HERE.glob("*.answers.json"))}
RECORDED = {archive: upgraded(then, archive) for archive, then in AS_STORED.items()}
STORED = [(archive, name) for archive in RECORDED for name in RECORDED[archive]]
MODELS = [(archive, name) for archive, name in STORED if "behaviour" in RECORDED[archive][name]]
TRAINED = [pair for pair in MODELS if pair[0] != "format-1"]


def unpack(archive, folder):
    with tarfile.open(HERE / f"{archive}.tar.xz") as file:
        file.extractall(folder, filter="data")
    return folder


@pytest.fixture
def unpacked(archive, tmp_path, monkeypatch):
    """Slim models name their backbone from the archive's top."""
    monkeypatch.chdir(unpack(archive, tmp_path / "stored"))
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))


def assert_holds(now, then):
    """Answers may gain keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, abs=2e-3) if isinstance(then, float) else then)


def fails(ask, then):
    try:
        assert_holds(answers.plain(ask()), then)
    except Exception:
        return True
    return False


@contextmanager
def restored(path):
    content = path.read_bytes()
    yield
    path.write_bytes(content)


def test_every_format_has_an_archive():
    assert {f"format-{version}" for version in range(1, FORMAT_VERSION + 1)} <= RECORDED.keys()
    assert {path.name.split(".")[0] for path in HERE.glob("*.tar.xz")} == RECORDED.keys()


def test_the_first_archive_gives_the_answers_inside_it(tmp_path):
    unpack("format-1", tmp_path)
    assert_holds(first_answers(tmp_path), upgraded(json.loads((tmp_path / "answers.json").read_text()), "format-1"))


@pytest.mark.parametrize(("archive", "name"), STORED)
def test_stored_work_gives_the_answers_that_it_gave(archive, name, unpacked):
    assert_holds(answers.questions()[name](name), RECORDED[archive][name])


@pytest.mark.parametrize(("archive", "name"), MODELS)
def test_automodel_opens_it_with_its_own_code_and_once_saved_again(archive, name, unpacked):
    answers.opened(name).save_pretrained("again")
    # In a process of its own, since transformers remembers the classes that it loads.
    outcome = run(lambda: answers.plain([answers.behaviour(answers.opened(f, auto=True)) for f in (name, "again")]))
    assert outcome.status == 0, outcome.value
    assert_holds(outcome.value, [each[archive][name]["behaviour"] for each in (AS_STORED, RECORDED)])


@pytest.mark.parametrize(("archive", "name"), TRAINED)
def test_the_answers_alone_show_the_loss_of_any_learnt_tensor(archive, name, unpacked):
    path, unnoticed = Path(name, "model.safetensors"), []
    stored = {key: tensor.clone() for key, tensor in load_file(path).items()}
    for key in (key for key, tensor in stored.items() if tensor.any()):
        save_file({**stored, key: torch.zeros_like(stored[key])}, path, {"format": "pt"})
        if not fails(lambda: answers.behaviour(answers.opened(name)), RECORDED[archive][name]["behaviour"]):
            unnoticed.append(key)
    assert unnoticed == []


@pytest.mark.parametrize(("archive", "name"), STORED)
def test_the_loss_of_any_file_is_noticed(archive, name, unpacked):
    """The stored code is left to the test above, which imports all of it."""
    ask, others = answers.questions()[name], [Path(other) for other in RECORDED[archive] if other != name]
    inside = [other for other in others if other.is_relative_to(name)]
    files = [path for path in Path(name).rglob("*") if path.is_file() and not any(map(path.is_relative_to, inside))]
    unnoticed = []
    for path in (
        path for path in files if path.suffix != ".py" and path.name not in ("photo.png", "answers.json", LEDGER)
    ):
        with restored(path):
            path.write_bytes(b"")
            if not fails(lambda: ask(name), RECORDED[archive][name]):
                unnoticed.append(path)
    assert unnoticed == []


@pytest.mark.parametrize("archive", ["format-1-trained"])
@pytest.mark.parametrize("part", ["lexicon", "statistics"])
def test_the_answers_alone_show_the_loss_of_the_extractors_language(archive, part, unpacked):
    path = Path("fitted/extractor/language.json")
    path.write_text(json.dumps({**json.loads(path.read_bytes()), part: {}}))
    then = RECORDED[archive]["fitted/extractor"]["behaviour"]
    assert fails(lambda: answers.behaviour(answers.opened(path.parent)), then)
