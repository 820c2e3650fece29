import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from conceptlens import read_data
from tests.data.common import orientation, write

PHOTO = Image.new("RGB", (80, 60))
LEFT = np.zeros((60, 80), np.uint8, order="F")
LEFT[:, :10] = 1
RLES = [{"size": [60, 80], "counts": counts} for counts in (coco_mask.encode(LEFT)["counts"].decode(), [0, 600, 4200])]


def areas(sample):
    return {name: sample.mask(name, sample.open().size).sum() for name in sample.regions}


def paletted(values):
    image = Image.fromarray(values)
    image.putpalette([value for index in range(256) for value in (255 - index, index, 0)])
    return image


def voc_xml(*boxes, size=(80, 60)):
    corners = "<bndbox><xmin>{1}</xmin><ymin>{2}</ymin><xmax>{3}</xmax><ymax>{4}</ymax></bndbox>"
    objects = "".join(f"<object><name>{{0}}</name>{corners}</object>".format(*box) for box in boxes)
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


def test_coco_polygons_boxes_and_both_kinds_of_rle(coco):
    file = coco / "annotations" / "instances_val2017.json"
    document = json.loads(file.read_text())
    for number, segmentation in enumerate([*RLES, [0, 0, 10, 0, 10, 60, 0, 60]], 3):
        document["categories"].append({"id": number, "name": f"left {number}"})
        document["annotations"].append({"image_id": "0", "category_id": number, "segmentation": segmentation})
    file.write_text(json.dumps(document), encoding="utf-16")
    sample = read_data(coco).split("val")[0]
    assert (sample.name, len(sample.captions)) == ("val2017/0.png", 2)
    assert areas(sample) == {"cat": 1200, "dog": 1200, "left 3": 600, "left 4": 600, "left 5": 600}
    np.testing.assert_array_equal(sample.mask("left 4", (80, 60)), LEFT)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([{"id": 1}], r"images\[0\].*'file_name'"),
        ([{"id": 1, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}], r"images\[1\]: two images have the id 1"),
        ([{"id": 1, "file_name": "a.jpg"}], r"annotations\[0\].*no width and height"),
    ],
)
def test_broken_coco_is_named_with_its_place(tmp_path, images, message):
    annotations = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 5, 5]}]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cat"}]}
    with pytest.raises(ValueError, match=message):
        read_data(write(tmp_path, {"a.json": json.dumps(document)}))


def test_voc_gives_outlines_where_it_has_them_and_else_boxes(tmp_path, caplog):
    values = LEFT * 16
    values[:, 10:12] = 255
    files = {
        "JPEGImages/a.jpg": PHOTO,
        "JPEGImages/b.jpg": PHOTO,
        "JPEGImages/c.jpg": PHOTO,
        "Annotations/a.xml": voc_xml(("pottedplant", 1, 1, 40, 60)),
        "Annotations/b.xml": voc_xml(("dog", 1, 1, 10, 10), ("dog", 71, 51, 99, 99), ("cat", -30, 1, -20, 9)),
        "SegmentationClass/a.png": paletted(values),
        "ImageSets/Segmentation/val.txt": "a\r\n",
        "ImageSets/Main/train.txt": "a\nb\n",
    }
    write(tmp_path / "VOCdevkit" / "VOC2012", files)
    assert [(sample.split, sample.concepts, areas(sample)) for sample in read_data(tmp_path)] == [
        ("validation", ["potted plant"], {"potted plant": 600}),
        ("train", ["dog"], {"dog": 200}),
        (None, None, {}),
    ]
    assert "Dropped 1 boxes" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        {"class_names.txt": "__ignore__\n_background_\nrust\n", "SegmentationClass/a.png": paletted(LEFT)},
        {
            "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nrust:9,0,9::\n",
            "SegmentationClass/a.png": Image.fromarray(np.dstack([LEFT * 9, LEFT * 0, LEFT * 9])),
        },
    ],
)
def test_voc_masks_with_their_own_classes(tmp_path, files):
    assert areas(read_data(write(tmp_path, {"JPEGImages/a.jpg": PHOTO, **files}))[0]) == {"rust": 600}


@pytest.mark.parametrize(
    ("photo", "xml"), [("a.jpg", "a.XML"), ("gothic/a.jpg", "gothic/xml/a.xml"), ("images/a.jpg", "Annotations/a.xml")]
)
@pytest.mark.parametrize(("size", "corner"), [((80, 60), (20, 10)), ((0, 0), (20, 10)), ((160, 120), (40, 20))])
def test_xml_near_a_photo_gives_its_boxes(tmp_path, photo, xml, size, corner):
    [sample] = read_data(write(tmp_path, {photo: PHOTO, xml: voc_xml(("arch", 1, 1, *corner), size=size)}))
    assert areas(sample) == {"arch": 200}


