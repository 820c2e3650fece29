import csv
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

from benchmarks.scs_validation import PAPER_PAIRS
from evaluate_metrics.scs.opposites import OppositeJudge
from evaluate_metrics.scs.scs import MODEL

pytestmark = pytest.mark.pretrained
both_variants = pytest.mark.parametrize("strict", [False, True])
ROOT = Path(__file__).parents[2]


def singly(scs, pairs, **options):
    return scs.compute(predictions=[[a] for a, _ in pairs], references=[[b] for _, b in pairs], **options)


def test_the_papers_cosines(scs):
    matches = singly(scs, PAPER_PAIRS, threshold=0, return_matches=True)["matches"]
    assert [found["cosine"] for (found,) in matches] == pytest.approx([0.923, 0.765, 0.790], abs=1e-3)


@pytest.mark.parametrize(("options", "matched"), [({}, 1), ({"threshold": 0.78}, 2), ({"threshold": 0.93}, 0)])
def test_threshold(scs, options, matched):
    assert singly(scs, PAPER_PAIRS, **options)["recall"] == pytest.approx(matched / 3)


def test_equal_phrases_match_at_a_threshold_of_one(scs):
    assert singly(scs, [(f"{n} birds", f"{n} Birds") for n in range(30)], threshold=1)["f1"] == 1


@both_variants
def test_scores_come_from_totals_and_samples_stay_apart(scs, strict):
    result = scs.compute(
        predictions=[["big size"], ["red", "piano", "river", "dog"], []],
        references=[["large size"], ["red"], ["dog"]],
        strict=strict,
    )
    assert result == pytest.approx({"precision": 2 / 5, "recall": 2 / 3, "f1": 1 / 2})


@both_variants
@pytest.mark.parametrize(("predictions", "references"), [([], []), ([[]], [[]]), ([[]], [["a"]]), ([["a"]], [[]])])
def test_empty_lists_score_zero(scs, predictions, references, strict):
    result = scs.compute(predictions=predictions, references=references, strict=strict)
    assert result == {"precision": 0, "recall": 0, "f1": 0}


def test_strict_uses_each_phrase_once(scs):
    many, one = [["big size", "large size"]], [["large size"]]
    assert scs.compute(predictions=one, references=many)["recall"] == 1
    assert scs.compute(predictions=many, references=one)["precision"] == 1
    assert scs.compute(predictions=many, references=one, strict=True)["precision"] == 0.5
    result = scs.compute(predictions=one, references=many, strict=True, return_matches=True)
    assert result["recall"] == 0.5
    assert result["matches"] == [[{"prediction": "large size", "reference": "large size", "cosine": 1}]]


@pytest.mark.parametrize(
    "pair",
    [
        ("minor translation to left", "minor translation to right"),
        ("horizontal flip", "vertical flip"),
        ("long black tail", "short black tail"),
        ("man with a hat", "man without a hat"),
    ],
)
def test_strict_refuses_opposites_either_way_round(scs, pair):
    assert singly(scs, [pair])["f1"] == 1
    assert singly(scs, [pair, pair[::-1]], strict=True)["f1"] == 0


def test_strict_keeps_synonyms_and_drops_antonyms_across_fields(scs):
    with (ROOT / "benchmarks/data/scs_pairs_dev.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))[::2]
    kept = {}
    for relation in ("synonym", "antonym"):
        pairs = [(row["prediction"], row["reference"]) for row in rows if row["relation"] == relation]
        kept[relation] = singly(scs, pairs, strict=True)["recall"] / singly(scs, pairs)["recall"]
    assert kept["synonym"] > 0.9
    assert kept["antonym"] < 0.1


def test_each_phrase_and_pair_is_paid_for_once(scs):
    pairs = [("open garden gate", "closed garden gate"), ("closed garden gate", "open garden gate")] * 3
    pairs += [("oak barrel", "Oak barrel"), ("oak barrel", "open garden gate")]
    with (
        patch.object(SentenceTransformer, "encode", autospec=True, side_effect=SentenceTransformer.encode) as encode,
        patch.object(OppositeJudge, "_probabilities", autospec=True, side_effect=OppositeJudge._probabilities) as judge,
    ):
        assert singly(scs, pairs, strict=True) == singly(scs, pairs, strict=True)
    assert sorted(phrase for call in encode.call_args_list for phrase in call.args[1]) == sorted(set(np.ravel(pairs)))
    assert [pair for call in judge.call_args_list for pair in call.args[1]] == [pairs[1]]


def test_added_samples_survive_a_refused_call(scs):
    scs.add(prediction=[], reference=["dog"])
    scs.add_batch(predictions=pd.Series([np.array(["red"])], index=[7]), references=[("red", "piano")])
    with pytest.raises(ValueError, match="differ in length"):
        scs.compute(predictions=[["red"]], references=[])
    assert scs.compute() == pytest.approx({"precision": 1, "recall": 1 / 3, "f1": 1 / 2})


def test_other_models_are_used_and_checked(scs, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    config = BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    BertForSequenceClassification(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    options = {"threshold": -1, "return_matches": True}
    assert singly(scs, PAPER_PAIRS, model=tmp_path, **options) != singly(scs, PAPER_PAIRS, **options)
    with pytest.raises(ValueError, match="'contradiction' label"):
        singly(scs, PAPER_PAIRS, strict=True, nli_model=tmp_path)
