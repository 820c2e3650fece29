"""Findings that start from the errors."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import conceptlens
from conceptlens.auditing.associations import earns_its_word, failures
from conceptlens.auditing.cases import Case, Evidence
from conceptlens.auditing.confusions import confusions, failing_classes
from conceptlens.auditing.slices import beyond_words, failing_slices
from conceptlens.data import Sample
from conceptlens.data.predictions import Answer
from tests.auditing.conftest import BALL, CONCEPTS, by_background, where
from tests.auditing.test_associations import evidence
from tests.auditing.test_classifiers import resnet


def answered(labels, answers, present=None):
    cases = [Case(Sample(""), str(label), True, Answer(str(said))) for label, said in zip(labels, answers, strict=True)]
    present = np.zeros((len(cases), 1), bool) if present is None else present
    return Evidence(cases, [f"c{at}" for at in range(present.shape[1])], present.astype(float), present)


def test_a_failing_class_and_its_confusion_are_found():
    labels = np.arange(60) // 20
    photos = answered(labels, np.where(np.arange(60) >= 44, 0, labels))
    [failing], [confused] = failing_classes(photos), confusions(photos)
    assert "“2” fails as a whole: 16 of 20 (80%) of its photos are wrong, and 0 of 40" in failing.sentence
    assert (confused.label, confused.prediction, confused.behind(photos).sum()) == ("2", "0", 16)


def test_errors_dealt_by_lot_give_no_class_confusion_or_group():
    alarms = 0
    for random in map(np.random.default_rng, range(60)):
        labels = random.integers(0, 5, 300)
        photos = answered(labels, np.where(random.random(300) < 0.3, (labels + random.integers(1, 5, 300)) % 5, labels))
        slices = failing_slices(photos, photos.judged, random.normal(size=(300, 8)))
        alarms += bool(failing_classes(photos) or confusions(photos) or slices)
    assert alarms <= 2


def test_a_concept_that_goes_with_one_confusion_is_told_with_it():
    random = np.random.default_rng(0)
    labels, present = np.arange(400) % 4, random.random((400, 3)) < 0.5
    photos = answered(labels, np.where((labels == 0) & (random.random(400) < 0.7), 1 + present[:, 1], labels), present)
    found = [each for each in failures(photos, confusions(photos))[0] if each.label == "0"]
    assert [(each.concept, each.prediction) for each in found] == [("c1", "2")]


def test_errors_that_no_word_fits_are_a_group_of_photos():
    random = np.random.default_rng(0)
    odd, embeddings = np.arange(200) < 30, random.normal(size=(200, 8))
    embeddings[odd] += 5
    photos = evidence(np.arange(200) % 2, odd | (random.random(200) < 0.05), np.zeros((200, 1), bool))
    slices = failing_slices(photos, photos.judged, embeddings)
    [group] = beyond_words(slices, photos, np.zeros(200, bool))
    assert np.array_equal(group.behind(photos), odd) and "no word fits: 30 of 30 (100%)" in group.sentence
    assert beyond_words(slices, photos, odd) == []


def test_a_sentence_across_classes_agrees_with_its_numbers():
    """The concept is common in the easy class, so that over all photos those without it are wrong more often."""
    random = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    present = random.random(3000) < np.where(labels == 0, 0.1, 0.9)
    wrong = random.random(3000) < np.where(labels == 0, 0.7, 0.02) + 0.2 * present
    assert wrong[present].mean() < wrong[~present].mean()
    [found] = [each for each in failures(evidence(labels, wrong, present[:, None]))[0] if each.label is None]
    assert (found.share, found.photos) == (pytest.approx(wrong[present].mean()), present.sum())
    assert found.share - found.other_share == pytest.approx(found.effect) == pytest.approx(0.2, abs=0.05)
    assert f"and {found.other_share:.0%} of the same classes' photos without it" in found.sentence


def test_a_word_that_is_only_guessed_in_the_errors_names_no_finding():
    present = (np.arange(100) < 30)[:, None]
    photos = evidence(np.zeros(100), present[:, 0], present)
    [finding] = failures(photos)[0]
    assert earns_its_word(finding, photos)
    photos.probabilities[:30] = 0.6
    assert not earns_its_word(finding, photos)


def test_the_result_gives_predictions_the_photos_of_a_finding_and_plots(farm, model, seeing):
    table = farm[1].assign(prediction=farm[1].prediction.where(farm[1].label == "hen", "duck"))
    result, test = conceptlens.audit(table, model=model, concepts=CONCEPTS), table[table.split == "test"]
    assert (result.findings.condition[0], result.findings["class"][0]) == ("class", "hen")
    assert set(result.photos(0).image) == set(test[test.label != test.prediction].image)
    assert result.predictions[["image", "prediction"]].values.tolist() == test[["image", "prediction"]].values.tolist()
    assert "cover 16 of the 16 errors" in result._repr_html_()
    assert [each.get_text() for each in result.plot().axes[0].get_yticklabels()] == ["hen (32)", "duck (32)"]
    assert len(result.plot(0).axes) == 6
    with pytest.raises(conceptlens.InputError, match="no finding 99"):
        result.photos(99)


def test_a_removal_and_its_control_are_seen_alike_through_a_crop(farm, model, seeing):
    """Its crop ends at the ball's edge, so a control that was shifted over the whole photo would mostly be cut off."""
    batches = []

    def transform(image):
        return torch.from_numpy(np.array(image)[4:60, 4:60]).float()

    class ByBall(torch.nn.Module):
        def forward(self, pixels):
            batches.append(pixels)
            has_it = ((pixels - torch.tensor(BALL)).abs().amax(-1) < 40).flatten(1).any(1).float()
            return torch.stack([has_it, 1 - has_it], 1)

    result = conceptlens.audit(farm[0], classifier=ByBall(), transform=transform, model=model, concepts="ball")
    experiment, [reliance] = result._auditor.experiment, result._auditor.reliances
    whole, *edits = map(np.array, experiment.edited(reliance.trial, "removal", 0)[0])
    changed = [(np.abs(each.astype(int) - whole).sum(-1) > 0) for each in edits]
    assert [each[4:60, 4:60].sum() for each in changed] == [each.sum() for each in changed]
    assert (
        changed[1].sum() == pytest.approx(changed[0].sum(), rel=0.2)
        and where(experiment.regions.seen(0), BALL).size == 56**2
    )


