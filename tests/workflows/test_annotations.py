"""Rows that disagree, cells that say nothing, and letter case."""

import pandas as pd
import pytest
import torch

import conceptlens
from tests.data.common import write
from tests.workflows.conftest import CONCEPTS


def fit(data, out, backbone, **options):
    return conceptlens.fit(data, out, backbone=backbone, stage="classifier", **{"concepts": CONCEPTS, **options})


def test_a_stray_second_label_is_named(table, siglip, tmp_path):
    pd.concat([table, table[:1].assign(label="Jay")]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=r"t\.csv', line 50: .*0\.png' is labelled 'Jay', and earlier 'Cardinal'"):
        fit(tmp_path / "t.csv", tmp_path / "out", siglip)


def test_a_row_for_each_label_still_gives_several_and_says_so(table, siglip, tmp_path, caplog):
    rows = pd.concat([table, table[table.label == "Cardinal"].assign(label="Warm")])
    assert fit(rows, tmp_path, siglip).classifier.config.multi_label
    assert "Row 49: " in caplog.text


def test_the_remedy_for_a_second_label_works(table, siglip, tmp_path):
    table.loc[0, "label"] = '["Cardinal", "Jay"]'
    assert fit(table, tmp_path, siglip).classifier.config.multi_label


def test_a_copy_under_another_label_is_named(table, shapes, siglip, tmp_path, caplog):
    copy = write(tmp_path, {"copy.png": (shapes / "0.png").read_bytes()}) / "copy.png"
    fit(pd.concat([table, table[:1].assign(image=str(copy), label="Jay")]), tmp_path / "out", siglip)
    assert f"have other labels, such as '{copy}'" in caplog.text


def test_a_photo_in_two_groups_is_named(tmp_path):
    write(tmp_path, {"t.csv": "image,nest\na.png,1\na.png,\na.png,1\na.png,2\n"})
    with pytest.raises(ValueError, match=r"line 5: 'a.png' is in both the groups '1' and '2'"):
        conceptlens.read_data(tmp_path / "t.csv", columns={"group": "nest"})


def test_an_empty_concept_cell_is_unknown_and_an_empty_list_is_none(tmp_path):
    write(tmp_path, {"t.csv": "image,caption,concepts\na,x,\nb,x,[]\nc,x,beak\nc,y, \n"})
    frame = pd.DataFrame({"image": list("abcc"), "caption": list("xxxy"), "concepts": [None, [], ["beak"], None]})
    for data in map(conceptlens.read_data, (tmp_path / "t.csv", frame)):
        assert [sample.concepts for sample in data] == [None, [], ["beak"]]
        assert [caption.concepts for _, caption in data.captions()] == [None, [], ["beak"], None]


def test_known_concepts_do_not_depend_on_letter_case(table, siglip, tmp_path):
    mixed = table.assign(concepts=[name.title() if row % 2 else name for row, name in enumerate(table.concepts)])
    runs = [(table, CONCEPTS), (mixed, CONCEPTS), (table, [name.upper() for name in CONCEPTS])]
    first, *others = (
        fit(data, tmp_path / str(number), siglip, concepts=names, known_concepts=True).classifier.state_dict()
        for number, (data, names) in enumerate(runs)
    )
    for other in others:
        torch.testing.assert_close(other, first)
    assert {name for sample in conceptlens.read_data(mixed) for name in sample.concepts} == {
        "red crown",
        "Green Crown",
        "blue crown",
    }
