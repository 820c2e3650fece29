import csv

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import logit

import conceptlens
from conceptlens.attribution.surrogate import contributions, kept_segments
from conceptlens.cli import main
from modeling_localizer.localizer import ConceptLocalizer
from tests.auditing.conftest import BALL, COLOURS, DUCK, WATER, photo, where
from tests.auditing.test_classifiers import resnet

DRAW = np.random.default_rng(0)
DUCKLING = photo("duck", WATER, 0, ball=True).resize((160, 120), Image.Resampling.NEAREST)


def ducks(images):
    """The duck speaks for itself, and the ball against it."""
    seen = [
        [where(image, colour).mean() / where(DUCKLING, colour).mean() for colour in (DUCK, BALL)] for image in images
    ]
    return np.array([0.3 + 0.65 * min(duck, 1) - 0.25 * min(ball, 1) for duck, ball in seen])


def scored(images):
    return [{"duck": share, "hen": 1 - share} for share in ducks(images)]


@pytest.fixture
def seeing(monkeypatch):
    """The user's concepts are found by their colours."""

    def presence(_localizer, _features, concepts):
        return torch.tensor([[float(name != "meadow") for name in concepts.names]])

    def drawings(_localizer, image, _features, concepts, *_):
        return ((mask.astype(float), mask) for mask in (where(image, COLOURS[name]) for name in concepts.names))

    monkeypatch.setattr(ConceptLocalizer, "presence", presence)
    monkeypatch.setattr(ConceptLocalizer, "heatmaps", drawings)


def explain(model, classifier=scored, image=DUCKLING, out=None, **options):
    return conceptlens.explain(image, out, model=model, classifier=classifier, **options)


def test_regions_get_what_they_add_for_the_answer_and_against_it(model, seeing, tmp_path, caplog):
    asked = []
    result = explain(model, lambda i: asked.extend(i) or scored(i), out=tmp_path, concepts="duck,ball,meadow")
    first, last = result.regions.iloc[0], result.regions.iloc[-1]
    assert (first.concept, last.concept, first.prediction) == ("duck", "ball", "duck")
    assert (first.contribution, last.contribution) == pytest.approx((0.65, -0.25), abs=0.08)
    assert (first.x1, first.y1, first.x2, first.y2) == pytest.approx((50, 38, 110, 82), abs=2)
    assert result.regions.share.sum() == pytest.approx(1, abs=0.01)
    expected = f"duck, because of the duck ({first.contribution:+.2f}), despite the ball ({last.contribution:+.2f})"
    assert list(result.predictions.sentence) == [expected] and expected in (tmp_path / "report.html").read_text()
    heat = result.attribution(0)
    assert heat.shape == (120, 160) and heat.sum() == pytest.approx(result.regions.contribution.sum(), abs=1e-3)
    assert heat[where(DUCKLING, DUCK)].sum() == pytest.approx(first.contribution, abs=0.05)
    assert list(pd.read_csv(tmp_path / "regions.csv").contribution) == list(result.regions.contribution)
    assert np.array_equal(result.attribution(DUCKLING), heat)
    assert len(asked) <= 128 and "not surely found in what the classifier sees: meadow" in caplog.text
    assert len(result.plot(0).axes) == 3


def test_another_class_is_explained_by_name_or_place(model, seeing):
    for target in ("HEN", 1):
        result = explain(model, concepts="duck,ball", target=target, classes="duck,hen")
        assert (result.regions.concept[0], result.regions["class"][0]) == ("ball", "hen")
        assert result.predictions.sentence[0].startswith("not hen (30%), because of the duck (-0.")
    with pytest.raises(conceptlens.InputError, match=r"no class 'hem'.*such as 'hen'"):
        explain(model, target="hem")


@pytest.mark.parametrize(
    ("classifier", "classes"),
    [
        (lambda images: np.stack([1 - ducks(images), ducks(images)], 1), "hen,duck"),
        (lambda images: np.stack([0 * ducks(images), logit(ducks(images))], 1), "hen,duck"),
        (ducks, "hen,duck"),
        (lambda images: logit(ducks(images)), "hen,duck"),
        (
            lambda images: [{"teal": p / 2, "eider": p / 2, "hen": 1 - p} for p in ducks(images)],
            {"duck": ["Teal", "eider"]},
        ),
        (lambda images: [[p / 2, 1 - p, p / 2] for p in ducks(images)], {"duck": [0, 2], "hen": [1]}),
    ],
)
def test_every_form_of_answer_gives_the_same_attribution(model, classifier, classes):
    expected, result = explain(model), explain(model, classifier, classes=classes)
    assert result.predictions.prediction[0] == "duck"
    np.testing.assert_allclose(result.attribution(0), expected.attribution(0), atol=1e-6)


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (400, 400)])
def test_a_photo_of_any_shape_is_explained_by_a_classifier_of_that_shape_alone(model, size):
    def classifier(images):
        return [np.array(image).reshape(size[0] * size[1], 3).mean(0) / 50 for image in images]

    assert explain(model, classifier, DUCKLING.resize(size)).attribution(0).shape == size[::-1]


