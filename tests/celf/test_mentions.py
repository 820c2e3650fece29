"""What a vocabulary's entries are, and what counts for and against them."""

from collections import Counter

import numpy as np
import pytest
import torch

from conceptlens import Vocabulary, build_vocabulary
from conceptlens.celf.training.examples import examples_of
from conceptlens.celf.training.logistic import fit_logistic
from conceptlens.celf.vocabulary import mention_counts
from conceptlens.data import Data, Sample
from conceptlens.data.splits import assign_splits
from conceptlens.localization.learning.detectors import sibling_groups
from conceptlens.localization.learning.regressions import Linear, joined
from modeling_localizer.concept_grammar import parse_concept

pretrained = pytest.mark.pretrained


@pytest.mark.parametrize(
    ("name", "thing", "description"),
    [
        ("long pointy beak", "beak", "long pointy"),
        ("white eye ring", "eye ring", "white"),
        ("stone wall", "wall", "stone"),
        ("slice of melon", "melon", "slice of"),
        ("slight shift to left", "shift", "slight to left"),
        ("head down", "head", "down"),
        ("dark grey", None, "dark grey"),
        ("cat", "cat", None),
    ],
)
def test_an_entry_knows_its_thing_and_description(name, thing, description):
    [entry] = Vocabulary.from_dict([name])
    assert (entry.thing, entry.description) == (thing, description)


def test_entries_of_one_thing_are_rivals():
    readings = list(map(parse_concept, ["long pointy beak", "short beak", "long tail"]))
    assert (sibling_groups(readings), sibling_groups(readings, {0: "beak", 1: "beaks"})) == ([], [[0, 1]])


@pretrained
def test_synonyms_are_one_entry_unless_captions_list_both():
    captions = [["orange beak"], ["orange bill"], ["black crown", "black head"], ["black beak"], ["black bill"]] * 3
    vocabulary = build_vocabulary([[phrase for found in captions for phrase in found]] * 2, phrases_by_caption=captions)
    entry = {phrase: vocabulary.look_up(phrase)[0] for found in captions for phrase in found}
    assert entry["orange beak"] == entry["orange bill"] != entry["black bill"] == entry["black beak"]
    assert entry["black crown"] != entry["black head"]


@pretrained
def test_a_word_that_the_judge_does_not_know_is_no_synonym():
    parts = ["beak", "wing", "belly", "crown", "head", "tail", "throat", "neck", "breast"]
    captions = [[f"white {part}" for part in parts]] * 3 + [["white superciliary"]] * 2
    vocabulary = build_vocabulary(captions)
    assert list(vocabulary.entries[-1].members) == ["white superciliary"]


@pretrained
def test_photos_without_captions_change_no_entry():
    images = [[f"{colour} stem", "stem", "vase"] for colour in ["red", "green"] * 2]
    assert build_vocabulary(images + [[]] * 9).to_dict() == build_vocabulary(images).to_dict()


@pretrained
def test_words_that_are_never_said_of_one_photo_are_no_synonyms():
    images = [["green plants"] * 2, ["green turfs"] * 2] * 10
    captions = [[phrase] for found in images for phrase in found]
    vocabulary = build_vocabulary(images, phrases_by_caption=captions)
    assert vocabulary.look_up("green plants") != vocabulary.look_up("green turfs")


@pretrained
def test_words_that_say_nothing_and_bare_parts_are_no_entries():
    images = [
        [f"{colour} stem", "stem", "sort", "relative", "larger", "body", "vase"] for colour in ["red", "green"] * 2
    ]
    assert sorted(build_vocabulary(images).names) == ["green stem", "red stem", "vase"]


@pretrained
def test_an_entry_says_no_more_than_its_members():
    vocabulary = build_vocabulary([["long hooked claw", "white eye"]] * 3 + [["hooked claw", "white eyelid"]] * 2)
    assert [vocabulary.look_up(phrase)[0] for phrase in ("hooked claw", "white eyelid")] == [
        "hooked claw",
        "white eyelid",
    ]


@pretrained
def test_described_things_make_a_bare_one():
    vocabulary = build_vocabulary([["small cat"], ["black cats"], ["fluffy cat"], ["piano"], ["volcano"]])
    assert [(entry.name, entry.images) for entry in vocabulary] == [("cat", 3)]


@pretrained
def test_an_imitation_is_not_its_thing():
    vocabulary = build_vocabulary([["toy tractor"], ["plush tractor"], ["red tractor"], ["old tractor"]] * 2)
    assert {entry.name: entry.images for entry in vocabulary}["tractor"] == 4


@pretrained
def test_a_mention_counts_for_what_it_implies():
    vocabulary = Vocabulary.from_dict(["person", "cat", "black cat", "dog", "rust", "building"])
    said = {
        "young woman": {"person": 1},
        "small black cat": {"cat": 1, "black cat": 1},
        "kitten": {"cat": 1},
        "dog food": {},
        "black toy cat": {},
        "rust-free kitchen": {},
        "no cats": {"cat": -1, "black cat": -1},
        "no black cat": {"black cat": -1},
        "no woman": {},
    }
    assert mention_counts([[phrase] for phrase in said], vocabulary) == list(map(Counter, said.values()))
    assert mention_counts([["no cat", "cat"]], vocabulary)[0]["cat"] == 1


# 20 photos have the concept, and 10 look-alikes do not. Of 60 more, which have it too, nothing is said.
LOOKS = torch.tensor([1.0] * 20 + [-1.0] * 10 + [1.0] * 60 + [-1.0] * 10)
SAID = torch.tensor([1.0] * 20 + [-1.0] * 10 + [0.0] * 70)


def test_a_denial_teaches_the_retriever_more_than_silence():
    def slope(said):
        data, vocabulary = Data("d", [Sample(str(row), None) for row in range(100)]), Vocabulary.from_dict(["cat"])
        examples = examples_of(data, [{"cat": float(count)} for count in said], vocabulary).pick(range(100))
        targets, trust = examples.targets("cpu"), examples.trust("cpu")
        assert float(examples.losses(torch.zeros(100, 1)).sum()) == pytest.approx(100 * np.log(2), rel=1e-4)
        return float(fit_logistic(LOOKS[:, None], targets, torch.zeros(100, 1), 0.1, trust)[0])

    assert slope(SAID) > 1.5 * slope(SAID.clamp(min=0)) > 0


def test_and_the_classifiers_detectors():
    def chance(said):
        cue = Linear(torch.ones(1), torch.zeros(1, 1), torch.zeros(1), LOOKS[:, None])
        return float(joined([cue], torch.arange(100), said[:, None], torch.tensor(1.0), 1.0).values[0].sigmoid())

    assert chance(SAID) > chance(SAID.clamp(min=0)) + 0.1


@pytest.mark.parametrize("seed", range(5))
def test_rare_things_keep_photos_in_train(seed):
    data = Data("d", [Sample(str(row), None) for row in range(60)])
    things = [{"floor", f"thing {row // 3}"} if row < 45 else set() for row in range(60)]
    split = assign_splits(data, seed, things)
    kept = Counter(
        thing for sample, found in zip(split, things, strict=True) if sample.split == "train" for thing in found
    )
    assert len(kept) == 16 and min(kept.values()) == 2
    assert Counter(sample.split for sample in split) == {"train": 42, "validation": 9, "test": 9}
