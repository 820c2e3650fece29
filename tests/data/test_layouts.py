"""Tables and folders as data sets really come, their look-alikes, and what the commands say of them."""

import json

import pytest
from PIL import Image

from conceptlens import read_data
from conceptlens.celf.lists import listed_vocabulary, read_concepts
from conceptlens.cli import main
from tests.data.common import summary, write

PHOTOS = ["a.jpg", "b.jpg", "c.jpg"]
SEVERAL = [["rust"], ["rust", "dent"], ["dent"]]


def table(tmp_path, text, name="t.csv", photos=PHOTOS, **columns):
    return read_data(write(write(tmp_path, photos), {name: text}) / name, columns=columns)


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("t.csv", 'image,label\na.jpg,"[1,0]"\nb.jpg,"[1,1]"\nc.jpg,"[0,0]"', [["0"], ["0", "1"], []]),
        ("t.csv", "image,target\na.jpg,[0. 0. 1.]\nb.jpg,[1. 1. 0.]\nc.jpg,0 1 0", [["2"], ["0", "1"], ["1"]]),
        ("t.csv", 'image,label\na.jpg,"[0,1]"\nb.jpg,"[1,4,7]"\nc.jpg,[0]', [["0", "1"], ["1", "4", "7"], ["0"]]),
        ("t.csv", "image,age,rust,dent\na.jpg,1,1,0\nb.jpg,34,1,1\nc.jpg,0,0,1", SEVERAL),
        ("t.csv", "image;rust;dent\na.jpg;1,0;-1,0\nb.jpg;TRUE;1.0\nc.jpg;;1", SEVERAL),
        ("t.csv", "image,text,blurry,checked\na.jpg,x,1,0\nb.jpg,y,0,1\nc.jpg,z,0,0", [[], [], []]),
        ("t.csv", "image,rust,dent\na.jpg,1.0e+00,NaN\nb.jpg,1.0e+00,1\nc.jpg,0.0e+00,1", SEVERAL),
        ("t.txt", "3\nrust dent \na.jpg  1 -1\nb.jpg  1  1\nc.jpg -1  1\n", SEVERAL),
        ("t.csv", "image,labels\na.jpg,rust\nb.jpg,rust dent\nc.jpg,dent", SEVERAL),
        ("t.csv", "image,label\na.jpg,rust\nb.jpg,rust dent\nc.jpg,dent", [["rust"], ["rust dent"], ["dent"]]),
        ("t.csv", "image,labels\na.jpg,owl\nb.jpg,barn owl\nc.jpg,owl", [["owl"], ["barn owl"], ["owl"]]),
        ("t.csv", "a.jpg,text\nb.jpg,photo\nc.jpg,chart", [["text"], ["photo"], ["chart"]]),
        ("t.txt", "a.jpg barn owl\nb.jpg wren\nc.jpg wren", [["barn owl"], ["wren"], ["wren"]]),
        ("t.txt", "image label\na.jpg barn owl\nb.jpg wren\nc.jpg wren", [["barn owl"], ["wren"], ["wren"]]),
        ("t.txt", "7\ta.jpg\n8\tb.jpg\n7\tc.jpg", [["7"], ["8"], ["7"]]),
        ("t.csv", "image_id,label_name,comment\na,owl,dim\nb,owl,\nc,wren,", [["owl"], ["owl"], ["wren"]]),
    ],
)
def test_labels(tmp_path, name, text, labels):
    data = table(tmp_path, text, name)
    assert [(sample.name, sample.labels) for sample in data] == list(zip(PHOTOS, labels, strict=True))
    assert any(sample.captions for sample in data) == (",text," in text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "image_name| comment_number| comment\na.jpg| 0| a dim, cold barn"),
        ("t.tsv", "filepath\ttitle\na.jpg\ta dim, cold barn"),
        ("t.csv", 'image,title,caption\na.jpg,Barn,"a dim, cold barn"'),
        ("t.txt", "a.jpg a dim, cold barn"),
        ("t.tsv", "a.jpg\ta dim, cold barn"),
    ],
)
def test_captions(tmp_path, name, text):
    assert summary(table(tmp_path, text, name)) == [("a.jpg", ["a dim, cold barn"], [])]


@pytest.mark.parametrize(
    ("text", "columns", "count"),
    [
        ("image,report\nKnee X-ray,swelling\nKnee X-ray,a cyst", {}, 2),
        ("image_id,report\n7,swelling\n7,a cyst", {}, 2),
        ("image_id,report\n7,swelling\n7,a cyst", {"image": "image_id"}, 1),
        ("image,report\nmy knee.png,swelling\nmy knee.png,a cyst", {}, 1),
    ],
)
def test_rows_merge_only_by_a_photos_name(tmp_path, text, columns, count):
    assert len(table(tmp_path, text, **columns)) == count


