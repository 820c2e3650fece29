"""Labels, predictions and scores in the forms that users bring, seen through the table that an audit exports."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import conceptlens
from conceptlens.auditing import cases
from conceptlens.probing.classes import spellings
from tests.celf.conftest import save_shapes

COUNT = 36
ROWS = np.arange(COUNT)
TREES = ["oak", "elm", "ash", "yew"]
TEXT_ORDER = sorted(map(str, range(12)))
IS_SICK = ROWS % 2
SICK = np.where(IS_SICK, 0.6 + ROWS / 100, 0.4 - ROWS / 100)  # the probability
HEALTH = np.array(["well", "sick"])[IS_SICK]
LOGITS = np.log(SICK / (1 - SICK))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Each shows its row's number."""
    folder = tmp_path_factory.mktemp("photos")
    for row in ROWS:
        Image.new("RGB", (16, 16), (int(row), 9, 9)).save(folder / f"{row}.png")
    return [str(folder / f"{row}.png") for row in ROWS]


@pytest.fixture
def audit(photos, model):
    def run(labels=None, predictions=None, function=None, confidence=None, data=None, **options):
        columns = {"image": photos, "label": labels, "prediction": predictions, "probability": confidence}
        data = pd.DataFrame({k: v for k, v in columns.items() if v is not None}) if data is None else data
        if function:
            options["classifier"] = lambda images: [function(image.getpixel((0, 0))[0] % COUNT) for image in images]
        result = conceptlens.audit(data, model=model, concepts="square", export="parquet", **options)
        table = pd.read_parquet(result.folder / "photos.parquet")
        table.attrs = {"notes": " ".join(result.notes), "wrong": int((table.label != table.prediction).sum())}
        return table

    return run


def test_a_repeated_name_moves_no_later_class(audit, tmp_path):
    (tmp_path / "classes.txt").write_text("oak\nelm\nelm\nash\nyew")
    table = audit(3 + ROWS % 2, 3 + ROWS % 2, classes=tmp_path / "classes.txt")
    assert list(table.label[:2]) == list(table.prediction[:2]) == ["ash", "yew"]


def test_labels_may_be_the_ids_of_a_class_index(audit):
    classes = {str(at): [f"n{at}", name] for at, name in enumerate(TREES)}
    table = audit([f"n{row % 4}" for row in ROWS], ROWS % 4, classes=classes)
    assert list(table.label[:4]) == list(table.prediction[:4]) == TREES


@pytest.mark.parametrize(("labels_from", "predictions_from"), [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("classes", [None, TREES])
def test_numbers_count_from_0_or_from_1(audit, labels_from, predictions_from, classes):
    predictions = np.where(ROWS < 3, (ROWS + 2) % 4, ROWS % 4)
    table = audit(labels_from + ROWS % 4, predictions_from + predictions, classes=classes)
    assert table.attrs["wrong"] == 3
    assert list(table.label[:4]) == (classes or [str(labels_from + at) for at in range(4)])
    assert ("from 1" in table.attrs["notes"]) == bool(
        labels_from + predictions_from if classes else labels_from != predictions_from
    )


def test_a_class_0_without_photos_shifts_nothing(audit):
    labels, predictions = 1 + ROWS % 3, np.where(ROWS < 5, 0, 1 + ROWS % 3)
    assert audit(labels, predictions).attrs["wrong"] == 5
    assert list(audit(labels, labels, classes=TREES).label[:3]) == TREES[1:]


def test_a_weak_sign_of_another_numbering_is_only_noted(audit):
    table = audit(1 + ROWS % 4, np.where(ROWS < 12, ROWS % 4, np.where(ROWS < 20, 1 + ROWS % 4, (ROWS + 2) % 4)))
    assert table.prediction[0] == "0" and "right more often if taken as counting from 0" in table.attrs["notes"]


@pytest.mark.parametrize("classes", [None, TEXT_ORDER])
@pytest.mark.parametrize("order", [TEXT_ORDER, list(map(str, range(12)))], ids=["text", "numbers"])
@pytest.mark.parametrize("form", ["table", "places", "rows"])
def test_numbered_folders_were_sorted_as_text_or_as_numbers(audit, form, order, classes):
    def place(row):
        return order.index(str(row % 12))

    given = {"predictions": list(map(place, ROWS))} if form == "table" else {}
    function = {"places": place, "rows": lambda row: np.eye(12)[place(row)] * 0.9}.get(form)
    assert audit(ROWS % 12, function=function, classes=classes and order, **given).attrs["wrong"] == 0


def test_numbers_that_may_be_names_or_places_or_fit_no_class_are_refused(audit):
    with pytest.raises(conceptlens.InputError, match="a class's name or its place"):
        audit(ROWS % 12, np.where(ROWS == 2, 2, 0), classes=TEXT_ORDER)
    with pytest.raises(conceptlens.InputError, match="run from 0 to 5, which does not fit 4 classes"):
        audit(ROWS % 6, ROWS % 4, classes=TREES)


@pytest.mark.parametrize("scores", [SICK, LOGITS], ids=["probabilities", "logits"])
@pytest.mark.parametrize(
    ("form", "classes"),
    [
        (lambda score: score, ["well", "sick"]),
        (lambda score: np.array([score]), ["well", "sick"]),
        (lambda score: [{"label": "LABEL_0", "score": score}], ["well", "sick"]),
        (lambda score: [{"label": "sick", "score": score}], None),
        (lambda score: {"Sick": score}, None),
    ],
)
def test_one_score_is_that_of_one_class(audit, form, classes, scores):
    table = audit(HEALTH, function=lambda row: form(scores[row]), classes=classes)
    assert table.attrs["wrong"] == 0
    np.testing.assert_allclose(table.confidence, np.maximum(SICK, 1 - SICK), atol=1e-6)


@pytest.mark.parametrize("scores", [SICK, LOGITS, 100 * SICK + 0.001, np.where(ROWS == 1, 1.0, SICK)], ids=range(4))
def test_a_prediction_column_may_hold_one_score(audit, scores):
    assert audit(IS_SICK, scores).attrs["wrong"] == audit(HEALTH, scores, classes="well,sick").attrs["wrong"] == 0
    for labels in (HEALTH, ROWS % 3):
        with pytest.raises(conceptlens.InputError, match="scores or probabilities"):
            audit(labels, scores)


def test_classes_named_by_decimals_and_a_lone_best_class_are_no_scores(audit):
    assert audit(0.5 + IS_SICK, 0.5 + IS_SICK).attrs["wrong"] == 0
    table = audit(HEALTH, function=lambda row: {HEALTH[row]: 0.3})
    assert table.attrs["wrong"] == 0 and table.confidence[0] == pytest.approx(0.3)
    assert audit(ROWS % 3, function=lambda row: float(row % 3)).attrs["wrong"] == 0


def test_a_confidence_may_be_one_classs_whatever_the_prediction(audit):
    sure = np.maximum(SICK, 1 - SICK)
    for given in (SICK, 1 - SICK, 100 * SICK, sure):
        np.testing.assert_allclose(audit(HEALTH, HEALTH, confidence=given).confidence, sure, atol=1e-6)
    np.testing.assert_allclose(audit(ROWS % 3, ROWS % 3, confidence=SICK).confidence, SICK, atol=1e-6)


@pytest.mark.parametrize(("column", "whole_paths"), [("Predictions", True), ("label", False)])
def test_folders_give_the_labels_if_they_are_the_classes(audit, tmp_path, column, whole_paths):
    def table_in(folders):
        paths = [tmp_path / folders[0] / "set" / folders[row % 2] / f"{row}.png" for row in ROWS]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8)).save(path)
        names = [f"set/{path.parent.name}/{path.name}" if whole_paths else path.name for path in paths]
        rows = pd.DataFrame({"filename": names, column: np.where(ROWS < 6, "sick", HEALTH)})
        rows.to_csv(path := tmp_path / folders[0] / "answers.csv", index=False)
        return path

    table = audit(data=table_in(["Well", "Sick"]), prediction_column=column)
    assert (table.attrs["wrong"], list(table.label[:2])) == (3, ["Well", "Sick"])
    with pytest.raises(conceptlens.InputError, match="folders are not named after the classes"):
        audit(data=table_in(["day1", "day2"]), prediction_column=column)


