"""Exporting the Space. That the export runs is shown by test_served.py, whose server it is."""

import runpy
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from conceptlens.app.space import SPACE_FILES, export_space
from conceptlens.cli import main
from modeling_common.cards import split_card

CHECKOUT = Path(__file__).parents[2]


def contents(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir() if path.is_file()}


def test_the_checkouts_folder_is_a_copy_of_the_packaged_files():
    assert contents(CHECKOUT / "spaces") == contents(SPACE_FILES), f"Copy {SPACE_FILES}/* to spaces/."


def test_the_space_asks_for_the_projects_own_versions():
    project = (CHECKOUT / "pyproject.toml").read_text(encoding="utf-8")
    requirements = (SPACE_FILES / "requirements.txt").read_text().split()
    differing = [line for line in requirements if f'"{line}"' not in project and not line.startswith("gradio")]
    assert not differing, f"Copy the ranges of pyproject.toml to {SPACE_FILES}/requirements.txt and spaces/."
    version = split_card(contents(SPACE_FILES)["README.md"])[0]["sdk_version"]
    assert f"gradio=={version};" in (CHECKOUT / "constraints.txt").read_text()


def test_the_folder_does_not_shadow_the_package_that_gradio_imports(tmp_path):
    (tmp_path / "spaces").mkdir()
    (tmp_path / "spaces" / "__init__.py").touch()
    assert Path(PathFinder.find_spec("spaces", [str(CHECKOUT), str(tmp_path)]).origin).is_relative_to(tmp_path)


def test_exporting_imports_neither_gradio_nor_torch(tmp_path):
    script = (
        "import sys; sys.modules.update(gradio=None, torch=None); from conceptlens.app.space import export_space; "
        "export_space(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=CHECKOUT)
    assert list(tmp_path.glob("conceptlens/models/head_weights/*.json")) and not list(tmp_path.rglob("*.pyc"))


def test_models_reach_the_script_and_the_card_and_an_edited_card_stays(tmp_path):
    assert main(["app", "--export", str(tmp_path), "--model", "someone/birds"]) == 0
    assert runpy.run_path(tmp_path / "app.py")["MODELS"] == ["someone/birds"]
    metadata, _ = split_card(card := contents(tmp_path)["README.md"])
    assert (metadata["sdk"], metadata["models"][-1]) == ("gradio", "someone/birds")
    (tmp_path / "README.md").write_text(card + "Mine.", encoding="utf-8")
    export_space(tmp_path)
    assert runpy.run_path(tmp_path / "app.py")["MODELS"] == []
    assert contents(tmp_path)["README.md"].endswith("Mine.")


def test_local_models_and_other_peoples_folders_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conceptlens").mkdir()
    for model in ("conceptlens", str(tmp_path), "two words"):
        with pytest.raises(ValueError, match="conceptlens push"):
            export_space("space", models=[model])
    with pytest.raises(ValueError, match="would be lost"):
        export_space(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["conceptlens"]
