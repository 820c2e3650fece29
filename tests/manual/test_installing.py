import subprocess
import sys

import conceptlens
from tests import tiny
from tests.manual.conftest import PACKAGES, ROOT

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
    conceptlens.load_chili(siglip)  # calibrated, as the default backbone comes
    tiny.noise().save(photo := tmp_path / "photo.png")
    command = [sys.executable, "-c", EXPLAIN, photo, "--model", siglip, "--out", tmp_path / "out"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1] == ""


def test_the_wheel_holds_every_file_and_help_imports_nothing_heavy(installed):
    def files(folder):
        paths = (path for package in PACKAGES for path in (folder / package).rglob("*"))
        return {path.relative_to(folder) for path in paths if path.is_file() and "__pycache__" not in path.parts}

    assert files(installed) == files(installed.parent / "source")
    assert {path.name for path in installed.iterdir() if path.suffix != ".dist-info"} == set(PACKAGES)
    assert b"explain" in subprocess.check_output([sys.executable, "-c", HELP, installed], cwd=installed)


def test_pushing_waits_for_no_numerical_library():
    code = "import sys, conceptlens.hub.pushing; print(*{'torch', 'transformers', 'scipy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
