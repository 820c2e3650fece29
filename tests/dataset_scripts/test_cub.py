import shutil
import subprocess
import sys

import pytest
from datasets import load_dataset
from PIL import Image

from conceptlens.workflows.building import build_dataset
from dataset_scripts import cub_builder
from dataset_scripts.cub import attribute_names, attribute_phrase, is_cub, read_cub

FILES = {
    "attributes.txt": "1 has_wing_color::blue\n2 has_bill_shape::dagger\n3 has_eye_color::red\n4 has_size::small",
    "text/001.Blue_Jay/a.txt": "=a <b>blue</b> bird\n\nanother\n",
    "CUB_200_2011/images.txt": "1 001.Blue_Jay/a.jpg\r\n2 001.Blue_Jay/b.jpg\r\n3 001.Blue_Jay/gone.jpg\r\n",
    "CUB_200_2011/classes.txt": "1 001.Blue_Jay",
    "CUB_200_2011/image_class_labels.txt": "1 1\n2 1\n3 1",
    "CUB_200_2011/train_test_split.txt": "1 1\n2 0\n3 1",
    "CUB_200_2011/bounding_boxes.txt": "1 -5 10 100 10\n2 50 0 5 5",
    "CUB_200_2011/parts/parts.txt": "1 left wing\n2 beak",
    "CUB_200_2011/parts/part_locs.txt": "1 1 12.0 14.0 1\n1 2 0.0 0.0 0",
    "CUB_200_2011/attributes/image_attribute_labels.txt": "1 1 1 4 2.0\n1 2 1 3 0 1.5\n1 3 1 2 1.0\n1 4 0 4 1.0",
}


@pytest.fixture
def cub(tmp_path):
    root = tmp_path / "cub"
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    folder = root / "CUB_200_2011" / "images" / "001.Blue_Jay"
    folder.mkdir(parents=True)
    for name in ("a.jpg", "b.jpg"):
        Image.new("RGB", (40, 30)).save(folder / name)
    return root


def test_the_parser_reads_either_folder(cub):
    assert [is_cub(path) for path in (cub, cub / "CUB_200_2011", cub / "text")] == [True, True, False]
    first, second, _ = read_cub(cub)
    assert read_cub(cub / "CUB_200_2011")[0] == first
    assert (first.class_name, first.split, second.split) == ("Blue Jay", "train", "test")
    assert (first.box, second.box) == ((0, 10, 40, 10), None)
    assert first.parts == {"left wing": (12, 14)}
    assert [attribute.certainty for attribute in first.attributes] == ["definitely", "probably", "guessing"]


def test_a_bad_line_is_named(cub):
    (cub / "CUB_200_2011" / "bounding_boxes.txt").write_text("1 0 0 5 5\n2 0 0 5")
    with pytest.raises(ValueError, match=r"bounding_boxes\.txt', line 2"):
        read_cub(cub)


def test_the_parser_does_not_import_datasets():
    code = "import sys, dataset_scripts.cub; sys.exit('datasets' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_pairs_from_the_download_hold_only_sure_attributes(cub, tmp_path, serve, monkeypatch, caplog):
    shutil.make_archive(str(tmp_path / "birds"), "gztar", cub)
    with serve(tmp_path) as url:
        monkeypatch.setattr(cub_builder, "URL", f"{url}/birds.tar.gz?download=1")
        splits = load_dataset(str(build_dataset("cub", tmp_path / "out")))
        monkeypatch.setattr(cub_builder, "URL", f"{url}/absent.tgz")
        with pytest.raises(OSError, match="name the folder as the source"):
            build_dataset("cub", tmp_path / "failed")
    assert splits.num_rows == {"train": 1, "test": 1}
    assert "gone.jpg" in caplog.text
    row = splits["train"][0]
    assert row["concepts"] == ["definitely blue wing", "probably dagger bill"]
    assert row["caption"] == "The bird has definitely blue wing and probably dagger bill."
    assert row["human_captions"] == ["=a <b>blue</b> bird", "another"]
    assert row["parts"] == [{"name": "left wing", "x": 12, "y": 14}]
    assert (row["label"], row["box"]["width"], row["image"].size) == ("Blue Jay", 40, (40, 30))


def test_real_files(shared, tmp_path):
    assert len({attribute_phrase(name) for name in attribute_names(shared / "cub").values()}) == 312
    splits = load_dataset(str(build_dataset("cub", tmp_path / "out", size=12, source=shared / "cub")), streaming=True)
    rows = [row for split in splits.values() for row in split]
    assert len(rows) == 12
    assert {row["image_id"]: len(row["concepts"]) for row in rows if row["concepts"]} == {1993: 31, 1994: 36, 1995: 41}
