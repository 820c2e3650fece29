import os

import pytest
from PIL import Image

from conceptlens import read_data
from tests.data.common import summary, write


@pytest.mark.parametrize(
    "expected",
    [
        {"train/owl/1.JPG": ("train", "owl"), "val/wren/2.heic": ("validation", "wren")},
        {"birds/Test_set/owl/1.jpg": ("test", "owl"), "birds/training/1.jpg": ("train",)},
        {"owl/test/1.jpg": ("test", "owl"), "owl/train/2.jpg": ("train", "owl"), "wren/test/3.jpg": ("test", "wren")},
        {"car/1.jpg": (None, "car"), "train/2.jpg": (None, "train")},
        {"test/train/1.jpg": ("test", "train"), "train/train/2.jpg": ("train", "train")},
        {"birds/owl/1.jpg": (None, "owl"), "mammals/cat/2.jpg": (None, "cat")},
        {"all/owl/2019/1.jpg": (None, "owl/2019"), "all/wren/2019/2.jpg": (None, "wren/2019")},
        {"0.jpg": (None,), "owl/1.jpg": (None, "owl"), "owl/more/2.jpg": (None, "owl")},
        {"train/n01/images/1.jpg": ("train", "n01"), "val/images/2.jpg": ("validation",)},
        {"test/cafe\u0301/1.jpg": ("test", "café"), "train/café/2.jpg": ("train", "café")},
        {"#1 best/1.jpg": (None, "#1 best"), "recycle/2.jpg": (None, "recycle")},
        {"=1+1/<b>.jpg": (None, "=1+1")},
    ],
)
def test_sub_folders_give_splits_and_labels(tmp_path, expected):
    clutter = ["__MACOSX/3.png", "._1.JPG", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints/4.png", "@eaDir/5.jpg"]
    clutter += [
        f"{name}/owl/6.jpg" for name in ("#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot", "$Recycle.Bin")
    ]
    data = read_data(write(tmp_path, [*expected, *clutter]))
    assert [(sample.name, (sample.split, *sample.labels)) for sample in data] == list(expected.items())


def test_text_beside_an_image_gives_its_captions(tmp_path):
    texts = {"1.TXT": "an owl\r\n\r\nat night".encode("utf-16"), "2.jpg.txt": "a wren", "3.txt": "0 0.5 0.5 0.2 0.1\n"}
    write(write(tmp_path, ["1.jpg", "2.jpg", "3.jpg"]), texts)
    expected = [("1.jpg", ["an owl", "at night"], []), ("2.jpg", ["a wren"], []), ("3.jpg", [], [])]
    assert summary(read_data(tmp_path)) == expected
    assert summary(read_data(tmp_path / "1.jpg")) == expected[:1]
    assert [len(sample.captions) for sample in read_data(iter(sorted(tmp_path.glob("*.jpg"))))] == [2, 1, 0]


def test_links_are_followed_once_and_a_broken_one_is_named(tmp_path):
    root = write(tmp_path, ["data/owl/1.jpg", "elsewhere/2.jpg"]) / "data"
    links = {"wren": "../elsewhere", "alias": "owl", "owl/up": "../..", "owl/loop": "..", "owl/gone.jpg": "nowhere"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    data = read_data(root)
    assert [sample.name for sample in data] == ["owl/1.jpg", "owl/gone.jpg", "wren/2.jpg"]
    with pytest.raises(OSError, match=r"gone\.jpg' does not exist"):
        data[1].content_hash()


def test_names_that_are_not_utf8_stay_distinct_and_printable(tmp_path):
    try:
        write(tmp_path, {os.fsdecode(name): Image.new("RGB", (3, 2)) for name in (b"\xe9/\xe8.png", b"\xe9/\xea.png")})
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    data = read_data(tmp_path)
    assert summary(data) == [(r"\xe9/\xe8.png", [], [r"\xe9"]), (r"\xe9/\xea.png", [], [r"\xe9"])]
    assert data[0].open().size == (3, 2)


@pytest.mark.parametrize(
    "files",
    [
        {"Metadata.CSV": "file_name,text\ntrain/a.jpg,x\ntest/b.jpg,y\n"},
        {
            "train/metadata.csv": "file_name,text\na.jpg,x\n",
            "test/metadata.jsonl": '{"file_name": "b.jpg", "text": "y"}',
        },
        {"train.csv": "text\nx\n", "test.jsonl": '{"text": "y"}'},
        {
            "Flickr8k.token.txt": "a.jpg#0\tx\nb.jpg#0\ty\n",
            "Flickr_8k.trainImages.txt": "a.jpg\n",
            "Flickr_8k.testImages.txt": "b.jpg\n",
        },
    ],
)
def test_a_folder_with_tables(tmp_path, files):
    data = read_data(write(tmp_path, files))
    assert {sample.split: sample.captions[0].text for sample in data} == {"train": "x", "test": "y"}


def test_an_unpacked_archive_is_recognised_below_its_top_folder(tmp_path):
    write(tmp_path, {"__MACOSX/set/._a.jpg": "", "set/a.jpg": "", "set/metadata.csv": "file_name,text\na.jpg,x\n"})
    assert summary(read_data(tmp_path)) == [("a.jpg", ["x"], [])]


def test_what_is_left_out_or_doubtful_is_said(tmp_path, caplog):
    read_data(write(tmp_path, ["train/Owl/1.jpg", "test/owl/2.jpg", "test/owl/3.CR2", "captions.csv"]))
    for said in ("3.CR2", "captions.csv' is not read", "['Owl', 'owl']"):
        assert said in caplog.text


@pytest.mark.parametrize(("path", "message"), [("", "DATA is empty"), ("{}/x.csv", "not exist"), ("{}", "no images")])
def test_nothing_to_read(tmp_path, path, message):
    with pytest.raises((ValueError, OSError), match=message):
        read_data(path.format(tmp_path))
