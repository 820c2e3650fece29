import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from conceptlens import read_data
from conceptlens.localization.teaching.support_set import _support_example
from tests.data.common import write

SIZE = 40, 20
PHOTO = Image.new("RGB", SIZE)
VASE = np.pad(np.ones((8, 10), bool), ((2, 10), (4, 26)))  # from (4, 2) to (14, 10)
BOX, OUTLINE = "1 0.225 0.3 0.25 0.4", "1 0.1 0.1 0.35 0.1 0.35 0.5 0.1 0.5"
CORNERS = [[4, 2], [14, 2], [14, 10], [4, 10]]


def labelme(*shapes, **more):
    listed = [{"label": "vase", "shape_type": kind, "points": points, **more} for kind, points in shapes]
    return {"a.json": json.dumps({"flags": {}, "shapes": listed, "imageWidth": 40, "imageHeight": 20}), "a.png": PHOTO}


def cvat(shapes):
    image = f'<image id="0" name="a.png" subset="Test" width="40" height="20">{shapes}</image>'
    return {"annotations.xml": f"<annotations><version>1.1</version>{image}</annotations>", "images/Test/a.png": PHOTO}


def studio(kind, value, before=(), sized=True):
    result = {"type": kind, "from_name": "x", "value": value} | (
        {"original_width": 40, "original_height": 20} if sized else {}
    )
    skipped = {"was_cancelled": True, "result": []}
    task = {"annotations": [{"result": [*before, result]}, skipped], "data": {"img": "/data/upload/2/0a1b2c3d-a.png"}}
    return {"project.json": json.dumps([task]), "a.png": PHOTO}


def painted():
    Image.new("L", (10, 8), 1).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def bitmask(mask):
    """Black on a transparent ground, as Label Studio writes it."""
    Image.fromarray(np.uint8(mask[..., None] * (0, 0, 0, 255))).save(file := io.BytesIO(), "PNG")
    return {
        "imageDataURL": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}",
        "bitmasklabels": ["vase"],
    }


VERTICES = [{"x": 2.5 * x, "y": 5 * y, "isBezier": False} for x, y in CORNERS]
CREATE_ML = [{"label": "vase", "coordinates": {"x": 9, "y": 6, "width": 10, "height": 8}}]
SETS = {
    "yolo": {"data.yaml": "val: images/val\nnames: [no, vase]", "images/val/a.png": PHOTO, "labels/val/a.txt": BOX},
    "yolo of another machine": {
        "set.yaml": "path: /content/set\ntrain: ../train/images\nnames:\n  1: vase",
        "train/images/a.png": PHOTO,
        "train/labels/a.txt": f"{OUTLINE}\r\n",
    },
    "yolo with a list and poses": {
        "data.yaml": "train: train.txt\nkpt_shape: [2, 3]\nnames: {1: vase}",
        "train.txt": "./images/a.png",
        "images/a.png": PHOTO,
        "labels/a.txt": f"{BOX} 0.2 0.2 2 0.3 0.3 2",
    },
    "yolo beside the photo": {"classes.txt": "jug\nvase", "a.png": PHOTO, "a.txt": f"{BOX} 0.93"},
    "yolo without yaml": {"classes.txt": "jug\nvase", "images/a.png": PHOTO, "labels/a.txt": BOX},
    "labelme, drawn backwards": labelme(("rectangle", [[14, 10], [4, 2]])),
    "labelme polygon": labelme(("polygon", CORNERS), ("line", CORNERS[:2])),
    "labelme mask": labelme(("mask", [[4, 2], [13, 9]]), mask=painted()),
    "cvat": cvat('<box label="vase" xtl="4" ytl="2" xbr="14" ybr="10"/>'),
    "cvat, turned": cvat('<box label="vase" xtl="5" ytl="1" xbr="13" ybr="11" rotation="90"/>'),
    "cvat mask": cvat('<mask label="vase" rle="10, 80" left="4" top="1" width="10" height="9"/>'),
    "label studio, turned": studio(
        "rectanglelabels", {"x": 35, "y": 10, "width": 20, "height": 50, "rotation": 90, "rectanglelabels": ["vase"]}
    ),
    "label studio polygon": studio(
        "polygon",
        {"points": (np.array(CORNERS) * (2.5, 5)).tolist()},
        [{"type": "labels", "value": {"labels": ["vase"]}}],
    ),
    "label studio, turned and without the photo's size": studio(
        "rectanglelabels",
        {"x": 35, "y": 10, "width": 20, "height": 50, "rotation": 90, "rectanglelabels": ["vase"]},
        sized=False,
    ),
    "label studio bitmask": studio("bitmasklabels", bitmask(VASE)),
    "label studio vector": studio("vectorlabels", {"vertices": VERTICES, "closed": True, "vectorlabels": ["vase"]}),
    "cvat's ultralytics export": {
        "data.yaml": "names:\n  1: vase\npath: .\ntrain: train.txt",
        "train.txt": "data/images/train/a.png\n",
        "images/train/a.png": PHOTO,
        "labels/train/a.txt": BOX,
    },
    "create ml": {"train/_a.json": json.dumps([{"image": "a.png", "annotations": CREATE_ML}]), "train/a.png": PHOTO},
    "create ml's other keys": {
        "all.json": json.dumps([{"imagefilename": "a.png", "annotation": CREATE_ML}]).encode("utf-16"),
        "a.png": PHOTO,
    },
    "fiftyone": {
        "labels.json": json.dumps({"labels": {"a": [{"label": "vase", "bounding_box": ["0.1", 0.1, 0.25, 0.4]}]}}),
        "data/a.png": PHOTO,
    },
}


