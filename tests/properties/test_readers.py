import csv
import json
from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask

from conceptlens import read_data
from conceptlens.celf.lists import read_concepts
from modeling_common.images import UnreadableImageError, open_image
from tests.data.common import summary, write
from tests.properties.seeded import seeded

CAPTIONS = st.text("ab 0,;|\t\n\"'\\=#<é€“", max_size=12)
ROWS = st.lists(
    st.tuples(
        st.sampled_from(["a.jpg", "b c.png", "d/é.jpg"]), CAPTIONS, st.sampled_from(["007", "NA", "1e3", "", "é"])
    ),
    min_size=1,
    max_size=5,
)
HEADER = ["image", "caption", "label"]
KNOWN_KEYS = (
    "image caption labels split concepts mask images annotations categories id image_id category_id file_name width "
    "height bbox segmentation size counts columns data entries name members a.jpg"
)
KEYS = st.sampled_from(KNOWN_KEYS.split())
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | KEYS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)


def expected(rows):
    return [
        (name, [caption.strip() for own, caption, _ in rows if own == name],
         list(dict.fromkeys(label for own, _, label in rows if own == name and label)))
        for name in dict.fromkeys(row[0] for row in rows)
    ]  # fmt: skip


@seeded(120)
@given(
    rows=ROWS,
    order=st.permutations(range(3)),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from([[], [["My photos"], []], [["Export", "2024", ""]]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_delimited_table_gives_back_its_rows(
    tmp_path, rows, order, case, title, encoding, delimiter, ending, quoting
):
    with (tmp_path / "t.csv").open("w", encoding=encoding, newline="") as file:
        lines = [[line[column] for column in order] for line in ([*map(case, HEADER)], *rows)]
        csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows([*title, *lines])
    assert summary(read_data(tmp_path / "t.csv")) == expected(rows)


@seeded(40)
@given(rows=ROWS, form=st.sampled_from(["records", "columns", "index", "split", "table", "lines", "parquet", "xlsx"]))
def test_other_tables_give_back_their_rows(tmp_path, rows, form):
    frame = pd.DataFrame(rows, columns=HEADER)
    if form == "parquet":
        frame.to_parquet(path := tmp_path / "t.parquet")
    elif form == "xlsx":
        rows = [(name, caption.lstrip("="), label) for name, caption, label in rows]  # or pandas writes a formula
        pd.DataFrame(rows, columns=HEADER).to_excel(path := tmp_path / "t.xlsx")
    else:
        frame.to_json(path := tmp_path / "t.json", orient=form.replace("lines", "records"), lines=form == "lines")
    assert summary(read_data(path)) == expected(rows)


def read_or_refuse(read, path):
    """Anything but a result or a message that names the file fails the test."""
    try:
        assert len(read(path)) > 0
    except ValueError as error:
        assert path.name in str(error) or "concept list is empty" in str(error)


@seeded(150)
@given(
    start=st.sampled_from(
        [b"", b"image,caption,mask\n", b"caption\tlabels\n", b"a.jpg#0\t", b"concept\n", b"\xff\xfe"]
    ),
    content=st.binary(max_size=20) | st.text("a.,;\t\n\r\"'[]{}:\\/\0~", max_size=20).map(str.encode),
    suffix=st.sampled_from(["csv", "tsv", "txt", "json", "jsonl", "xlsx"]),
)
def test_any_bytes_are_read_or_refused_by_name(tmp_path, start, content, suffix):
    path = write(tmp_path, {f"t.{suffix}": start + content}) / f"t.{suffix}"
    read_or_refuse(read_data, path)
    read_or_refuse(read_concepts, path)


@seeded(100)
@given(document=DOCUMENTS, key=KEYS, role=st.sampled_from(["whole", "cell", "annotation", "entry"]))
def test_any_json_is_read_or_refused_by_name(tmp_path, document, key, role):
    image = {"id": 1, "file_name": "a.jpg", "width": 4, "height": 4}
    annotation = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], key: document}
    wrapped = {
        "whole": document,
        "cell": [{"caption": "x", key: document}],
        "annotation": {"images": [image], "annotations": [annotation], "categories": [{"id": 1, "name": "cat"}]},
        "entry": {"entries": [{"name": "owl", key: document}]},
    }[role]
    path = write(tmp_path, {"t.json": json.dumps(wrapped)}) / "t.json"
    read_or_refuse(read_data, path)
    read_or_refuse(read_concepts, path)


@seeded(30)
@given(mask=arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)), compressed=st.booleans())
def test_both_kinds_of_rle_give_back_their_mask(tmp_path, mask, compressed):
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    counts = np.diff([0, *changes, mask.size]).tolist()
    if compressed:
        counts = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": mask.shape[0], "width": mask.shape[1]}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": {"size": mask.shape, "counts": counts}}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    [sample] = read_data(write(tmp_path, {"a.json": json.dumps(document)}))
    np.testing.assert_array_equal(sample.mask("cat", mask.shape[::-1]), mask)


@seeded(60)
@given(suffix=st.sampled_from(["jpg", "png", "webp", "gif"]), place=st.floats(0, 0.99), byte=st.integers(0, 255))
def test_a_damaged_image_opens_or_is_unreadable(tmp_path, suffix, place, byte):
    Image.linear_gradient("L").resize((16, 8)).save(path := tmp_path / f"a.{suffix}")
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] = byte
    with suppress(UnreadableImageError):
        assert open_image(bytes(content)).mode == "RGB"
