"""`evaluate.load`, in a cache of the test's own and with no network."""

import os
import subprocess
import sys
from pathlib import Path

import evaluate
import pytest

from conceptlens.cli import main
from conceptlens.metric import install_metric, uninstall_metric

ROOT = Path(__file__).parents[2]
# The blocked imports prove that the metric stands alone.
LOAD = """
import os, sys
sys.modules["conceptlens"] = sys.modules["evaluate_metrics"] = None
import evaluate
for folder, name in zip(sys.argv[1::2], sys.argv[2::2]):
    os.chdir(folder)
    try:
        print(type(evaluate.load(name)).__name__)
    except FileNotFoundError:
        print("missing")
"""


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate.config, "HF_MODULES_CACHE", tmp_path / "modules")
    return tmp_path / "modules"


def load(modules, *places):
    environment = {
        **os.environ,
        "HF_MODULES_CACHE": str(modules),
        "HF_METRICS_CACHE": str(modules.parent / "metrics"),
        "HF_EVALUATE_OFFLINE": "1",
    }
    command = [sys.executable, "-c", LOAD, *map(str, places)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_bare_name_works_anywhere_between_install_and_uninstall(modules, tmp_path, capsys):
    assert main(["metric", "install"]) == 0
    assert load(modules, tmp_path, "scs") == ["SCS"]
    assert main(["metric", "uninstall"]) == 0
    assert "Removed" in capsys.readouterr().out
    places = (tmp_path, "scs", ROOT / "evaluate_metrics", "scs", ROOT, "evaluate_metrics/scs")
    assert load(modules, *places) == ["missing", "SCS", "SCS"]


def test_install_replaces_an_older_copy(modules):
    copy = install_metric()
    copy.rename(copy.with_name("0" * 64))
    assert install_metric() == install_metric() == copy
    assert list(copy.parent.glob("[!.]*")) == [copy]
    assert copy.is_relative_to(modules)


def test_uninstall_leaves_what_it_did_not_write(modules):
    assert not uninstall_metric()
    other = install_metric().with_name("0" * 64)
    other.mkdir()
    assert uninstall_metric()
    assert list(other.parent.iterdir()) == [other]