def test_an_unnamed_region_is_said_to_lie_where_it_does(model):
    [(_, found)] = explain(model).explained.values()
    corners = np.zeros((90, 90))
    corners[:20, 70:] = corners[72:, :18] = 1
    found.segments_png, found.regions[0].segments, found.regions[0].concept = found.packed(corners), [1], ""
    assert found.phrase(found.regions[0]) == "region 1 at the top right"


def test_bare_labels_are_enough(model, seeing):
    result = explain(model, lambda images: (ducks(images) > 0.5).astype(int), classes="hen,duck", concepts="duck")
    assert result.predictions.sentence[0].startswith("duck, because of the duck (+")


def cropped(image):
    left, top = image.width // 4, image.height // 10
    return torch.from_numpy(np.array(image.crop((left, top, image.width - left, image.height - top)))) / 255


@pytest.mark.parametrize("form", ["function", "module"])
def test_nothing_is_put_down_to_what_the_classifier_crops_away(model, form):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(96 * 80 * 3, 3), torch.nn.Dropout())
    if form == "module":
        result = explain(model, module, transform=cropped)
    else:
        result = explain(model, lambda images: module[:2](torch.stack(list(map(cropped, images)))))
    rows, columns = np.nonzero(result.attribution(0))
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == (40, 12, 120, 108)
    assert result.predictions.probability[0] == pytest.approx(
        module[:2](cropped(DUCKLING)[None]).softmax(1).max().item()
    )
    assert module.training


def test_a_large_photo_is_edited_at_a_size_that_keeps_the_answer(model):
    sizes, large = [], DUCKLING.resize((1600, 1200))
    result = explain(model, lambda images: sizes.extend(i.size for i in images) or scored(images), large)
    assert sizes.count((1600, 1200)) == 2 and len(sizes) <= 128
    assert result.attribution(0).shape == (1200, 1600)
    by_size = explain(model, lambda images: ["large" if i.width == 1600 else "small" for i in images], large)
    assert by_size.predictions.sentence[0] == "large, whatever is painted over"


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (lambda images: {}["weights"], "raised KeyError: 'weights'"),
        (lambda images: np.full((len(images), 2), np.nan), "NaN"),
        (lambda images: DRAW.random((len(images), 3)), "answers at random"),
        (lambda images: DRAW.choice(["a", "b"], len(images)), "answers at random"),
    ],
)
def test_a_broken_classifier_is_named(model, tmp_path, classifier, message):
    with pytest.raises(conceptlens.InputError, match=message):
        explain(model, classifier, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_answers_that_do_not_follow_the_regions_get_no_reasons(model, caplog):
    result = explain(model, lambda images: [np.random.default_rng(np.array(i).sum()).random(2) for i in images])
    assert "no region explains it" in result.predictions.sentence[0] and "look random" in caplog.text
    assert result.summary.empty


def test_segments_that_stand_in_for_each_other_share_the_answer():
    kept = kept_segments(12)
    values, fit = contributions(kept, np.where(kept[:, :2].any(1), 0.95, 0.05))
    assert values[:2] == pytest.approx([0.45, 0.45], abs=0.15) and np.abs(values[2:]).max() < 0.1 and fit > 0.3


def test_many_photos_are_summed_up_by_class_and_text_stays_text(farm, siglip, tmp_path, capsys):
    (tmp_path / "broken.png").write_text("no")
    table = farm[1].tail(4)[["image"]]
    pd.concat([table, pd.DataFrame({"image": ["broken.png"]})]).to_csv(tmp_path / "table.csv", index=False)
    options = ["--classifier", resnet(tmp_path / "resnet", ("=<script>", "b")), "--model", siglip, "--target", "0"]
    assert main(list(map(str, ["explain", tmp_path / "table.csv", "--out", tmp_path / "out", *options]))) == 0
    page, said = (tmp_path / "out" / "report.html").read_text(), capsys.readouterr().err
    assert "What each class rests on" in page and "<script>" not in page and str(farm[0]) not in page
    rows = list(csv.DictReader((tmp_path / "out" / "regions.csv").read_text().splitlines()))
    assert {(row["image"], row["class"]) for row in rows} == {(name, "'=<script>") for name in table.image}
    assert "4 images; skipped 1" in said


def test_a_class_rests_on_the_mean_of_its_photos(model, seeing):
    result = explain(model, image=[DUCKLING, DUCKLING.transpose(Image.Transpose.FLIP_LEFT_RIGHT)], concepts="duck")
    first = result.summary.iloc[0]
    assert (first["class"], first.concept, first.photos, first["first"]) == ("duck", "duck", 2, 2)
    assert first.contribution == pytest.approx(result.regions[result.regions.region == 1].contribution.mean(), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "duck"}, "--target needs the --classifier"),
        ({"classifier": scored, "export": "png"}, "no use beside"),
    ],
)
def test_options_of_the_other_question_are_refused(options, message):
    with pytest.raises(conceptlens.InputError, match=message):
        conceptlens.explain(DUCKLING, model="nowhere", **options)
