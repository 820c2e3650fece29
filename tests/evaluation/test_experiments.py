import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.localization import under_one_rule
from conceptlens import evaluation
from conceptlens.data import Data, Sample
from conceptlens.evaluation.annotations import Presence
from conceptlens.evaluation.detection import spurious_heads
from conceptlens.evaluation.triplets import PRESETS, read_triplets
from conceptlens.measures.pixels import average_precision


def box(left, top, right, bottom, size=(224, 224)):
    mask = np.zeros(size[::-1], dtype=bool)
    mask[top:bottom, left:right] = True
    return mask


def masked(size=(224, 224), **masks):
    regions = {name: mask.copy for name, mask in masks.items()}
    return Data("masked", [Sample("photo", Image.new("RGB", size), regions=regions)])


def scenes(rows):
    """Rows of (label, concepts). Each image's red level is its row number."""
    return Data(
        "scenes",
        [
            Sample(f"{row}", Image.new("RGB", (2, 2), (row, 0, 0)), labels=[label] if label else [], concepts=concepts)
            for row, (label, concepts) in enumerate(rows)
        ],
    )


def reading(**tables):
    return lambda image, concepts: {name: [t[image.getpixel((0, 0))[0]]] * len(concepts) for name, t in tables.items()}


KITCHENS = scenes([("Old_Kitchen", ["pan"])] * 8 + [("Old_Kitchen", [])] * 6 + [("n03447447", [])] * 6)


def test_average_precision_is_scikit_learns_even_with_ties():
    rng = np.random.default_rng(0)
    truth, scores = rng.random((30, 30)) < 0.2, rng.integers(0, 9, (30, 30))
    assert average_precision(truth, scores) == pytest.approx(average_precision_score(truth.ravel(), scores.ravel()))


def test_segmentation_figures_by_hand():
    masks = {"half": box(0, 0, 112, 224), "corner": box(0, 0, 56, 56), "speck": box(0, 0, 9, 9)}

    def localizer(image, concepts):
        return {
            "exact": [masks[name] for name in concepts],
            "own mask": [(masks[name], box(0, 0, 56, 224)) for name in concepts],
            "flat": [{"heatmap": np.ones((7, 7))} for _ in concepts],
        }

    figures = evaluation.evaluate_segmentation(masked(**masks), localizer)
    assert figures["pairs_by_size"] == {"small": 1, "large": 1}
    exact, own, flat = figures["methods"].values()
    assert set(exact["by_size"]["small"].values()) == {1}
    assert (own["foreground_ap"], own["miou_at_best_threshold"]) == (1, 1)
    assert own["by_size"]["large"]["miou"] == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert own["miou"] == pytest.approx((5 / 12 + 20 / 27) / 2)  # pooled, in sixteenths of an image
    assert own["pixel_accuracy"] == pytest.approx(25 / 32)
    assert flat["foreground_ap"] == pytest.approx((1 / 2 + 1 / 16) / 2)
    json.dumps(figures, allow_nan=False)


def test_intervals_resample_whole_photos():
    halves = {"head": box(0, 0, 112, 224), "tail": box(112, 0, 224, 224)}
    regions, points = {name: mask.copy for name, mask in halves.items()}, {"head": (1, 1), "tail": (222, 1)}
    data = Data(
        "halves",
        [Sample(f"{n}", Image.new("RGB", (224, 224), (n, 0, 0)), regions=regions, points=points) for n in range(40)],
    )

    def localizer(image, concepts):
        odd = image.getpixel((0, 0))[0] % 2
        by_photo = [halves[name] ^ bool(odd) for name in concepts]
        return {"by photo": by_photo, "by concept": [halves["head"]] * 2}

    for experiment, figure in (
        (evaluation.evaluate_segmentation, "pointing"),
        (evaluation.evaluate_pointing, "nearest_part"),
    ):
        by_photo, by_concept = experiment(data, localizer)["methods"].values()
        assert by_photo[figure] == by_concept[figure] == 0.5
        assert by_concept["intervals"][figure] == [0.5, 0.5]
        assert by_photo["intervals"][figure] == pytest.approx(0.5 + np.array([-1.96, 1.96]) * 0.5 / 40**0.5, abs=0.03)


def test_thresholds_come_from_the_training_photos_alone():
    ramp = np.tile(np.linspace(0, 1, 224), (224, 1))
    training, test = masked(dog=box(168, 0, 224, 224)), masked(dog=box(112, 0, 224, 224))
    found = under_one_rule(lambda image, concepts: {"ramp": [ramp]}, test, training)["methods"]["ramp"]
    assert (found["miou"], found["best_threshold"], found["fitted"]["threshold"]) == (1, 0.5, 0.75)
    assert found["fitted"]["miou"] == pytest.approx((1 / 2 + 2 / 3) / 2)


def test_gandelsmans_protocol_crops_the_image_squashes_the_mask_and_subtracts_the_mean():
    size = (448, 224)
    data = masked(size, object=box(0, 0, 224, 224, size))
    data[0].source.paste("white", (0, 0, 112, 224))
    left, bias = box(0, 0, 112, 224), 5.0 * box(200, 0, 224, 224)

    def localizer(image, concepts):
        assert (image.size, np.max(image)) == ((224, 224), 0)
        return [bias + left * (name == "cat") for name in concepts]

    def figures(**options):
        found = evaluation.evaluate_gandelsman(data, localizer, lambda *_: [0, 2, 1], classes="dog,cat,hen", **options)
        return found["methods"]["method"]

    assert set(figures().values()) == {1}
    assert figures(subtract_mean=False)["pointing"] == 0