@pytest.mark.parametrize(
    ("cell", "photos", "found"),
    [
        ("a.jpg", ["train/a.jpg", "test/b.jpg", "masks/a.jpg"], "train/a.jpg"),
        ("a", ["part_1/b.jpg", "part_2/images/a.jpg"], "part_2/images/a.jpg"),
        ("owl/a.jpg", ["train/owl/a.jpg", "train/wren/a.jpg"], "train/owl/a.jpg"),
        ("set/train/a.jpg", ["train/a.jpg"], "train/a.jpg"),
        ("/no-such-drive/mine/images/a.jpg", ["images/a.jpg"], "images/a.jpg"),
        ("/data/upload/12/9f00ab12-a.jpg", ["images/a.jpg"], "images/a.jpg"),
        ("http://localhost:8080/data/local-files/?d=set/my%20a.jpg", ["my a.jpg"], "my a.jpg"),
        ("a.jpg", ["train/a.jpg", "test/a.jpg"], None),
        ("a.jpg", ["images/b.jpg", "thumbnails/a.jpg", "thumbnails/b.jpg"], None),
        ("owl/a.jpg", ["wren/a.jpg"], None),
    ],
)
def test_a_photo_is_found_where_only_one_fits(tmp_path, cell, photos, found):
    [sample] = table(tmp_path / "set", f"image,label\n{cell},owl", photos=photos)
    assert (sample.name if sample.source.exists() else None) == found


def test_a_stray_cell_among_yes_and_no_is_named(tmp_path, caplog):
    table(tmp_path, "image,rust,dent,chip\na.jpg,1,0,0\nb.jpg,1,1,#REF!\nc.jpg,0,1,1")
    assert "'chip' is no class, as 'b.jpg' has neither" in caplog.text


def test_a_folder_column_tells_namesakes_apart(tmp_path):
    rows = [{"filepath": folder, "filename": "a.jpg", "sentences": [{"raw": folder}]} for folder in ("x", "y")]
    data = table(tmp_path, json.dumps({"images": rows}), "t.json", ["x/a.jpg", "y/a.jpg"])
    assert summary(data) == [("x/a.jpg", ["x"], []), ("y/a.jpg", ["y"], [])]


@pytest.mark.parametrize(
    "expected",
    [
        {"seg_test/seg_test/sea/1.jpg": ("test", "sea"), "seg_train/seg_train/sea/2.jpg": ("train", "sea")},
        {"Train Photos/owl/1.jpg": ("train", "owl"), "Val Photos/owl/2.jpg": ("validation", "owl")},
        {"blood_test/1.jpg": (None, "blood_test"), "steam_train/2.jpg": (None, "steam_train")},
        {"forged/1.jpg": (None, "forged"), "valid/2.jpg": (None, "valid")},
        {"images/1.jpg": (None,), "test/2.jpg": ("test",)},
        {"00000/000000007.jpg": (None,), "00012/000120003.jpg": (None,)},
        {"00000/00000_00001.ppm": (None, "00000"), "00001/00001_00002.ppm": (None, "00001")},
        {"1/1001.jpg": (None, "1"), "2/2001.jpg": (None, "2")},
        {"helmets/1.jpg": (None, "helmets"), "masks/1.jpg": (None, "masks")},
    ],
)
def test_a_folder_is_a_class_only_if_it_names_one(tmp_path, expected):
    assert {s.name: (s.split, *s.labels) for s in read_data(write(tmp_path, list(expected)))} == expected


@pytest.mark.parametrize("mask", ["masks/a.png", "masks/a_mask.tif", "labels/a.png"])
def test_masks_beside_images(tmp_path, mask):
    white = Image.new("L", (3, 2), 255)
    [sample] = read_data(write(tmp_path, {"images/a.jpg": white, mask: white}))
    assert (sample.labels, sample.mask("object", (3, 2)).sum()) == ([], 6)


@pytest.mark.parametrize(
    ("first", "second", "warns"),
    [
        ("barn owl", "Barn_owl.", True),
        ("owl", "\uff4f\uff57\uff4c", True),
        ("owl", "owl\u200b", True),
        ("1", "-1", False),
        ("C", "C++", False),
    ],
)
def test_labels_that_are_spelt_almost_alike_are_named(tmp_path, caplog, first, second, warns):
    table(tmp_path, f"image,label\na.jpg,{first}\nb.jpg,{second}")
    assert (str(sorted([first, second])) in caplog.text) == warns


@pytest.mark.parametrize(
    ("name", "text", "concepts"),
    [
        ("c.json", '{"owl": ["a flat, round face", "talons"], "hawk": ["talons"]}', ["a flat, round face", "talons"]),
        ("c.txt", "1 has_fin_color::pale_red\n2 has_snout_shape::blunt", ["pale red fin", "blunt snout"]),
        ("c.txt", "1 fin\n2 gill\n3 scales", ["fin", "gill", "scales"]),
        ("c.txt", "1 wheel\n2 wheels\n3 wheels", ["1 wheel", "2 wheels", "3 wheels"]),
        ("c.txt", "4 door car\n2 seat sofa", ["4 door car", "2 seat sofa"]),
    ],
)
def test_concept_lists_as_papers_publish_them(tmp_path, name, text, concepts):
    path = write(tmp_path, {name: text}) / name
    assert read_concepts(path) == listed_vocabulary(path).names == concepts


def test_a_command_says_what_it_read_before_any_model_loads(tmp_path, capsys):
    text = "image,label,split,site,pred\na.jpg,owl,train,x,owl\ngone.jpg,wren,test,y,owl"
    write(write(tmp_path, PHOTOS), {"metadata.csv": text, "boxes.xml": "<boxes/>", "README.txt": "Hello."})
    assert main(["audit", str(tmp_path), "--model", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    first, second = capsys.readouterr().err.splitlines()[:2]
    assert first.endswith(
        f"2 photos (50% not found, such as '{tmp_path / 'gone.jpg'}'); 2 classes (owl, wren); 1 train, 1 test."
    )
    assert second == "Not used: the columns site; the files boxes.xml."
