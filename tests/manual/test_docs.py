import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import try_to_load_from_cache

from conceptlens.celf.vocabulary import meaning
from conceptlens.models.classifiers import load_classifier
from conceptlens.workflows import demo
from evaluate_metrics.scs import scs
from modeling_common.backbone_loading import DEFAULT_BACKBONE
from tests import tiny
from tests.celf.conftest import save_shapes
from tests.hub.conftest import hub  # noqa: F401
from tests.manual.follow import PAGES, ROOT


@pytest.fixture(scope="module")
def folder(siglip, tmp_path_factory):
    """What the manual's examples name. A model's id is a folder here, and the backbone is a tiny one."""
    folder = tmp_path_factory.mktemp("manual")
    places = {DEFAULT_BACKBONE: siglip, "evaluate_metrics/scs": ROOT / "evaluate_metrics" / "scs"}
    for name, load in (
        (meaning.DEFAULT_ENCODER, meaning.sentence_encoder),
        (scs.MODEL, meaning.sentence_encoder),
        (meaning.NLI_MODEL, meaning.opposite_judge),
        (demo.CLASSIFIER, load_classifier),
    ):
        load(name, "cpu")
        places[name] = Path(try_to_load_from_cache(name, "config.json")).parent
    places |= {f"newcomer/{name}": place for name, place in places.items() if name != "evaluate_metrics/scs"}
    shapes = save_shapes(folder / "labelled-photos", 144)  # so that an audit has 20 test photos
    places |= dict.fromkeys(("captioned-photos", "annotated-photos"), shapes)
    places |= dict.fromkeys(("photos", "new-photos"), tiny.save_coco(folder / "coco") / "val2017")
    places |= dict.fromkeys(("photo.jpg", "bird.jpg", "a.jpg", "b.jpg"), shapes / "0.png")
    for name, place in {**places, "captions.csv": shapes / "metadata.csv"}.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).symlink_to(place)
    table = pd.read_csv(shapes / "metadata.csv")
    table.assign(image="labelled-photos/" + table.image, prediction=table.label[0]).to_csv(folder / "predictions.csv")
    table.assign(**{"red crown": table.label == "Cardinal"})[["image", "red crown"]][:40].to_csv(folder / "filled.csv")
    (folder / "clicks.csv").write_text("image,concept,x,y\na.jpg,beak,9,9\nb.jpg,beak,12,9\n")
    return folder


def test_the_code_in_the_manual_runs_from_a_wheel(folder, installed, tmp_path):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    command = [sys.executable, "-m", "tests.manual.follow", installed]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (installed, tmp_path)))}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert int(result.stdout.split()[-1]) > 30
    made = folder / "newcomer"
    assert "astronaut.png" in (made / "demo-output" / "report.html").read_text()
    links = re.findall(r'href="(.*?)"', (made / "demo-output" / "index.html").read_text())
    assert len(links) == 3 and all((made / "demo-output" / link).exists() for link in links)
    assert "Linear probe" in (made / "demo-output" / "model" / "report.html").read_text()
    assert list(pd.read_csv(made / "answers.csv").columns[:4]) == ["image", "label", "score", "concepts"]
    assert "Audit of" in (made / "audited" / "report.html").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