def test_part_pointing_joins_left_and_right_and_leaves_hidden_parts_out():
    points = {"left wing": (20, 50), "right wing": (180, 50), "beak": (140, 50), "tail": None}
    data = Data("birds", [Sample("bird", Image.new("RGB", (200, 100)), points=points)])
    figures = evaluation.evaluate_pointing(data, lambda image, parts: [box(174, 49, 176, 51, image.size)] * len(parts))
    assert figures["methods"]["method"]["by_part"] == {
        "beak": {"pointing": 0, "nearest_part": 0},
        "wing": {"pointing": 1, "nearest_part": 1},
    }


def test_auroc_and_its_interval_match_a_plain_bootstrap():
    rng = np.random.default_rng(1)
    truth = rng.random(80) < 0.4
    scores = (truth + rng.normal(size=80)).round()
    data = scenes([(None, ["cat"] * bool(known) + ["rare"] * (row == 0)) for row, known in enumerate(truth)])
    figures = evaluation.evaluate_detection(data, reading(first=scores, scaled=3 * scores))
    first, scaled = figures["methods"].values()
    assert first["auroc"] == pytest.approx(roc_auc_score(truth, scores))
    resampled = [roc_auc_score(truth[rows], scores[rows]) for rows in rng.integers(0, 80, (200, 80))]
    assert first["interval"] == pytest.approx(np.percentile(resampled, [2.5, 97.5]), abs=0.03)
    assert scaled["gain_interval"] == [0, 0]
    assert figures["not_judged"] == ["rare"]


def test_the_probe_tells_a_concept_from_its_class():
    scorer = reading(faithful=[1] * 8 + [0] * 12, by_class=[1] * 14 + [0] * 6, inverse=[0] * 8 + [1] * 12)
    figures = evaluation.probe_hallucination(KITCHENS, scorer)
    assert [triplet["images"] for triplet in figures["triplets"]] == [{"present": 8, "absent": 6, "other": 6}]
    methods = figures["methods"]
    assert [(m["failure_rate"], m["auroc"]) for m in methods.values()] == [(0, 1), (0.5, 0.5), (1, 0)]
    assert [methods["by_class"][subset]["mean"] for subset in ("present", "absent", "other")] == [1, 1, 0]


def test_triplets_that_the_data_lacks_are_named(tmp_path):
    (tmp_path / "triplets.csv").write_text("class;other;concept\nold kitchen;Gondola;pan\nold kitchen;Gondola;oar\n")
    scorer = reading(any=range(20))
    figures = evaluation.probe_hallucination(KITCHENS, scorer, triplets=tmp_path / "triplets.csv")
    assert len(figures["triplets"]) == 1
    assert figures["skipped_triplets"] == {"old kitchen / Gondola / oar": "the data has no 'oar'"}
    assert [len(read_triplets(name)) for name in PRESETS] == [10, 9, 10]
    with pytest.raises(ValueError, match="Orchard Oriole / Least Auklet / long tail: the data has no"):
        evaluation.probe_hallucination(KITCHENS, scorer, triplets="cub")
    with pytest.raises(ValueError, match="Triplet 1 is"):
        evaluation.probe_hallucination(KITCHENS, scorer, triplets=[("kitchen", "pan")])


def test_locate_then_correct_finds_the_head_that_misleads():
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.5
    heads = np.stack([2.0 * truth, 0.1 * rng.normal(size=200), 4.0 * (rng.random(200) < 0.2)], -1)[:, None]
    presence = Presence(scenes([(None, ["cat"] * bool(known)) for known in truth]))
    assert spurious_heads(heads.sum(-1), heads, presence) == [2]


@pytest.mark.parametrize(
    ("experiment", "data", "answer", "message"),
    [
        ("evaluate_detection", scenes([("a", ["cat"])] * 3), None, "present in some images and absent in others"),
        ("probe_hallucination", scenes([("a", ["cat"])] * 3), None, "present in some images and absent in others"),
        ("probe_hallucination", scenes([("a", ["cat"]), ("a", [])]), None, "No class has enough images"),
        ("evaluate_detection", KITCHENS, [float("nan")], "A score for '0' holds NaN"),
        ("evaluate_detection", KITCHENS, [1, 2], "gave 2 answers for the 1 concepts"),
        ("evaluate_segmentation", KITCHENS, None, "no masks or boxes"),
        ("evaluate_pointing", KITCHENS, None, "no visible part points"),
        ("evaluate_extraction", KITCHENS, None, "captions with a concept column"),
        ("evaluate_segmentation", masked((90, 8), cat=box(0, 0, 99, 99)), None, "is 224×224 but the image .* is 90×8"),
        ("evaluate_segmentation", masked(cat=box(0, 0, 2, 2)), None, "No mask covers 2%"),
        ("evaluate_segmentation", masked(cat=box(0, 0, 99, 99)), [np.ones(4)], r"Return a \(height, width\) array"),
        ("evaluate_segmentation", masked(cat=box(0, 0, 99, 99)), [(np.eye(4), np.eye(3))], "both at one size"),
    ],
)
def test_what_cannot_be_judged_gets_a_message(experiment, data, answer, message):
    with pytest.raises(ValueError, match=message):
        getattr(evaluation, experiment)(data, lambda *_: answer)
