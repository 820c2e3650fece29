import json

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from conceptlens import read_data
from tests.data.common import summary, write

ROWS = [
    ["photos/a.png", "A café, with “quotes”", "007"],
    ["photos/b.png", "two\nlines; one cell", "NA"],
    ["photos/a.png", "a second caption", "007"],
]
EXPECTED = [
    ("photos/a.png", ["A café, with “quotes”", "a second caption"], ["007"]),
    ("photos/b.png", ["two\nlines; one cell"], ["NA"]),
]
FRAME = pd.DataFrame(ROWS, columns=["image", "caption", "label"])
CSV = FRAME.to_csv(index=False)
WRITERS = {
    "plain.csv": lambda path: FRAME.to_csv(path, index=False),
    "indexed.csv": lambda path: FRAME.to_csv(path, encoding="utf-8-sig", lineterminator="\r\n"),
    "excel.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", encoding="cp1252"),
    "unicode.txt": lambda path: FRAME.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "hinted.csv": lambda path: path.write_text("sep=|\n" + FRAME.to_csv(index=False, sep="|")),
    "titled.CSV": lambda path: path.write_text(
        "My photos,,\n\n"
        + FRAME.to_csv(index=False, header=["fileName", " CAPTION", "Class"]).replace("/", "\\")
        + ",,\n"
    ),
    "pasted.csv": lambda path: path.write_text(f"```csv\n{CSV}```\n"),
    "joined.csv": lambda path: path.write_text(
        "".join("\ufeff" + f.to_csv(index=False) for f in (FRAME[:1], FRAME[1:]))
    ),
    "padded.csv": lambda path: path.write_text(CSV.replace("NA", "NA\0").replace("a second", "a\xa0second")),
    "decomposed.csv": lambda path: path.write_text(CSV.replace("é", "e\u0301")),
    "records.json": lambda path: FRAME.to_json(path, orient="records"),
    "columns.json": FRAME.to_json,
    "index.json": lambda path: FRAME.to_json(path, orient="index"),
    "split.json": lambda path: FRAME.to_json(path, orient="split"),
    "schema.json": lambda path: FRAME.to_json(path, orient="table"),
    "lists.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "lines.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "indented.jsonl": lambda path: path.write_text(
        "\n".join(json.dumps(r, indent=2) for r in FRAME.to_dict("records"))
    ),
    "table [1].parquet": FRAME.to_parquet,
    "book.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_way_of_saving_a_table_reads_the_same(tmp_path, name):
    WRITERS[name](tmp_path / name)
    data = read_data(tmp_path / name)
    assert summary(data) == EXPECTED
    assert data[1].source == tmp_path / "photos" / "b.png"


def test_frames_and_lists_of_dicts_read_the_same():
    for data in (FRAME, FRAME.convert_dtypes().set_index("image"), FRAME.to_dict("records")):
        assert summary(read_data(data)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "image,caption\na.png,red, round\n", "line 2: 3 cells under 2"),
        ("t.csv", 'image,caption\na.png,"open\nb.png,x\n', "line 2.*Close the quotation"),
        ("t.csv", "id,notes\n1,x\n", "--caption-column"),
        ("t.csv", "image,Caption,caption\na,b,c\n", "two columns"),
        ("t.csv", "image,split\na.png,spare\n", "line 2: 'spare' is not a split"),
        ("t.csv", "image,split\na.png,train\na.png,test\n", "line 3.*both train and test"),
        ("t.csv", "caption\ncafé\n".encode() + "café\n".encode("cp1252"), "line 3: not UTF-8"),
        ("t.csv", "image,label\na.png,[0 1 1]\nb.png,[1 0]\nc.png,[1 0 0]\n", "line 3: most labels are lists of 3"),
        ("t.csv", "image,label\na.png,[0 1 1]\nb.png,[1 0 0]\nc.png,[1 o 0]\n", "line 4: most labels are lists of 3"),
        ("t.csv", "image,caption\n", "no images or rows"),
        ("t.csv", "1,an owl\n2,a wren\n", "add a row of headings"),
        ("t.txt", "a.jpg#0\tan owl\nin a tree\n", "line 2: expected 'image.jpg#0"),
        ("t.jsonl", '{"caption": "a"}\n{"caption": \n', "line 2: not valid JSON"),
        ("t.jsonl", '{"caption": "a"}\n\n{"caption": {"en": "b"}}\n', r"line 3: .*keys \['en'\]"),
        ("t.json", '[{"image": ["a.jpg", "b.jpg"]}]', "record 1.*a row of its own"),
        ("t.xlsx", "image,caption\n", "not a whole xlsx"),
        ("t.ods", "", "Save it as xlsx or CSV"),
        ("t.zip", "", "Unpack it"),
    ],
)
def test_a_broken_file_is_named_with_its_place(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}|{message}.*{name}"):
        read_data(write(tmp_path, {name: content}) / name)


