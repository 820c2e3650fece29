"""Every reader turns bytes into text in the same way."""

import json

import pytest

from conceptlens import read_data
from conceptlens.cli import main
from tests import tiny
from tests.data.common import summary, write

BOX = "<object><name>café</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
LAYOUTS = {
    "voc": {
        "JPEGImages/é.jpg": b"",
        "Annotations/é.xml": f"<annotation>{BOX}</annotation>",
        "ImageSets/Main/val.txt": "é\r\n",
    },
    "cub": {
        "images.txt": "1 001.Café/a.jpg\n",
        "classes.txt": "1 001.café\n",
        "image_class_labels.txt": "1 1\n",
        "train_test_split.txt": "1 0\n",
        "text/001.Café/a.txt": "café\n",
    },
    "coco": {
        "annotations/captions_val.json": json.dumps(
            {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1, "caption": "café"}]},
            ensure_ascii=False,
        )
    },
    "sidecars": {"val/a.jpg": b"", "val/a.txt": "café", "val/b.jpg": b"", "val/b.txt": ""},
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_in_every_usual_encoding(layout, encoding, tmp_path, caplog):
    files = {name: text.encode(encoding) if isinstance(text, str) else text for name, text in LAYOUTS[layout].items()}
    sample = read_data(write(tmp_path, files))[0]
    assert sample.split == ("test" if layout == "cub" else "validation")
    assert {*(caption.text for caption in sample.captions), *sample.labels, *(sample.concepts or ())} == {"café"}
    assert bool(caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "сова"), ("Shift_JIS", "ふくろう"), ("macroman", "café")])
def test_any_other_encoding_can_be_named(encoding, word, tmp_path, caplog):
    write(tmp_path, {"t.csv": f"image,label\na.jpg,{word}\n".encode(encoding)})
    assert summary(read_data(tmp_path / "t.csv", encoding=encoding)) == [("a.jpg", [], [word])]
    assert not caplog.text


def test_the_flag_holds_for_concept_lists_and_spares_unicode(siglip, tmp_path):
    write(tmp_path, {"сова.png": tiny.noise(), "t.csv": "image\nсова.png\n", "list.txt": "клюв".encode("cp1251")})
    options = ["--concepts", tmp_path / "list.txt", "--model", siglip, "--out", tmp_path, "--encoding", "cp1251"]
    assert main(list(map(str, ["explain", tmp_path / "t.csv", *options]))) == 0
    assert "сова.png,клюв," in (tmp_path / "scores.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("caption\nさくら、ふくろう\n".encode("shift_jis"), None, "--encoding"),
        ("caption\nowl\n".encode("utf-16")[:-1], None, "not text in Unicode"),
        (b"caption\n\xff\n", "ascii", "not text in Unicode or ascii"),
        (b"caption\nowl\n", "klingon", "not an encoding"),
    ],
)
def test_text_that_does_not_fit_is_refused(content, encoding, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_data(write(tmp_path, {"t.csv": content}) / "t.csv", encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_may_start_with_a_curly_quote(encoding, tmp_path):
    write(tmp_path, {"a.jpg": b"", "a.txt": "“Owl” on a sign".encode(encoding)})
    assert summary(read_data(tmp_path)) == [("a.jpg", ["“Owl” on a sign"], [])]
