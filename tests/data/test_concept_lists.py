import json

import pandas as pd
import pytest

from conceptlens.celf.lists import read_concepts
from conceptlens.celf.vocabulary import Vocabulary
from tests.data.common import write

CONCEPTS = ["red crown", "café", "=<b>"]
FILES = {
    "plain.txt": "red crown\ncafé\n=<b>\nred crown",
    "notepad.txt": " red  crown\r\n\r\ncafe\u0301\r\n=<b>\r\n".encode("utf-16"),
    "old.txt": "red\xa0crown\rcafé\r=<b>\r".encode("cp1252"),
    "line.txt": "red crown, café, =<b>\n",
    "chat.md": '```\n# Birds\n1. red crown\n- café\n"=<b>",\n```\n',
    "bare.csv": '"red crown"\ncafé\n=<b>\n',
    "headed.csv": "My list;\nid;Concept\n1;red crown\n2;café\n3;=<b>\n",
    "names.json": json.dumps(CONCEPTS),
    "edited.json": json.dumps({"Entries": [{"Name": "red crown ", "note": "mine"}, "café", {"name": "=<b>"}]}),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_of_saving_a_list_reads_the_same(tmp_path, name):
    assert read_concepts(write(tmp_path, {name: FILES[name]}) / name) == CONCEPTS


def test_workbooks_strings_and_commas(tmp_path, monkeypatch):
    pd.DataFrame({"concept": ["owl", 7], "note": "x"}).to_excel(tmp_path / "a.xlsx")
    assert read_concepts(tmp_path / "a.xlsx") == ["owl", "7"]
    monkeypatch.chdir(write(tmp_path, {"owl/1.jpg": "", "fish": "tench, Tinca tinca\npike\n"}))
    assert read_concepts("fish") == ["tench, Tinca tinca", "pike"]
    assert read_concepts("owl") == ["owl"]
    assert read_concepts(" red crown,café,,=<b>") == read_concepts("\n".join(CONCEPTS)) == CONCEPTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n \n", "list is empty"),
        ("a.csv", "concept,note\n", "list is empty"),
        ("a.csv", "owl,3\nwren,4\n", "several columns"),
        ("a.docx", "", "Save it as plain text"),
        ("a.json", '{"entries": [\n"owl",\n]}', "line [23]: not valid JSON"),
        (
            "a.json",
            '{"entries": [{"name": "owl", "member": ["owlet"]}]}',
            'Entry 1: "member" is unknown; write "members"',
        ),
        ("a.json", '{"entries": [{"name": "owl", "images": "many"}]}', "Entry 1: 'many' is not a number"),
    ],
)
def test_a_broken_list_is_refused(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_concepts(write(tmp_path, {name: content}) / name)


@pytest.mark.parametrize("path", ["birds.txt", "lists/birds.xlsx", "./birds"])
def test_a_missing_file_is_not_taken_for_a_concept(path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        read_concepts(path)


def test_counts_that_an_editor_turned_into_text_are_numbers_again():
    [entry] = Vocabulary.from_dict({"entries": [{"name": "owl", "members": {"owlet": "3", " ": 1}, "images": 3.0}]})
    assert (entry.members, entry.images, entry.parent) == ({"owlet": 3}, 3, None)


@pytest.mark.parametrize(
    ("typed", "concepts"),
    [
        ("cup . red spoon .", ["cup", "red spoon"]),
        ("a cup. a spoon.", ["a cup", "a spoon"]),
        ("St. Bernard . 1.5 mm crack", ["St. Bernard", "1.5 mm crack"]),
        ("St. Bernard", ["St. Bernard"]),
        ("E. coli.", ["E. coli."]),
        ('"wing, left", tail', ['"wing, left"', "tail"]),
        ('12" pipe, 6" pipe', ['12" pipe', '6" pipe']),
    ],
)
def test_a_typed_list_is_parted_as_it_was_meant(typed, concepts):
    assert read_concepts(typed) == concepts
