import json

import pytest

from conceptlens import read_data
from conceptlens.celf.lists import read_concepts
from conceptlens.celf.vocabulary import Vocabulary
from modeling_celf import CelfExtractor
from modeling_celf.phrase_labeller import PhraseLabeller
from modeling_celf.words import split_words
from modeling_common.backbone_loading import load_backbone
from modeling_common.limits import MAX_CAPTION_CHARACTERS, MAX_CONCEPTS, MAX_JSON_DEPTH
from tests.data.common import write

LONGEST = "x" * MAX_CAPTION_CHARACTERS


def test_caption_length(tmp_path, siglip):
    write(tmp_path, {"fits.csv": f"caption\n{LONGEST}", "long.csv": f"caption\nowl\n{LONGEST}x"})
    write(tmp_path, {"folder/a.jpg": "", "folder/a.txt": LONGEST + "x"})
    assert read_data(tmp_path / "fits.csv")[0].captions[0].text == LONGEST
    for path, place in (("long.csv", "line 3: its caption"), ("folder", r"'a\.jpg'")):
        with pytest.raises(ValueError, match=f"{place} has 100,001 characters; the limit is 100,000"):
            read_data(tmp_path / path)
    for read in (PhraseLabeller({}), CelfExtractor.from_backbone(load_backbone(siglip)).extract):
        with pytest.raises(ValueError, match="the limit is 100,000"):
            read([LONGEST + "x"])


def test_concept_count():
    concepts = [str(number) for number in range(MAX_CONCEPTS + 1)]
    assert len(read_concepts(concepts[1:])) == MAX_CONCEPTS
    with pytest.raises(ValueError, match="100,001 concepts; the limit is 100,000"):
        read_concepts(concepts)


@pytest.mark.parametrize("depth", [MAX_JSON_DEPTH + 1, 100_000])
@pytest.mark.parametrize(
    ("name", "keys", "read"),
    [
        ("t.json", '"caption": "x"', read_data),
        ("t.jsonl", '"caption": "x"', read_data),
        ("coco.json", '"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": []', read_data),
        ("vocabulary.json", '"entries": ["owl"]', Vocabulary.load),
    ],
)
def test_json_nesting(tmp_path, name, keys, read, depth):
    def nested(levels):
        text = json.dumps('\\"' + "[" * 200)  # brackets in text do not count
        return write(tmp_path, {name: f'{{{keys}, "more": {"[" * (levels - 1)}{text}{"]" * (levels - 1)}}}'}) / name

    assert len(read(nested(MAX_JSON_DEPTH))) == 1
    with pytest.raises(ValueError, match="more than 100 levels deep"):
        read(nested(depth))


def test_decomposed_accents_and_half_an_emoji_are_ordinary_text():
    words = split_words("A cafe\u0301s \ud83d")
    assert [(word.text, word.start, word.end) for word in words] == [("a", 0, 1), ("cafés", 2, 8), ("?", 9, 10)]
