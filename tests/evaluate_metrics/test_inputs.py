"""Bad input is refused before any model loads."""

import pytest

GOOD = [["red"], ["blue"]]
BAD_SAMPLES = [
    ("red", "predictions is the bare string 'red'"),
    (["red", "blue"], r"predictions\[0\] is the bare string"),
    ([["red"], "blue"], r"predictions\[1\] is the bare string 'blue'"),
    ([["red"], None], r"predictions\[1\] is of type NoneType"),
    ([["red"], {"concept": "blue"}], r"predictions\[1\] is of type dict"),
    ([["red"], ["blue", 3]], r"predictions\[1\]\[1\] is 3"),
    ([["red"], [" "]], r"predictions\[1\]\[0\] is blank"),
    ({("red",), ("blue",)}, "is a set"),
    ([["red"]], "differ in length: 1 and 2"),
    (None, "predictions is of type NoneType"),
]


@pytest.mark.parametrize("method", ["compute", "add_batch"])
@pytest.mark.parametrize(("predictions", "message"), BAD_SAMPLES)
def test_bad_predictions(scs, method, predictions, message):
    with pytest.raises(ValueError, match=message):
        getattr(scs, method)(predictions=predictions, references=GOOD)


def test_bad_references(scs):
    with pytest.raises(ValueError, match=r"references\[1\] is the bare string"):
        scs.compute(predictions=GOOD, references=[["red"], "blue"])
    with pytest.raises(ValueError, match="reference is the bare string"):
        scs.add(prediction=["red"], reference="red")


@pytest.mark.parametrize(
    ("name", "value"),
    [("threshold", 80), ("threshold", float("nan")), ("threshold", "0.8"), ("batch_size", 0), ("strict", "false")],
)
def test_bad_settings(scs, name, value):
    with pytest.raises(ValueError, match=f"^{name} is"):
        scs.compute(predictions=GOOD, references=GOOD, **{name: value})


def test_nothing_to_score(scs):
    with pytest.raises(ValueError, match="nothing to score"):
        scs.compute()


def test_folder_without_a_model(scs, tmp_path):
    with pytest.raises(ValueError, match=r"^model=.* could not be loaded"):
        scs.compute(predictions=GOOD, references=GOOD, model=tmp_path)


def test_unknown_device(scs):
    with pytest.raises(ValueError, match=r"^device is 'gpu'"):
        scs.compute(predictions=GOOD, references=GOOD, device="gpu")
