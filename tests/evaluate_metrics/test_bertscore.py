import pytest

from benchmarks.bertscore import BertScorer
from evaluate_metrics.scs.scs import MODEL

pytestmark = pytest.mark.pretrained


@pytest.fixture(scope="module")
def scorer():
    return BertScorer(MODEL, layer=5)


def test_best_prediction_counts_and_samples_weigh_alike(scorer):
    near = scorer.recall([["long beak"]], [["long bill"]])
    assert scorer.recall([["a piano in a large concert hall"]], [["long bill"]]) < near < 0.99
    predictions = [["piano", "long beak", "red"], [], ["dog"]]
    references = [["long bill", "red"], ["dog"], []]
    assert scorer.recall(predictions, references) == pytest.approx((near + 1) / 4, abs=1e-5)


def test_recall_forgives_extra_words_more_than_missing_ones(scorer):
    short, long = [["red crown"]], [["red crown and a long forked tail"]]
    assert scorer.recall(long, short) > scorer.recall(short, long)


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [([["a"]], [], "one a sample"), (["a"], [["a"]], "bare string"), ([["a"]], [[]], "undefined")],
)
def test_bad_input(scorer, predictions, references, message):
    with pytest.raises(ValueError, match=message):
        scorer.recall(predictions, references)
