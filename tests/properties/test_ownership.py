"""No command loses a byte of the user's, in a folder of foreign files or in its own edited output."""

import random
import shutil
from pathlib import Path

import pandas as pd
import pytest

import conceptlens
from conceptlens.app.space import export_space
from conceptlens.workflows.demo import run_demo
from dataset_scripts.cmnist import builder
from modeling_chili import ChiliModel
from modeling_common.ownership import LEDGER
from tests import tiny
from tests.celf.conftest import save_shapes, shorten_presets
from tests.faults.harness import contents
from tests.hub.conftest import new_model

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")
CONCEPTS = ["red crown", "green crown", "blue crown", "beak"]
STRAYS = ["notes.txt", "backbone/mine.bin", "guide/mine.bin", "png/mine.png", ".checkpoints/classifier/mine.pt"]


@pytest.fixture(scope="module")
def commands(siglip, tmp_path_factory):
    """Each takes the folder to write, and whether this is the first run, which writes more than the second."""
    root = tmp_path_factory.mktemp("inputs")
    shapes, coco = save_shapes(root / "shapes", 24), tiny.save_coco(root / "coco", 2)
    table = pd.read_csv(shapes / "metadata.csv").assign(image=lambda rows: f"{shapes}/" + rows.image)
    weights = {"best_region": 0.1, "best_patches": 0.1, "bias": 5}
    sure = ChiliModel.from_backbone(siglip, refinement={"presence_weights": weights})
    classifier, digits = new_model("chili-classifier", siglip), builder.load_digits(None)

    def explain(out, first):
        export = "coco,png,parquet" if first else "png"
        conceptlens.explain(table[: 1 + first], out, concepts="beak", model=sure, method="raw", export=export)

    def audit(out, first):
        answered = table.assign(prediction=table.label if first else "Jay")
        conceptlens.audit(answered, out, concepts="beak", model=sure, export="parquet" if first else None)

    def fit(out, first):
        options = {"concepts": CONCEPTS[: 3 + first], "self_contained": first, "photos": first}
        conceptlens.fit(table[: 22 + 2 * first], out, backbone=siglip, stage="classifier", **options)

    def dataset(out, first):
        conceptlens.build_dataset("c-mnist", out, "simple", 3, int(first), config={"align": False})

    def save(out, first):
        classifier.save_pretrained(out, self_contained=first, max_shard_size="50GB" if first else 100)

    with pytest.MonkeyPatch.context() as patch:
        shorten_presets(patch)
        patch.setattr(builder, "load_digits", lambda source: digits)
        yield {
            **{command.__name__: command for command in (explain, audit, fit, dataset, save)},
            "search": lambda out, first: conceptlens.search(table[: 2 + first], "beak", out / "a.csv", model=sure),
            "predict": lambda out, first: conceptlens.predict(table[: 2 + first], classifier, out / "a.csv"),
            "extract": lambda out, first: conceptlens.extract(table[: 2 + first], out, min_images=5),
            "teach": lambda out, first: conceptlens.teach(coco, out, model=siglip, self_contained=first),
            "calibrate": lambda out, first: conceptlens.calibrate(coco, out, backbone=siglip, self_contained=first),
            "config": lambda out, first: (sure if first else new_model("chili", siglip)).config.save_pretrained(out),
            "vocabulary": lambda out, first: conceptlens.Vocabulary.from_dict([f"{first}"]).save(out / "v.json"),
            "space": lambda out, first: export_space(out, models=["someone/birds"] * first),
            "demo": lambda out, first: run_demo(out, photos_only=True, backbone=siglip, dtype="float32"),
        }


COMMANDS = "explain audit fit dataset save search predict extract teach calibrate config vocabulary space demo".split()  # noqa: SIM905


def plant(folder, names, draw):
    """Files of the user's under these names, each with bytes of its own. An existing one is edited."""
    planted = {}
    for name in names:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        # Blanks at the end leave JSON valid.
        planted[name] = (path.read_bytes() if path.exists() else b"mine") + bytes(draw.choices(b" \n\t", k=40))
        path.write_bytes(planted[name])
    return planted


def run_and_check(command, out, first, planted):
    """Whether it ran. If it refuses, nothing at all may have changed."""
    before = contents(out)
    try:
        command(out, first)
    except conceptlens.InputError:
        assert contents(out) == before
        return False
    after = set(contents(out).values())
    assert [name for name, content in planted.items() if content not in after] == []
    return True


@pytest.mark.parametrize("name", COMMANDS)
def test_no_byte_of_the_users_is_lost(commands, name, tmp_path):
    command, draw, own = commands[name], random.Random(name), tmp_path / "own"
    command(own, True)
    files = sorted(file for file, content in contents(own).items() if content is not None and LEDGER not in file)

    for number, names in enumerate([files, draw.sample(files, 1 + len(files) // 10)]):
        out = tmp_path / f"foreign-{number}"
        run_and_check(command, out, True, plant(out, names, draw))
    out = tmp_path / "strays"
    assert run_and_check(command, out, False, planted := plant(out, STRAYS[::4], draw))
    assert all((out / file).read_bytes() == content for file, content in planted.items())

    # A data set's edited card is refused, and would hide what happens to its other files.
    editable = [file for file in files if (name, file) != ("dataset", "README.md")]
    for number, names in enumerate([editable, draw.sample(editable, 1 + len(editable) // 3)]):
        out = shutil.copytree(own, tmp_path / f"edited-{number}")
        strays = [stray for stray in STRAYS if (out / Path(stray).parts[0]).exists()]
        assert run_and_check(command, out, False, plant(out, [*names, *strays], draw))

    command(own, False)
    command(fresh := tmp_path / "fresh", False)
    assert contents(own).keys() == contents(fresh).keys()  # what was not edited makes way without a trace