@pytest.mark.parametrize(
    ("label", "other"),
    [
        ("A+", "A-"), ("A", "A-"), ("1.5 mm", "15 mm"), ("5 mm", ".5 mm"), ("5 mm", "1,5 mm"),
        ("grade 1-2", "grade 12"), ("<5 kg", ">5 kg"), ("C", "C#"), ("-5 C", "5 C"), ("ER+/PR-", "ER-/PR+"),
        ("CD4 cell", "CD4- cell"), ("कि", "की"),
    ],
)  # fmt: skip
def test_signs_and_decimal_marks_tell_classes_apart(label, other):
    assert spellings([label], [other]) == {}
    assert spellings([label, other], [label.lower(), other.lower()]) == {label.lower(): label, other.lower(): other}


def test_spacing_does_not_tell_classes_apart():
    labels = ["red-tailed hawk", "St. Bernard", "1.5 mm", "A-", "type 2", "Cooper's hawk"]
    names = ["Red_tailed_Hawk", "st bernard", "1,5mm", "a\u2212", "Type-2", "coopers hawk"]
    assert spellings(labels, names) == dict(zip(names, labels, strict=True))


def test_the_export_holds_every_photo(audit, photos, monkeypatch):
    monkeypatch.setattr(cases, "_TRAINING_PER_CLASS", 2)
    rows = pd.DataFrame({"image": photos, "label": ROWS % 2, "prediction": ROWS % 2})
    rows = rows.assign(split=np.where(ROWS < 14, "train", "test"), label=rows.label.where(ROWS < COUNT - 1))
    table = audit(data=rows, classes="well,sick")
    assert list(table.name) == [f"{row}.png" for row in ROWS] and list(table.split) == list(rows.split)
    assert list(table.prediction) == list(HEALTH) and list(table.label.dropna()) == list(HEALTH[:-1])


def test_the_photos_that_a_fitted_classifier_learnt_from_are_not_judged(audit, siglip, tmp_path, monkeypatch):
    shapes = save_shapes(tmp_path / "shapes", 48)
    fitted = conceptlens.fit(shapes, tmp_path / "fit", backbone=siglip, stage="classifier", concepts="red,green,blue")
    with pytest.raises(conceptlens.InputError, match=r"7 can be judged.*learnt from 41.*--split all"):
        audit(data=shapes, classifier=fitted.folder)
    assert "Training photos are judged" in audit(data=shapes, classifier=fitted.folder, split="all").attrs["notes"]
    monkeypatch.setattr(cases, "FEWEST_PHOTOS", 5)
    splits = pd.read_csv(fitted.folder / "splits.csv")
    for classifier in (fitted.folder, fitted.folder / "classifier", fitted.classifier):
        table = audit(data=shapes, classifier=classifier)
        assert list(table.name[table.prediction.notna()]) == list(splits.image[splits.split == "test"])
        assert list(table.split) == list(splits.split)
    fitted.classifier.save_pretrained(tmp_path / "moved")
    assert "No splits.csv" in audit(data=shapes, classifier=tmp_path / "moved").attrs["notes"]
