import json

import pandas as pd
import pytest

from conceptlens import InputError, ResourceError
from conceptlens.data.class_lists import read_classes

NAMES = ["oak", "elm", "ash", "elm", "yew"]
DISTINCT = ["oak", "elm", "ash"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "oak\nelm\nash\nelm\nyew\n"),
        ("a.txt", "oak, elm, ash, elm, yew"),
        ("a.txt", "0 oak\n1 elm\n2 ash\n3 elm\n4 yew"),
        ("a.txt", "4: yew\n3: elm\n2: ash\n1: elm\n0: oak"),
        ("a.txt", "1. oak\n2. elm\n3. ash\n4. elm\n5. yew"),
        ("a.txt", "{0: 'oak',\n 1: 'elm',\n 2: 'ash',\n 3: 'elm',\n 4: 'yew'}"),
        ("a.txt", "\n".join(f"n0000000{at} {name}" for at, name in enumerate(NAMES))),
        ("a.csv", "class\noak\nelm\nash\nelm\nyew"),
        ("a.csv", "oak\nelm\nash\nelm\nyew"),
        ("a.csv", "1,elm\n0,oak\n2,ash\n3,elm\n4,yew"),
        ("a.csv", "id,name\n1.0,elm\n0.0,oak\n2.0,ash\n3.0,elm\n4.0,yew"),
        ("a.csv", "Class Name;Index;Note\nyew;4;\noak;0;old\nelm;1;\nash;2;\nelm;3;"),
        ("a.json", json.dumps(NAMES)),
        ("a.json", json.dumps(dict(reversed(list(enumerate(NAMES)))))),
        ("a.json", json.dumps({at: [f"id{at}", name] for at, name in enumerate(NAMES)})),
        ("a.json", json.dumps({"model_type": "vit", "id2label": dict(enumerate(NAMES))})),
        ("a.json", json.dumps({"categories": [{"id": 3 * at, "name": name} for at, name in enumerate(NAMES)]})),
        ("a.yaml", "nc: 5\nnames:\n  0: oak\n  1: elm\n  2: ash\n  3: elm\n  4: yew"),
    ],
)
def test_a_file_gives_its_classes_in_order_with_their_repeats(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_classes(tmp_path / name).names == NAMES


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("oak,elm,ash,elm,yew", NAMES),
        (tuple(NAMES), NAMES),
        ({"ash": 2, "oak": 0, "elm": 1}, DISTINCT),
        ({"ash": "2", "oak": "0", "elm": "1"}, DISTINCT),
        ({2: "ash", 0: "oak", 1: "elm"}, DISTINCT),
        ({"0": 0, "2": 2, "10": 1}, ["0", "10", "2"]),
        ({"0": "0", "2": "2", "1": "10"}, ["0", "10", "2"]),
        (range(3), ["0", "1", "2"]),
    ],
)
def test_python_gives_them_as_a_list_or_as_either_mapping(given, names):
    assert read_classes(given).names == names


@pytest.mark.parametrize(
    "names",
    [
        ["1 mm", "2 mm", "3 mm"],
        ["1 star", "2 stars"],
        ["0", "1", "10", "2"],
        ["1,5 mm", "2,5 cm"],
        ["tench, Tinca tinca", "hen"],
    ],
)
def test_numbers_and_commas_within_names_stay(tmp_path, names):
    (tmp_path / "a.txt").write_text("\n".join(names))
    pd.DataFrame({"id": range(len(names)), "name": names}).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_classes(tmp_path / "a.txt").names == read_classes(tmp_path / "a.xlsx").names == names


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"oak": 0, "elm": 0}'),
        ("a.json", '{"0": "oak", "note": "checked"}'),
        ("a.json", "3"),
        ("a.txt", ""),
        ("a.csv", "a,b\nc,d"),
        ("a.txt", "{0: oak}"),
    ],
)
def test_an_unclear_file_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"Cannot read the classes of .*{name}"):
        read_classes(tmp_path / name)
    with pytest.raises(ResourceError, match="does not exist"):
        read_classes("missing.txt")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps({"tree": ["oak", 7, "8-9"], "herb": "mint"})),
        ("a.yaml", "tree: [oak, 7, 8-9]\nherb: [mint]"),
        ("a.csv", "Label;Note;Class\ntree;;oak\nTree;old;7 - 9\n\nherb;; mint\n"),
    ],
)
def test_groups_give_each_class_its_label(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_classes(tmp_path / name).groups == {**dict.fromkeys(["oak", *"789"], "tree"), "mint": "herb"}


def test_a_class_is_in_one_group():
    with pytest.raises(InputError, match="'2' counts for both 'tree' and 'herb'"):
        read_classes({"tree": range(3), "herb": [2]})
