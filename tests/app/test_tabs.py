"""The tabs' answers without a server, above all with no fitted model and with bad input."""

import pickle
import re
import shutil
import sys
import zipfile
from functools import wraps
from types import SimpleNamespace

import pytest
from PIL import Image

import conceptlens
from conceptlens.app import inputs, server
from conceptlens.app.inputs import Refusal
from conceptlens.app.limits import MAX_WAITING
from conceptlens.app.models import AppModels
from conceptlens.app.photos import fitted_examples, own_examples
from conceptlens.app.server import build_app
from conceptlens.app.tabs import cmnist, scs
from conceptlens.app.tabs.classify import Classifier
from conceptlens.app.tabs.extract import extract
from conceptlens.app.tabs.locate import locate
from conceptlens.celf.lists import read_concepts
from conceptlens.cli import main
from conceptlens.data.files import OURS
from conceptlens.models.resolving import Models
from dataset_scripts.cmnist.concepts import BINS
from evaluate_metrics.scs.scs import MODEL
from tests import tiny
from tests.app.conftest import CLASSES, CONCEPTS
from tests.celf.conftest import save_shapes

pytestmark = pytest.mark.xdist_group("app")


def load_models(sources, device):
    return AppModels(Models(*sources, device=device))


@pytest.fixture
def upload(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))

    def save(name="photo.png", image=None, **options):
        (image or tiny.noise()).save(tmp_path / name, **options)
        return {"path": str(tmp_path / name)}

    return save


@pytest.fixture
def bare(siglip):
    return load_models([siglip], device="cpu")


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


def test_photos_and_concepts_are_encoded_once(backbone, upload, monkeypatch):
    locator = load_models([backbone], device="cpu")
    first = locate(locator, upload(), "beak, wing").data["concepts"]
    photos, texts = (
        count_calls(monkeypatch, locator.chili, "encode_images"),
        count_calls(monkeypatch, locator.chili.backbone, "embed_tokens"),
    )
    for view in ("Sharp", "Raw and refined", "Object and context"):
        again = locate(locator, upload("copy.png"), "wing,\ncrown,, wing", view).data["concepts"]
    assert (photos, [len(ids) for (ids,) in texts]) == ([], [1])
    assert [found["concept"] for found in again] == ["wing", "crown"]
    assert again[0] == pytest.approx(first[1], abs=1e-5)
    changed = locate(locator, upload(image=tiny.noise(seed=1)), "beak").data["concepts"]
    assert len(photos) == 1 and changed[0]["score"] != first[0]["score"]


@pytest.mark.parametrize(
    ("typed", "concepts"),
    [
        ("dog, cat, couch and elephant", "dog|cat|couch|elephant"),
        ("dog; cat;\n couch, and elephant,", "dog|cat|couch|elephant"),
        ("Cup OR mug & spoon\uff0cfork", "Cup|mug|spoon|fork"),
        (
            "black and white dog, red and striped hat, sand, oregano",
            "black and white dog|red and striped hat|sand|oregano",
        ),
        ("couch and black and white dog", "couch|black and white dog"),
        ('"fish, chips and peas", 5" nail', '"fish, chips and peas"|5" nail'),
        ("cat and no dog, man without hat or coat", "cat and no dog|man without hat or coat"),
    ],
)
def test_a_list_is_read_as_people_type_it(typed, concepts):
    assert inputs.read_concepts(typed, 16)[0] == concepts.split("|")


def test_a_command_splits_at_semicolons_and_warns_of_an_and(caplog):
    assert read_concepts("dog; black and white cat, couch and elephant")[1:] == [
        "black and white cat",
        "couch and elephant",
    ]
    assert caplog.text.count("is read as one concept") == 1 and "'couch and elephant'" in caplog.text