@pytest.mark.parametrize("name", SETS)
def test_every_tool_gives_the_same_region(tmp_path, name):
    places = [write(tmp_path, SETS[name])]
    listing = next(iter(SETS[name]))
    places += [tmp_path / listing] * (listing not in ("a.json", "classes.txt"))
    for place in places:
        [sample] = read_data(place)
        assert (sample.concepts, sample.labels, sample.captions, sample.open().size) == (["vase"], [], [], SIZE)
        assert np.array_equal(sample.mask("vase", SIZE), VASE)


@pytest.mark.parametrize(
    "files",
    [
        labelme(("point", [[10, 15]])),
        studio("keypointlabels", {"x": 25, "y": 75, "keypointlabels": ["vase"]}, sized=False),
        cvat('<points label="vase" points="10.0,15.0"/>'),
        cvat(
            '<skeleton label="body"><points label="vase" points="10,15"/><points label="lid" outside="1" points="0,0"/>'
            "</skeleton>"
        ),
        studio("keypointlabels", {"x": 25, "y": 75, "width": 0.3, "keypointlabels": ["vase"]}),
    ],
)
def test_points_reach_a_support_example(tmp_path, files):
    [sample] = read_data(write(tmp_path, files))
    example = _support_example(["vase", "lid"], False, sample)
    assert (example.points, example.absent) == ({"vase": [(0.25, 0.75)]}, set())


@pytest.mark.parametrize(
    "files",
    [
        cvat('<tag label="vase"/>'),
        studio("choices", {"choices": ["vase"]}),
        {"labels.json": '{"classes": ["jug", "vase"], "labels": {"a": 1}}', "data/a.png": PHOTO},
    ],
)
def test_tags_and_choices_are_labels(tmp_path, files):
    assert [(sample.labels, sample.concepts) for sample in read_data(write(tmp_path, files))] == [(["vase"], None)]


def test_an_ellipse_has_its_area(tmp_path):
    [sample] = read_data(write(tmp_path, cvat('<ellipse label="vase" cx="20" cy="10" rx="15" ry="8"/>')))
    assert (sample.split, sample.mask("vase", SIZE).sum()) == ("test", pytest.approx(np.pi * 15 * 8, rel=0.03))


def test_fiftyone_tells_no_detections_from_no_answer(tmp_path):
    write(tmp_path, {"labels.json": '{"labels": {"a": [], "b": null}}', "data/a.png": PHOTO, "data/b.png": PHOTO})
    assert [sample.concepts for sample in read_data(tmp_path)] == [[], None]


def batch(name):
    return json.dumps([{"image": name, "annotations": CREATE_ML}])