def test_broken_xml_is_named_with_its_object(tmp_path):
    write(tmp_path, {"a.jpg": "", "a.xml": voc_xml(("arch", 1, 1, 5, 5), ("arch", 1, "", 5, 5))})
    with pytest.raises(ValueError, match=r"a\.xml', object 2.*no bndbox/ymin"):
        read_data(tmp_path)


WITH_VOID = LEFT * 3 + np.roll(LEFT, 10, 1) * 255
MASKS = {
    "ones.png": Image.fromarray(LEFT),
    "bits.png": Image.fromarray(LEFT > 0),
    "white.jpg": Image.fromarray(LEFT * 255),
    "deep.png": Image.fromarray(LEFT.astype(np.uint16) * 300),
    "palette.png": paletted(WITH_VOID),
    "indices.png": Image.fromarray(WITH_VOID),
    "two colours.png": paletted(LEFT * 255),
    "blue.png": Image.fromarray(np.dstack([LEFT * 0, LEFT * 0, LEFT * 255])),
    "layer.png": Image.fromarray(np.dstack([LEFT * 0] * 3 + [LEFT * 255])),
    "doubled.png": Image.fromarray(LEFT.repeat(2, 0).repeat(2, 1)),
}


@pytest.mark.parametrize("cell", [*MASKS, *RLES])
def test_every_way_of_saving_a_mask_reads_the_same(tmp_path, cell):
    write(tmp_path, {"a.png": PHOTO, "t.json": json.dumps([{"image": "a.png", "mask": cell}]), **MASKS})
    np.testing.assert_array_equal(read_data(tmp_path / "t.json")[0].mask("object", (80, 60)), LEFT)


def test_rows_of_one_concept_join_and_a_cell_may_list_masks(tmp_path, caplog):
    table = "image,concepts,mask\na.png,cat,l.png\na.png,cat;dog,r.png;l.png\na.png,owl;wren,l.png\n"
    write(
        tmp_path, {"a.png": PHOTO, "l.png": MASKS["ones.png"], "r.png": Image.fromarray(LEFT[:, ::-1]), "t.csv": table}
    )
    assert areas(read_data(tmp_path / "t.csv")[0]) == {"cat": 1200, "dog": 600}
    assert "masks of 1 rows" in caplog.text


@pytest.mark.parametrize("drawn", ["upright", "as stored", "with its own EXIF"])
def test_masks_line_up_with_a_turned_photo(tmp_path, drawn):
    Image.fromarray(LEFT * 255).save(tmp_path / "a.png", exif=orientation(6))
    mask = Image.fromarray(np.rot90(LEFT, -1) if drawn == "upright" else LEFT)
    mask.save(tmp_path / "m.png", exif=orientation(6 if "EXIF" in drawn else 1))
    [sample] = read_data(write(tmp_path, {"t.csv": "image,mask\na.png,m.png\n"}) / "t.csv")
    np.testing.assert_array_equal(sample.mask("object", (60, 80)), np.asarray(sample.open())[..., 0] > 0)


def test_a_mask_of_another_shape_is_refused(tmp_path):
    write(tmp_path, {"a.png": PHOTO, "m.png": Image.new("L", (60, 80)), "t.csv": "image,mask\na.png,m.png\n"})
    with pytest.raises(ValueError, match=r"60×80 but the image 'a\.png' is 80×60"):
        areas(read_data(tmp_path / "t.csv")[0])


def test_real_slices_are_read_without_opening_a_picture(real_data, monkeypatch):
    voc = read_data(real_data / "voc")  # without XML, only its masks can name the classes
    assert [sample.concepts for sample in voc] == [["aeroplane", "person"], ["aeroplane"], ["tv monitor"], ["train"]]
    monkeypatch.setattr(Image, "open", None)
    coco, cub = read_data(real_data / "coco"), read_data(real_data / "cub")
    assert (len(coco.split("train")), len(coco.split("val")), len(cub)) == (130, 206, 1175)
    assert (len(cub[0].captions), cub[0].labels) == (10, ["Black footed Albatross"])
    assert "fronton" in read_data(real_data / "monumai")[0].regions
    assert len(read_data(real_data / "flickr8k_text").captions()) == 2000