@pytest.mark.parametrize(
    ("name", "content", "captions"),
    [
        ("one.csv", "caption\nred, round; small\ncaption\n", ["red, round; small", "caption"]),
        ("bare.txt", 'A dog, a photo\n\n"Hi" on a wall\ntext\n', ["A dog, a photo", '"Hi" on a wall', "text"]),
        ("unquoted.tsv", 'image\tcaption\na.jpg\t"Big owl\nb.jpg\tabout 5"\n', ['"Big owl', 'about 5"']),
        ("numbered.csv", "image,caption_1,caption_2,caption_3\na.jpg,x,,y\n", ["x", "y"]),
        ("twice.csv", "image,caption\na.jpg,x\na.jpg,x\nb.jpg,\n", ["x", "x", ""]),
        ("pandas.csv", 'image,captions\na.jpg,"[\'x, y\', ""it\'s""]"\n', ["x, y", "it's"]),
        ("numpy.csv", "image,captions\na.jpg,['x' 'y']\nb.jpg,[sic] an owl\n", ["x", "y", "[sic] an owl"]),
        ("mapping.json", '{"a.jpg": "x", "b.jpg": ["y", "z"]}', ["x", "y", "z"]),
        ("strings.json", '["x", "cut \\ud83d"]', ["x", "cut ?"]),
        (
            "karpathy.json",
            '{"images": [{"filename": "a.jpg", "split": "restval", "sentences": [{"raw": "x"}]}]}',
            ["x"],
        ),
        ("spelt.jsonl", '{"caption": "x"}\n{"Caption": "y"}\n', ["x", "y"]),
        ("tokens.txt", 'a.jpg#0\tA " dog\na.jpg#1 A cat\nb.jpg.1#0\n', ['A " dog', "A cat", ""]),
        ("resaved.token", '"a.jpg#0";"A "" dog"\na.jpg#1,A cat\n', ['A " dog', "A cat"]),
    ],
)
def test_captions_in_their_many_shapes(tmp_path, name, content, captions):
    assert [caption.text for _, caption in read_data(write(tmp_path, {name: content}) / name).captions()] == captions


@pytest.mark.parametrize(
    ("column", "cells", "labels"),
    [
        ("labels", ["cat; dog", "owl|wren"], [["cat", "dog"], ["owl", "wren"]]),
        ("label", ["cat", "dog", "cat, dog", "tench, Tinca"], [["cat"], ["dog"], ["cat", "dog"], ["tench, Tinca"]]),
        ("label", ["[1, 2]", "[3 4]", "[]"], [["1", "2"], ["3", "4"], []]),
        ("label", [0, None, 2.5], [["0"], [], ["2.5"]]),
        ("label", [np.array([1, 2]), ("barn\xa0 owl",)], [["1", "2"], ["barn owl"]]),
    ],
)
def test_label_cells(column, cells, labels):
    assert [sample.labels for sample in read_data(pd.DataFrame({"caption": "x", column: cells}))] == labels


def test_named_columns(tmp_path):
    frame = pd.DataFrame({"notes": ["x", None], "text": ["y", "z"], "set": ["A", "B"]})
    data = read_data(frame, columns={"caption": "notes", "split": "none", "group": "Set"})
    assert [(sample.captions[0].text, sample.split, sample.group) for sample in data] == [
        ("x", None, "A"),
        ("", None, "B"),
    ]
    with pytest.raises(ValueError, match=r"no columns.*--label-column"):
        read_data(write(tmp_path, ["a.jpg"]), columns={"label": "kind"})


def test_a_workbook_reads_as_the_spreadsheet_shows_it(tmp_path):
    book = Workbook()
    book.active.append(["Notes on the photos"])
    train, test = book.create_sheet("Train"), book.create_sheet("Test")
    for row in (["image", "label"], ["a.jpg", "owl"], ["b.jpg"], ["c.jpg", 7]):
        train.append(row)
    train.merge_cells("B2:B3")
    train["B4"].number_format = "000"
    for row in (["Class", "File"], [True, "d.jpg"]):
        test.append(row)
    book.save(tmp_path / "book.xlsx")
    found = [(sample.name, *sample.labels, sample.split) for sample in read_data(tmp_path / "book.xlsx")]
    assert found == [
        ("a.jpg", "owl", "train"),
        ("b.jpg", "owl", "train"),
        ("c.jpg", "007", "train"),
        ("d.jpg", "TRUE", "test"),
    ]


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("Photos\\IMG_1.jpg", "photos/img_1.JPG"),
        ("café.jpg", "cafe\u0301.jpg"),
        ("a.jpg", "Images/a.jpg"),
        ("17", "train/17.png"),
        ('"C:\\Users\\me\\birds\\owl\\a.jpg"', "owl/a.jpg"),
        ("file://{root}/a%20b.jpg", "a b.jpg"),
    ],
)
def test_paths_written_on_another_system_find_their_file(tmp_path, cell, file):
    write(tmp_path, {file: b"the picture", "train.json": json.dumps([{"image": cell.format(root=tmp_path)}])})
    assert read_data(tmp_path / "train.json")[0].source.read_bytes() == b"the picture"


def test_a_missing_file_is_never_replaced_by_a_lookalike(tmp_path):
    write(tmp_path, ["dogs/1.jpg", "1.jpg", "2.jpg", "2.png"])
    write(tmp_path, {"t.csv": "image\ncats/1.jpg\n2\nhttps://example.invalid/1.jpg\n"})
    for sample, cause in zip(read_data(tmp_path / "t.csv"), ["does not exist"] * 2 + ["is a URL"], strict=True):
        with pytest.raises(OSError, match=cause):
            sample.open()
