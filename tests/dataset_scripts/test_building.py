"""The folder that the command writes, with C-MNIST as the data set."""

import sys

import numpy as np
import pytest
from datasets import Image, load_dataset

import conceptlens
from conceptlens.cli import main
from conceptlens.models.chat import EndpointChat
from conceptlens.workflows.building import build_dataset
from dataset_scripts.base import split_sizes
from dataset_scripts.cmnist import builder
from dataset_scripts.cmnist.digits import SPLIT_SHARES
from dataset_scripts.cmnist.recipe import DEFAULT_SIZES

QUICK = {"align": False}


@pytest.fixture(autouse=True)
def digits_read_once(monkeypatch, mnist):
    read = builder.load_digits
    monkeypatch.setattr(builder, "load_digits", lambda source: read(source) if source else mnist)


def rows(folder, variant="complex"):
    splits = load_dataset(str(folder), variant).cast_column("image", Image(decode=False)).remove_columns("mask")
    return {split: part.to_list() for split, part in splits.items()}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_builds_every_variant_for_loading_and_streaming(tmp_path, capsys):
    out = tmp_path / "out"
    assert main(["dataset", "c-mnist", "--out", str(out), "--size", "18"]) == 0
    assert "Alignment rejected" in capsys.readouterr().err
    for variant in ("complex", "simple", "spurious"):
        splits = load_dataset(str(out), variant)
        assert splits.num_rows == {"train": 13, "validation": 3, "test": 2}
        streamed = list(load_dataset(str(out), variant, streaming=True)["test"])
        assert [row["caption"] for row in streamed] == list(splits["test"]["caption"])
        row = streamed[0]
        assert (row["image"].mode, row["image"].size, np.asarray(row["mask"]).dtype) == ("RGB", (256, 256), bool)
        assert sorted(row["concepts"]) == sorted(row["object_concepts"] + row["background_concepts"])
        assert row["concepts"] == [step["concept"] for step in row["transformations"]]
    assert load_dataset(str(out))["train"].config_name == "complex"
    card = (out / "README.md").read_text(encoding="utf-8")
    assert "LeCun" in card
    assert "rejected_share" in card


def test_default_sizes_are_the_papers():
    assert split_sizes(DEFAULT_SIZES["complex"], SPLIT_SHARES) == {"train": 65000, "validation": 15000, "test": 10000}
    assert split_sizes(3, SPLIT_SHARES) == {"train": 1, "validation": 1, "test": 1}


def test_workers_change_no_row_and_splits_share_no_digit(tmp_path, mnist):
    one, two = (rows(build_dataset("c-mnist", tmp_path / f"w{n}", "complex", 36, workers=n)) for n in (1, 2))
    assert one == two
    used = [{row["source_index"] for row in part} - {None} for part in one.values()]
    assert sum(map(len, used)) == len(set().union(*used)) > 10
    digits = [row for row in one["train"] if row["source_index"] is not None]
    assert all(row["object"] == str(mnist[1][row["source_index"]]) for row in digits)


def test_a_rebuilt_folder_gives_new_rows_and_keeps_other_variants(tmp_path):
    out = tmp_path / "out"
    simple = rows(build_dataset("c-mnist", out, "simple", 6, config=QUICK), "simple")
    first = rows(build_dataset("c-mnist", out, "complex", 6, seed=1, config=QUICK))
    second = rows(build_dataset("c-mnist", out, "complex", 6, seed=2, config=QUICK))
    assert first != second == rows(build_dataset("c-mnist", tmp_path / "fresh", "complex", 6, seed=2, config=QUICK))
    assert rows(out, "simple") == simple


def test_the_builder_alone_is_never_served_from_a_cache(tmp_path):
    captions = []
    for seed in (0, 1):
        direct = builder.CMnist(config_name="simple", size=3, seed=seed, config=QUICK)
        direct.download_and_prepare()
        captions.append(direct.as_dataset("train")[0]["caption"])
    assert captions[0] != captions[1]


