import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd

from conceptlens.cli import main
from conceptlens.workflows import demo
from tests import tiny

ROOT = Path(__file__).parents[2]
PACKAGES = ("conceptlens", "dataset_scripts", "evaluate_metrics", "modeling_celf", "modeling_chili", "modeling_common")
HELP = """
import sys
from conceptlens import cli
assert cli.__file__.startswith(sys.argv[1])
try:
    cli.main(["--help"])
finally:
    assert not {"torch", "numpy", "transformers", "gradio"} & sys.modules.keys()
"""
EXPLAIN = """
import gc, sys
from conceptlens import cli
threshold = gc.get_threshold()
assert cli.main(["explain", *sys.argv[1:], "--concepts", "red bird,wing"]) == 0
assert gc.get_threshold() == threshold
print(*{"datasets", "gradio", "networkx", "pandas", "sklearn", "sentence_transformers"} & sys.modules.keys())
"""


def test_a_first_answer_waits_for_no_library_that_it_does_not_use(siglip, tmp_path):
    tiny.noise().save(photo := tmp_path / "photo.png")
    command = [sys.executable, "-c", EXPLAIN, photo, "--model", siglip, "--out", tmp_path / "out"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1] == ""


def test_the_wheel_holds_every_file_and_help_imports_nothing_heavy(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__", "*.lock", ".*"))
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == files
        wheel.extractall(installed)
    assert b"explain" in subprocess.check_output([sys.executable, "-c", HELP, installed], cwd=installed)


def test_the_demo_goes_from_photos_to_answers(siglip, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_DIGITS", 60)
    assert main(["demo", "--out", str(tmp_path), "--backbone", str(siglip)]) == 0
    assert "astronaut.png" in (tmp_path / "report.html").read_text()
    assert "Linear probe" in (tmp_path / "model" / "report.html").read_text()
    assert list(pd.read_csv(tmp_path / "answers.csv").columns[:4]) == ["image", "label", "score", "concepts"]
