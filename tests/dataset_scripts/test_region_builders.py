import json
import shutil

import numpy as np
import pytest
from datasets import load_dataset
from PIL import Image
from pycocotools.coco import COCO

from conceptlens.workflows.building import build_dataset
from dataset_scripts import monumai_builder


def built(name, out, **options):
    splits = load_dataset(str(build_dataset(name, out, **options)), "default", streaming=True)
    return {row["image_id"]: {**row, "split": split} for split, rows in splits.items() for row in rows}


def monument(root, name, photo_size, boxes, orientation=1):
    folder = root / "OD-MonuMAI" / "MonuMAI_dataset" / "Gothic"
    (folder / "xml").mkdir(parents=True, exist_ok=True)
    objects = "".join(
        f"<object><name>{element}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax>"
        "</bndbox></object>"
        for element, a, b, c, d in boxes
    )
    (folder / "xml" / f"{name}.xml").write_text(
        f"<annotation><folder>04.barroco</folder><size><width>80</width><height>40</height></size>{objects}</annotation>"
    )
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", photo_size).save(folder / f"{name}.JPG", exif=exif)
    return folder / f"{name}.JPG"


def test_monumai_from_the_download(tmp_path, serve, monkeypatch, caplog):
    arch = [("arco-apuntado", -4, 10, 20, 30)]
    root = tmp_path / "source"
    monument(root, "plain", (80, 40), [*arch, ("serliana", 90, 0, 99, 9)])
    monument(root, "shrunk", (40, 20), arch)
    monument(root, "turned", (40, 80), arch, orientation=6)
    monument(root, "misfit", (40, 80), arch)
    cut = monument(root, "cut", (80, 40), arch)
    cut.write_bytes(cut.read_bytes()[:-30])
    shutil.make_archive(str(tmp_path / "HEAD"), "zip", root)
    with serve(tmp_path) as url:
        monkeypatch.setattr(monumai_builder, "URL", f"{url}/HEAD.zip")
        rows = built("monumai", tmp_path / "out")
    assert sorted(rows) == ["plain", "shrunk", "turned"]
    assert all(word in caplog.text for word in (": misfit", ": cut", "serliana"))
    for row in rows.values():
        assert (row["label"], row["concepts"]) == ("Gothic", ["pointed arch"])
        width, height = row["image"].size
        expected = np.zeros((height, width), bool)
        expected[height // 4 : 3 * height // 4, : width // 4] = True
        assert np.array_equal(row["masks"][0], expected)
        assert row["boxes"][0]["width"] == width / 4


def test_a_broken_xml_file_is_named(tmp_path):
    (tmp_path / "bad.xml").write_text("<annotation><object>")
    with pytest.raises(ValueError, match=r"bad\.xml"):
        build_dataset("monumai", tmp_path / "out", source=tmp_path)


def annotate(path, names, part):
    path.parent.mkdir(parents=True, exist_ok=True)
    outline = [[2, 2, 12, 2, 12, 8, 2, 8]]
    document = {
        "images": [{"id": i, "file_name": name, "width": 20, "height": 10} for i, name in enumerate(names)],
        "annotations": [{"image_id": i, "category_id": 0, "segmentation": outline} for i in range(len(names))],
        "categories": [{"id": 0, "name": part}],
    }
    path.write_text(json.dumps(document))


def photograph(path, colour="black"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20, 10), colour).save(path)


def test_partimagenetpp_layout(tmp_path):
    source, photos = tmp_path / "parts", tmp_path / "imagenet"
    for synset, part in (("n00000001", "fin"), ("n00000002", "wheel")):
        names = [f"{synset}/{synset}_{i}.JPEG" for i in range(2)]
        annotate(source / "json" / f"{synset}.json", names, part)
        for name in names:
            photograph(photos / name)
    (source / "discarded_data.json").write_text('[{"file_name": "n00000002_1.JPEG"}]')
    with pytest.raises(ValueError, match="--images"):
        built("coco-parts", tmp_path / "out", source=source)
    rows = built("coco-parts", tmp_path / "out", source=source, images=photos).values()
    found = sorted((row["label"], *row["concepts"]) for row in rows)
    assert found == [("n00000001", "fin"), ("n00000001", "fin"), ("n00000002", "wheel")]
    assert all(np.asarray(row["masks"][0])[2:8, 2:12].sum() == np.sum(row["masks"][0]) == 60 for row in rows)


def test_splits_that_share_file_names_keep_their_own_photos(tmp_path):
    for split, colour in (("train", "red"), ("val", "blue")):
        annotate(tmp_path / "parts" / "annotations" / f"{split}.json", ["1.png"], "tail")
        photograph(tmp_path / "parts" / "images" / split / "1.png", colour)
    splits = load_dataset(str(build_dataset("coco-parts", tmp_path / "out", source=tmp_path / "parts")))
    colours = {split: rows[0]["image"].getpixel((0, 0)) for split, rows in splits.items()}
    assert colours == {"train": (255, 0, 0), "validation": (0, 0, 255)}


def test_real_monumai(shared, tmp_path):
    rows = built("monumai", tmp_path / "out", source=shared / "monumai")
    styles = {name[0]: row["label"] for name, row in rows.items()}
    assert styles == {"B": "Baroque", "G": "Gothic", "M": "Hispanic-Muslim", "R": "Renaissance"}
    assert np.sum(rows["Gcasa_zafra_granada3"]["masks"][0]) == (1103 - 324) * (815 - 557)
    with pytest.raises(ValueError, match="gives no MonuMAI rows"):
        built("monumai", tmp_path / "none", source=shared / "monumai" / "xml_only")
    with pytest.raises(ValueError, match="is not MonuMAI"):
        built("monumai", tmp_path / "none", source=shared / "voc")


def test_real_coco_masks_equal_the_reference_tools(shared, tmp_path):
    path = shared / "coco" / "annotations" / "instances_val2017.json"
    reference = COCO(path)
    rows = built("coco-parts", tmp_path / "out", source=path, size=10)
    assert [row["split"] for row in rows.values()] == ["validation"] * 10
    for name, row in rows.items():
        for concept, mask in zip(row["concepts"], row["masks"], strict=True):
            ids = reference.getAnnIds([int(name.removesuffix(".jpg"))], reference.getCatIds([concept]))
            assert np.array_equal(mask, np.any([reference.annToMask(a) for a in reference.loadAnns(ids)], axis=0))