def test_a_turned_photo_is_read_upright(bare, upload):
    (exif := Image.Exif())[0x0112] = 6
    turned = upload("turned.png", tiny.noise().transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert locate(bare, turned, "beak") == locate(bare, upload(), "beak")


def test_bad_input_is_refused_without_naming_the_servers_paths(bare, upload, tmp_path):
    (tmp_path / "text.png").write_text("no photo")
    (tmp_path / "cut.png").write_bytes(inputs.read_photo(upload()).path.read_bytes()[:200])
    cases = [
        (None, "beak", "Upload a photo"),
        ({"path": str(tmp_path / "gone.png")}, "beak", "Upload it again"),
        ({"path": str(tmp_path / "text.png")}, "beak", "not a whole photo"),
        ({"path": str(tmp_path / "cut.png")}, "beak", "not a whole photo"),
        (upload("drawing.eps"), "beak", "not a whole photo"),
        (upload("large.png", Image.new("1", (9000, 8000))), "beak", "64 megapixels"),
        (upload(), " , ", "Type some concepts"),
        (upload(), ["beak"], "Give text"),
        (upload(), "b" * 101, "100 characters"),
    ]
    for photo, text, message in cases:
        with pytest.raises(Refusal, match=message) as refusal:
            locate(bare, photo, text)
        assert str(tmp_path) not in str(refusal.value)
    for caption, message in (("", "Type a caption"), ("a" * 2001, "limit is 2,000")):
        with pytest.raises(Refusal, match=message):
            extract(None, caption)


def test_without_fitted_models_every_tab_answers(bare, upload, encoder):
    assert build_app(bare, scs.Scorer(str(encoder), "cpu", 4), [], 4)._queue.max_size == MAX_WAITING
    html, data = extract(None, "Its crown is red, with no stripes \ud83d.")
    assert [found["concept"] for found in data["concepts"]] == ["red crown", "no stripes"]
    assert re.findall(r"<mark[^>]*>(.*?)</mark>", html) == ["crown", "red", "no stripes"]
    assert "names none" in extract(None, "It is.").html

    html, data = Classifier(bare)(upload(), "beak, wing")
    expected = {
        found["concept"]: found["probability"] for found in locate(bare, upload(), "beak, wing").data["concepts"]
    }
    assert {found["concept"]: found["score"] for found in data["concepts"]} == expected
    assert data["prediction"] is None and "conceptlens fit" in html


def test_interventions_give_the_models_own_answer_and_leave_no_trace(fit_folder, upload, monkeypatch):
    models = load_models([fit_folder], device="cpu")
    classify, model = Classifier(models), models.classifier
    pixels = model.config.preparation.pixels(tiny.noise())[None]
    expected = model(pixels, interventions={"blue wing": True, "red crown": None})
    first = classify(upload())
    passes = count_calls(monkeypatch, model.backbone, "_trace")
    changed = classify(upload(), None, "", ["blue wing"], [], ["red crown"]).data["prediction"]
    assert (changed["label"], changed["label_before"]) == (CLASSES[1], CLASSES[0])
    assert changed["logit"] == pytest.approx(expected.logits[0, 1].item())
    listed = sum(reason["contribution"] for reason in changed["reasons"])
    assert changed["base_value"] + listed + changed["other_concepts"] == pytest.approx(changed["logit"], abs=1e-5)
    assert classify(upload()) == first and not passes
    scores = dict(zip(CONCEPTS, models.retriever(pixels).scores[0].tolist(), strict=True))
    assert {found["concept"]: found["score"] for found in first.data["concepts"]} == pytest.approx(scores)
    for arguments in (("owl",), ("", ["tail"]), ("", "red crown"), ("", ["red crown"], ["red crown"])):
        with pytest.raises(Refusal):
            classify(upload(), None, *arguments)


def test_detected_reasons_come_with_what_is_missing_and_a_warning_for_a_strange_photo(siglip, upload, tmp_path):
    options = {"concepts": "red crown,green crown,blue crown", "stage": "classifier", "backbone": siglip}
    conceptlens.fit(save_shapes(tmp_path / "shapes"), tmp_path / "out", **options)
    classify = Classifier(load_models([tmp_path / "out"], device="cpu"))
    html, data = classify(upload(), "bird", "Jay", ["red crown"], ["green crown"], [])
    assert data["prediction"]["unfamiliar"] and "Unfamiliar" in html
    html, data = classify(upload("own.png", Image.open(tmp_path / "shapes" / "0.png")), "bird", "Jay", [], [], [])
    prediction = data["prediction"]
    assert (prediction["label"], prediction["unfamiliar"], prediction["reasons"]) == ("Cardinal", False, [])
    assert [prediction[name][0]["concept"] for name in ("missing", "against")] == ["blue crown", "red crown"]
    assert "Why not Jay?" in html and "rests on blue crown, which the classifier did not find" in html
    assert "The photo has red crown, which counts more for Cardinal" in html

    def places(page):
        return re.findall(r"<h3>(.*?)</h", page)

    own = upload("own.png", Image.open(tmp_path / "shapes" / "0.png"))
    corrected, data = classify(own, "bird", "Jay", ["blue crown"], ["red crown"], [])
    assert places(corrected) == places(html)
    assert data["prediction"]["label"] == "Jay" and "Why not" not in corrected
    half_corrected = classify(own, "bird", "Jay", [], ["red crown", "blue crown"], []).html
    assert "The photo has red crown" not in half_corrected
    with zipfile.ZipFile(classify.maps(own)) as zipped:
        assert Image.open(zipped.open("png/masks/own/red_crown.png")).size == Image.open(own["path"]).size
    examples = own_examples(fitted_examples([tmp_path / "out" / "classifier"]))
    assert len(examples) == 6 and Image.open(examples[0]).size == Image.open(own["path"]).size


def test_a_sure_answer_does_not_miss_the_other_colour_of_its_class(siglip, upload, tmp_path):
    data = conceptlens.read_data(save_shapes(tmp_path / "shapes"))
    for sample in data:
        sample.labels = ["cool" if sample.labels == ["Jay"] else "warm"]
    options = {"concepts": "red crown,green crown,blue crown", "stage": "classifier", "backbone": siglip}
    report = (conceptlens.fit(data, tmp_path / "out", **options).folder / "report.html").read_text()
    html, answer = Classifier(load_models([tmp_path / "out"], device="cpu"))(upload(image=data[0].open()))
    assert [each["concept"] for each in answer["prediction"]["missing"]] == ["green crown"]
    assert "Missing for" not in html and "though the class often has it" not in report


def test_fits_photos_are_offered_on_a_local_address_alone(fit_folder, encoder, tmp_path, monkeypatch):
    shutil.copytree(fit_folder, tmp_path / "fit")
    (kept := tmp_path / "fit" / "example-photos").mkdir()
    (kept / OURS).touch()
    tiny.noise().save(kept / "1.png")
    offered = []
    unserved = SimpleNamespace(launch=lambda **_: None, local_url="")
    monkeypatch.setattr(server, "build_app", lambda models, scorer, examples, *_: offered.append(examples) or unserved)
    for host in ("127.0.0.1", "0.0.0.0"):
        conceptlens.launch_app(tmp_path / "fit", host=host, encoder=str(encoder), device="cpu")
    assert offered == [[str(kept / "1.png")], []]


@pytest.mark.pretrained
def test_strict_scs_says_why_it_refused_a_close_pair():
    html, data = scs.Scorer(MODEL, "cpu", 16)("translation to left, red, red", "translation to right, red", 0.8, True)
    assert [(pair["prediction"], pair["reason"]) for pair in data["refused"]] == [("translation to left", "opposites")]
    assert (data["precision"], html.count('"chip">red')) == (pytest.approx(1 / 3), 1)
    _, data = scs.Scorer(MODEL, "cpu", 16)("long beak, a long beak", "long beak", 0.8, True)
    assert [pair["reason"] for pair in data["refused"]] == ["one of them has another match"]


def test_cmnist_draws_what_was_chosen():
    for name, target in cmnist.SLOTS:
        for concept in BINS[name]:
            assert cmnist.generate("arrow", 0, {(name, target): concept}).data[f"{target}_concepts"] == [concept]
    flipped = {("flip", "object"): "horizontal flip"}
    assert cmnist.generate("7", 3, flipped) == cmnist.generate("7", 3, flipped) != cmnist.generate("7", 4, flipped)
    assert "no such image" not in cmnist.generate("7", 0, flipped).html
    assert "no such image" in cmnist.generate("8", 0, flipped).html
    for arguments in (("ten", 0, {}), ("7", -1, {}), ("7", None, {}), ("7", 0, {("flip", "object"): "red"})):
        with pytest.raises(Refusal):
            cmnist.generate(*arguments)


def test_scs_hides_why_its_model_failed(tmp_path, monkeypatch, caplog):
    def fail(*_, **__):
        raise ValueError(f"{tmp_path} could not be loaded")

    scorer = scs.Scorer(str(tmp_path), "cpu", 4)
    monkeypatch.setattr(scorer.metric, "compute", fail)
    with pytest.raises(Refusal, match="Its log gives the cause"):
        scorer("red", "blue")
    assert str(tmp_path) in caplog.text
    with pytest.raises(Refusal, match="threshold"):
        scorer("red", "blue", "high")


def test_models_share_a_backbone_only_if_it_is_theirs(fit_folder, siglip, clip):
    for sources, shared in (([fit_folder], True), ([fit_folder, siglip], True), ([clip, fit_folder], False)):
        models = load_models(sources, device="cpu")
        assert models.extractor.backbone is models.retriever.backbone is models.classifier.backbone
        assert (models.chili.backbone is models.classifier.backbone) == shared


def test_the_command_names_what_is_wrong(fit_folder, siglip, tmp_path, capsys):
    shutil.copytree(fit_folder / "classifier", tmp_path / "second")
    for arguments, message in (
        (["--model", tmp_path], "no saved model"),
        (["--model", fit_folder, "--model", tmp_path / "second"], "takes one classifier"),
        (["--model", siglip, "--port", "70000"], "from 1 to 65535"),
        (["--model", siglip, "--examples", tmp_path], "no example photos"),
        (["--export", tmp_path / "space", "--port", "8000"], "Leave out --port"),
    ):
        assert main(["app", *map(str, arguments)]) == 1
        assert message in capsys.readouterr().err


def test_on_zero_gpu_the_models_answer_from_a_borrowed_gpu(fit_folder, encoder, upload, monkeypatch):
    def lent(function, duration):
        """As there, only what pickles comes back."""

        def elsewhere(*values):
            return pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(values)))))

        decorated.append(wraps(function)(elsewhere))
        return elsewhere

    decorated = []
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.setitem(sys.modules, "spaces", SimpleNamespace(GPU=lent))
    app = build_app(load_models([fit_folder], "cpu"), scs.Scorer(str(encoder), "cpu", 4), [], 4)
    borrowing = {each.api_name: each.fn for each in app.fns.values() if each.fn in decorated}
    assert {"locate", "extract", "classify"} <= borrowing.keys() and "scs" not in borrowing
    assert borrowing["classify"](upload(), "", "", [], [], []).data["prediction"]["label"] in CLASSES