def test_every_export_in_a_folder_is_read(tmp_path):
    write(tmp_path, {f"batch-{n}.json": batch(f"{n}.png") for n in range(25)})
    write(tmp_path, {f"{n}.png": PHOTO for n in range(25)})
    assert [sample.concepts for sample in read_data(tmp_path)] == [["vase"]] * 25


def test_yolos_photo_without_a_file_is_background(tmp_path):
    write(tmp_path, {**SETS["yolo"], "images/val/b.png": PHOTO})
    assert [(sample.split, sample.concepts) for sample in read_data(tmp_path)] == [
        ("validation", ["vase"]),
        ("validation", []),
    ]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (SETS["labelme polygon"], "1 line"),
        ({"a.png": PHOTO, "a.txt": BOX}, "Name their classes in classes.txt"),
        ({"a.png": PHOTO, "old.json": batch("a.png"), "new.json": batch("a.png")}, "repeat a photo, first 'a.png'"),
    ],
)
def test_what_is_left_out_is_said(tmp_path, caplog, files, said):
    read_data(write(tmp_path, files))
    assert said in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (SETS["yolo"] | {"labels/val/a.txt": f"{BOX}\n7 0.5 0.5 0.1 0.1"}, "line 2: class 7 has no name"),
        (SETS["yolo"] | {"labels/val/a.txt": "1 9 6 10 8"}, "line 1: these are not shares"),
        (SETS["yolo"] | {"labels/val/a.txt": "1 0.5 0.5"}, "line 1: not a whole annotation"),
        (cvat('<box label="vase" xtl="4"/>'), r"image 1: not a whole annotation \('ytl' is missing"),
        (labelme(("polygon", [[4, None], *CORNERS])), r"a\.json': a shape's corner is no number"),
        ({"a.png": PHOTO, "test.json": batch("a.png"), "train.json": batch("a.png")}, "both test and train"),
        ({"a.png": PHOTO, "all.json": f"// checked in May\n{batch('a.png')}"}, "line 1: not valid JSON"),
    ],
)
def test_a_broken_annotation_is_named_with_its_place(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        read_data(write(tmp_path, files))


def test_label_studios_curves_and_full_bitmasks_are_read_and_the_rest_is_counted(tmp_path, caplog):
    def read(name, kind, value, **options):
        return read_data(write(tmp_path / name, studio(kind, value, **options)))[0]

    bulging = [{**VERTICES[1], "isBezier": True, "controlPoint1": VERTICES[1], "controlPoint2": {"x": 70, "y": 30}}]
    curved = read("curved", "vector", {"vertices": [VERTICES[0], *bulging, *VERTICES[2:]], "closed": True})
    assert (curved.mask("object", SIZE) >= VASE).all() and curved.mask("object", SIZE)[4, 18]
    assert read("full", "bitmasklabels", bitmask(np.ones_like(VASE))).mask("vase", SIZE).all()
    assert not caplog.messages
    others = [{"type": "magicwand", "value": {"format": "rle", "rle": [1]}}, {"type": "future", "value": {}}]
    assert not read("open", "vectorlabels", {"vertices": VERTICES, "closed": False}, before=others, sized=False).regions
    assert "1 magicwand, 1 future, 1 open vector" in caplog.text


@pytest.mark.parametrize(
    ("table", "concepts"),
    [
        ('image,concept,x,y\na.png,"wing, left",1,2', ["wing, left"]),
        ('image,concept,mask\na.png,"wing; left",a.png', ["wing; left"]),
        ('image,concepts,x,y\na.png,"wing, tail",1,2', ["wing", "tail"]),
        ('image,concept,mask\na.png,"wing, tail",a.png;a.png', ["wing", "tail"]),
        ('image,concept\na.png,"wing, tail"', ["wing", "tail"]),
    ],
)
def test_one_mark_has_one_concept_whatever_its_name_holds(tmp_path, table, concepts):
    [sample] = read_data(write(tmp_path, {"t.csv": table, "a.png": PHOTO}) / "t.csv")
    assert sample.concepts == concepts
    assert [*sample.regions, *(mark.concept for mark in sample.marks)] == ([] if "concept\n" in table else concepts)
