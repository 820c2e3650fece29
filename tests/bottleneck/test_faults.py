import shutil

import pytest

import conceptlens
from modeling_chili import ChiliClassifier
from tests.bottleneck.conftest import CONCEPTS
from tests.faults.harness import KILLED, contents, run, step


@pytest.mark.parametrize("backbone", ["siglip"], indirect=True)
def test_a_kill_or_a_full_disk_leaves_a_whole_model_and_the_rerun_gives_the_same(fitted, birds, backbone, tmp_path):
    def refit(name):
        out = shutil.copytree(fitted.folder, tmp_path / name)
        return lambda: conceptlens.fit(birds, out, concepts=CONCEPTS[:4], backbone=backbone, device="cpu") and None, out

    job, unbroken = refit("unbroken")
    steps = run(job, unbroken).steps
    moves = [index for index, text in enumerate(steps) if text.startswith("os.rename") and "stages.json" in text]
    deadly = (step(steps, "config.json"), *moves, moves[0] + 1, step(steps, "report.html"))
    faults = [{"kill_at": index} for index in deadly]
    for number, fault in enumerate([*faults, {"full_from": step(steps, "config.json")}, {"file_limit": 3000}]):
        job, out = refit(str(number))
        assert run(job, out, **fault).status == (KILLED if "kill_at" in fault else 1)
        assert ChiliClassifier.from_pretrained(out / "classifier").config.words in (CONCEPTS, CONCEPTS[:4]), fault
        assert (out / "report.html").read_bytes() == (fitted.folder / "report.html").read_bytes()
        assert run(job).status == 0
        assert contents(out) == contents(unbroken)