def test_classes_are_grouped_before_the_likeliest_is_taken(farm, model, seeing, tmp_path):
    def breeds(images):
        return [
            {"teal": 0.3, "Eider": 0.3, "hen": 0.4} if each == "duck" else {"hen": 1} for each in by_background(images)
        ]

    (tmp_path / "groups.csv").write_text("class,label\nteal,duck\neider,duck\n")
    (tmp_path / "groups.json").write_text(json.dumps({"duck": ["teal", "eider"]}))
    test = farm[1][farm[1].split == "test"]
    for classes in (tmp_path / "groups.csv", tmp_path / "groups.json"):
        result = conceptlens.audit(test, classifier=breeds, classes=classes, model=model, concepts="sea")
        assert list(result.predictions.prediction) == list(test.prediction)
    result = conceptlens.audit(
        test.replace({"prediction": {"duck": "Teal"}}), classes=classes, model=model, concepts="sea"
    )
    assert list(result.predictions.prediction) == list(test.prediction)


@pytest.mark.parametrize(
    "classes",
    [
        {"duck": ["0-1"], "hen": [3]},
        {"teal": "duck", "eider": "duck", "biddy": "hen"},
        {0: "duck", 1: "duck", 3: "hen"},
    ],
)
def test_some_of_a_models_classes_are_grouped(farm, model, seeing, tmp_path, classes):
    def predictions(classes):
        classifier = resnet(tmp_path, ("teal", "eider", "goose", "hen, biddy"))
        return conceptlens.audit(
            farm[0], classifier=classifier, classes=classes, model=model, concepts="sea"
        ).predictions

    assert predictions(classes).equals(predictions("duck,duck,goose,hen"))


def test_a_classifier_that_answers_at_random_is_told(farm, model, seeing):
    draw = np.random.default_rng(0)
    result = conceptlens.audit(farm[0], classifier=lambda i: draw.random((len(i), 2)), model=model, concepts="sea")
    assert sum("at random" in note for note in result.notes) == 2 and result.leanings.empty


def test_a_function_gets_small_photos_at_their_own_size_alone(farm, model, seeing, tmp_path):
    table, sizes = farm[1][farm[1].split == "test"].copy(), set()
    for row, source in table.image.items():
        Image.open(source).resize((70, 70), Image.Resampling.NEAREST).save(tmp_path / f"{row}.png")
        table.loc[row, "image"] = str(tmp_path / f"{row}.png")

    def classifier(images):
        sizes.update(image.size for image in images)
        return by_background(images)

    result = conceptlens.audit(table, classifier=classifier, model=model, concepts="sea")
    assert len(result.leanings) and sizes == {(70, 70)}
