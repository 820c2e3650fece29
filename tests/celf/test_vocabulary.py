import json

import pytest
import torch

from conceptlens import Vocabulary, build_vocabulary
from conceptlens.celf.vocabulary import clustering

pytestmark = pytest.mark.pretrained
OPPOSITES = [
    ("left wing", "right wing"),
    ("slight shift to left", "slight shift to right"),
    ("long tail", "short tail"),
    ("open window", "closed window"),
    ("mild swelling", "moderate swelling"),
    ("red beak", "orange beak"),
    ("kit", "kite"),
    ("wet road", "dry road"),
]
SYNONYMS = [("grey belly", "gray belly"), ("black wings", "black wing"), ("wooden table", "wood table")]


@pytest.fixture(scope="module")
def vocabulary():
    phrases = [phrase for pair in OPPOSITES + SYNONYMS for phrase in pair]
    return build_vocabulary([phrases, phrases, ["no long tail", "note on a patient"], ["without long tail"]])


def test_synonyms_merge_and_opposites_do_not(vocabulary):
    for first, second in OPPOSITES + SYNONYMS:
        assert (vocabulary.look_up(first) == vocabulary.look_up(second)) == ((first, second) in SYNONYMS), first


def test_merging_works_without_hdbscan_and_can_be_turned_off():
    images = [["grey belly", "gray belly", "left wing", "right wing"]] * 2
    assert len(build_vocabulary(images, cluster=False, merge_threshold=0.8)) == 3
    assert len(build_vocabulary(images, cluster=False, merge_threshold=1)) == 4


def test_a_negated_phrase_marks_its_concept_absent(vocabulary):
    assert vocabulary.look_up("no long tail") == ("long tail", False)
    [entry] = [entry for entry in vocabulary if entry.name == "long tail"]
    assert (entry.images, entry.absent_images) == (2, 2)


def test_rare_and_blocked_phrases_stay_out(vocabulary):
    assert "patient" not in json.dumps(vocabulary.to_dict())
    images = [["red crowns", "crowned hill", "crow"], ["rare"] * 50] + [["red crowns", "crow"]] * 3
    assert build_vocabulary(images, blocklist=["Crown"]).names == ["crow"]
    assert build_vocabulary([["common"]] * 30_000 + [["rare"]] * 2).names == ["common"]


def test_a_long_tail_is_cut_unless_asked_for():
    images = [[f"gate {number}" for number in range(size)] for size in [55] * 10 + [58] * 2]
    assert sorted(build_vocabulary(images).names) == sorted(images[0])
    assert len(build_vocabulary(images, coverage=1)) == 58


def test_new_phrases_are_assigned_but_not_to_their_opposite():
    vocabulary = Vocabulary.from_dict({"entries": ["left wing", "wooden table"]})
    found = vocabulary.assign(["right wing", "no table made of wood", "volcano"])
    assert found == [(None, True), ("wooden table", False), (None, True)]


@pytest.mark.parametrize("count", [0, 1, 2, 12])
def test_few_concepts_and_many_duplicates(count):
    things = ["dog", "piano", "volcano", "spoon", "bridge", "cloud", "tulip", "ladder", "whale", "tent", "coin", "drum"]
    assert sorted(build_vocabulary([things[:count]] * 300).names) == sorted(things[:count])


@pytest.mark.parametrize("umap_from", [60, 1000])
def test_clustering_keeps_distinct_concepts_apart_and_gives_parents(umap_from, monkeypatch):
    monkeypatch.setattr(clustering, "_UMAP_FROM", umap_from)
    threads = torch.get_num_threads()
    colours = ["red", "green", "blue", "black", "white", "yellow", "brown", "pink"]
    phrases = [
        f"{c} {thing}" for c in colours for thing in ("car", "shirt", "flower", "door", "cat", "cup", "sky", "beak")
    ]
    vocabulary = build_vocabulary([[*phrases, "red automobile"]] * 2)
    assert len(vocabulary) == len(phrases)
    assert vocabulary.look_up("red automobile")[0] == "red car"
    parents = {entry.name: entry.parent for entry in vocabulary}
    assert parents["white flower"] == parents["yellow flower"] != parents["black door"]
    assert torch.get_num_threads() == threads


def test_the_file_survives_saving_and_editing(vocabulary, tmp_path):
    path = tmp_path / "vocabulary.json"
    vocabulary.save(path)
    assert Vocabulary.load(path).to_dict() == vocabulary.to_dict()
    path.write_text('{"entries": [{"name": "Bill", "members": ["beak"]}, "tail"]}', encoding="utf-16")
    assert Vocabulary.load(path).look_up("Beak") == ("Bill", True)
    for text, message in [
        ('{"entries": [\n"a",]}', r"line 2.*commas"),
        ('{"entries": [{"members": []}]}', "Entry 1: it needs a name"),
        ('{"entries": ["a", {"name": "b", "members": ["a"]}]}', "belongs to both"),
        ('{"format_version": 2, "entries": []}', "Upgrade"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            Vocabulary.load(path)