def test_an_llm_writes_the_captions_from_the_rows_concepts(tmp_path):
    def chat(messages):
        assert [message["role"] for message in messages] == ["system", "user"]
        return f" {messages[1]['content']}\n"

    for row in rows(build_dataset("c-mnist", tmp_path / "out", "complex", 12, config=QUICK, chat=chat))["train"]:
        on_object, behind = row["caption"].split("The background")
        assert all(concept in on_object for concept in row["object_concepts"])
        assert all(concept in behind for concept in row["background_concepts"] or ["none"])
        assert row["mentions"] is None


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_an_interrupted_build_leaves_nothing_new_and_spoils_nothing_old(tmp_path, failure):
    def build(out):
        answers = ["A digit."] * 7  # the training split is finished by then

        def chat(messages):
            if not answers:
                raise failure
            return answers.pop()

        with pytest.raises(failure):
            build_dataset("c-mnist", out, "simple", 9, config=QUICK, chat=chat)

    build(tmp_path / "new")
    assert not (tmp_path / "new").exists()
    before = files(build_dataset("c-mnist", tmp_path / "old", "simple", 3, config=QUICK))
    build(tmp_path / "old")
    assert files(tmp_path / "old") == before


@pytest.mark.parametrize("name", ["README.md", "simple/notes.txt"])
def test_other_files_are_not_overwritten(tmp_path, name):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(ValueError, match="would be overwritten"):
        build_dataset("c-mnist", tmp_path / "out", size=3)
    assert path.read_text() == "mine"


def test_a_path_that_load_dataset_could_not_open_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Use another path"):
        build_dataset("c-mnist", tmp_path / "run [2]", size=3)


def test_two_data_sets_do_not_share_a_folder(tmp_path):
    build_dataset("c-mnist", tmp_path / "out", "simple", 3, config=QUICK)
    with pytest.raises(ValueError, match="already holds C-MNIST"):
        build_dataset("cub", tmp_path / "out", source=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mnist", "Unknown data set 'mnist'"),
        ("c-mnist --variant hard", "Choose from: complex, simple, spurious"),
        ("c-mnist --size 2", "3 rows or more"),
        ("c-mnist --size 0", "1 or more"),
        ("c-mnist --seed -1", "0 or more"),
        ("c-mnist --config absent.yaml", "absent.yaml"),
        ("c-mnist --size 3 --config strict.json", "Lower 'confidence'"),
        ("c-mnist --size 9 --config far.yaml", "must fit the canvas"),
        ("c-mnist --size 9 --config far.yaml --workers 2", "must fit the canvas"),
        ("c-mnist --pairs 2", "'pairs' is not an option of c-mnist"),
        ("c-mnist --llm-url here", "needs --llm"),
        ("c-mnist --source empty", "holds no MNIST files"),
        ("cub --source empty", "is not CUB-200-2011"),
        ("cub --source absent", "does not exist"),
        ("cub --source strict.json", "neither a folder nor an archive"),
        ("visual-genome --source empty", "is not Visual Genome"),
        ("monumai --source empty", "is not MonuMAI"),
        ("coco-parts --source empty", "holds no masks or boxes"),
        ("coco-parts", "--images"),
    ],
)
def test_bad_input_gets_a_message_and_no_folder(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "strict.json").write_text('{"confidence": 1}')
    (tmp_path / "far.yaml").write_text("transformations: [translation]\nbins: {translation: {far: [0.35, 0.4]}}")
    assert main(["dataset", *arguments.split(), "--out", "out"]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("module", "extra"), [("h5py", "matlab"), ("ijson", "visual-genome"), ("openai", "endpoint")])
def test_a_missing_extra_is_named(module, extra, tmp_path, monkeypatch):
    (tmp_path / "gtsegs_ijcv.mat").write_bytes(b"MATLAB 7.3")
    (tmp_path / "region_graphs.json").write_text("[]")
    (tmp_path / "attributes.json").write_text("[]")
    uses = {
        "h5py": lambda: conceptlens.read_data(tmp_path / "gtsegs_ijcv.mat"),
        "ijson": lambda: conceptlens.build_dataset("visual-genome", tmp_path / "out", source=tmp_path),
        "openai": lambda: EndpointChat("http://localhost:1/v1", "model"),
    }
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(conceptlens.ResourceError, match=f"the extra '{extra}'"):
        uses[module]()
