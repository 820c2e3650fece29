import json
import re

import numpy as np
import pytest
from PIL import Image

import conceptlens
from conceptlens.cli import main
from conceptlens.evaluation import evaluate_pointing
from modeling_chili import ChiliModel, ConceptLocalizationPipeline
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")
PAINT = {"beak": "orange", "wing": "blue"}
SIZE = 200, 120


def bird(seed, parts=PAINT):
    """A grey picture with a square for each part, and their centres."""
    chance, image, centres = np.random.default_rng(seed), Image.new("RGB", SIZE, "grey"), {}
    for name, x in zip(PAINT, chance.permutation([50, 150]) + chance.integers(-25, 25), strict=True):
        if name in parts:
            centres[name] = x, y = int(x), int(chance.integers(15, 105))
            image.paste(PAINT[name], (x - 10, y - 10, x + 10, y + 10))
    return image, centres


@pytest.fixture
def clicks(tmp_path):
    rows = ["image,concept,x,y"]
    for seed in range(4):
        image, centres = bird(seed)
        image.save(tmp_path / f"{seed}.png")
        rows += [f"{seed}.png,{name},{x},{y}" for name, (x, y) in centres.items()]
    (tmp_path / "clicks.csv").write_text("\n".join(rows))
    return tmp_path / "clicks.csv"


def peak(found):
    return np.array(np.unravel_index(found["heatmap"].argmax(), found["heatmap"].shape)[::-1])


def assert_places_the_parts(model, names=PAINT):
    image, centres = bird(9)
    localizer = model.localizer
    drawings = localizer.heatmaps(image, localizer.encode_image(image), localizer.parse(names), "sharp")
    for name, (heatmap, mask) in zip(PAINT, drawings, strict=True):
        assert np.abs(peak({"heatmap": heatmap}) - centres[name]).max() <= 12
        assert mask[centres[name][::-1]]
        assert mask.mean() < 0.1


def test_clicks_teach_parts_and_their_described_forms(clicks, backbone):
    base = conceptlens.load_chili(backbone)
    model = conceptlens.teach(clicks, model=base)
    assert model.config.results == dict.fromkeys(PAINT, "found in 4 of 4 held-out photos")
    assert not base.config.taught
    assert_places_the_parts(model)
    assert_places_the_parts(model, ["orange Beak", "long wings"])
    pipe = ConceptLocalizationPipeline(model)
    beak, wing, green = pipe(bird(9, ["beak"])[0], ["beak", "wing", "green beak"], method="sharp")
    assert (beak["present"], wing["present"], green["present"]) == (True, False, False)
    assert not wing["mask"].any()
    [other], [before] = (
        each(bird(9)[0], "crown", method="sharp") for each in (pipe, ConceptLocalizationPipeline(base))
    )
    np.testing.assert_allclose(other["heatmap"], before["heatmap"], atol=1e-4)


def test_a_name_with_a_comma_is_taught_whole_and_asked_for_in_quotation_marks(clicks, siglip):
    clicks.write_text(clicks.read_text().replace("wing", '"wing, left"'))
    model = conceptlens.teach(clicks, model=siglip, concepts='beak, "wing, left"')
    assert model.config.taught == ["beak", "wing, left"]
    assert_places_the_parts(model, ["beak", '"wing, left"'])


def test_a_part_is_judged_alike_by_the_model_and_by_explain(clicks, siglip):
    model, image = conceptlens.teach(clicks, model=siglip), bird(9, ["wing"])[0]
    scores = conceptlens.explain(image, concepts="beak,wing", model=model).scores
    direct = model(**model.processor(images=image, concepts=["beak", "wing"])).probability[0]
    assert scores.verdict.tolist() == ["absent", "present"]
    assert scores.probability.tolist() == pytest.approx(direct.tolist(), abs=1e-4)


def test_the_held_out_figure_exposes_marks_that_mean_nothing(clicks, siglip):
    corners = enumerate([(3, 3), (197, 3), (3, 117), (197, 117)])
    clicks.write_text("image,concept,x,y\n" + "".join(f"{at}.png,beak,{x},{y}\n" for at, (x, y) in corners))
    assert conceptlens.teach(clicks, model=siglip).config.results["beak"][:10] in ("found in 0", "found in 1")


@pytest.mark.parametrize("form", ["corners", "sized", "mask column", "class masks"])
def test_boxes_and_masks_teach_too(form, tmp_path, siglip):
    rows = []
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for seed in range(4):
        image, centres = bird(seed)
        image.save(path := tmp_path / "images" / f"{seed}.png")
        classes = np.zeros(SIZE[::-1], np.uint8)
        for number, (name, (x, y)) in enumerate(centres.items(), 1):
            classes[y - 10 : y + 10, x - 10 : x + 10] = number
            marks = {
                "corners": {"xmin": x - 10, "ymin": y - 10, "xmax": x + 10, "ymax": y + 10, "width": 200},
                "sized": {"X": x - 10, "Y": f"{y - 10},0", "Width": 20, "Height": 20},
            }
            rows.append({"image": str(path), "concept": name, **marks.get(form, {"mask": classes == number})})
        Image.fromarray(classes).save(tmp_path / "masks" / f"{seed}.png")
    (tmp_path / "classes.txt").write_text("background\nbeak\nwing\n")
    model = conceptlens.teach(tmp_path if form == "class masks" else rows, model=siglip)
    assert int(model.config.results["wing"].removeprefix("IoU ").split("%")[0]) > 40
    assert_places_the_parts(model)


def test_teaching_more_keeps_what_was_taught(clicks, siglip, tmp_path):
    conceptlens.teach(clicks, tmp_path / "first", concepts="beak", model=siglip)
    model = conceptlens.teach(clicks, concepts="WING", model=tmp_path / "first")
    assert model.config.taught == list(model.config.results) == ["beak", "WING"]
    assert_places_the_parts(model)


def test_unmarked_photos_teach_and_say_that_nothing_was_checked(siglip):
    images = [bird(seed)[0] for seed in range(10)]
    model = conceptlens.teach(images, concepts="beak,wing", model=siglip)
    assert all(text.startswith("not checked") for text in model.config.results.values())
    with pytest.raises(conceptlens.InputError, match=r"has 3 readable photos.*needs 10"):
        conceptlens.teach(images[:3], concepts="beak", model=siglip)
    with pytest.raises(conceptlens.InputError, match="no points, boxes or masks"):
        conceptlens.teach(images, model=siglip)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (
            ["0.png,beak,5,5", "1.png,beak,50,121"],
            [],
            ["3: x = '50', y = '121' lies outside", "200×120", "Give pixels"],
        ),
        (["0.png,beak,-1,5", "1.png,beak,5,5"], [], ["2: x = '-1'", "outside"]),
        (["0.png,beak,5,5", "1.png,beak,left,5"], [], ["3: x = 'left'", "not all plain numbers"]),
        (["0.png,beak,5,5", '1.png,beak,"1,100",5'], [], ["3: x = '1,100'", "as in 1200.5"]),
        (["0.png,beak,5,5", "1.png,beak,5,"], [], ["3: x = '5'", "leave them all empty"]),
        (["0.png,beak,5,5", "1.png,,5,5"], [], ["3: the mark has no concept"]),
        (
            ["0.png,beak,5,5", "1.png,beak,5,5", "1.png,tail,NA,NA"],
            [],
            ["4: 'tail' has no usable mark", "Give it a point"],
        ),
        (["0.png,beak,5,5", "1.png,beak,5,5"], ["--concepts", "beak,tail"], ["'tail' has no usable mark"]),
        (["0.png,beak,5,5", "0.png,wing,9,9"], [], ["2: this is the only photo", "at least 2"]),
        (["0.png,beak,0.5,0.2", "1.png,beak,0.3,1"], [], ["2: every mark lies between 0 and 1", "Multiply"]),
    ],
)
def test_bad_marks_get_the_row_and_the_remedy_before_a_model_loads(clicks, tmp_path, capsys, rows, options, words):
    clicks.write_text("\n".join(["image,concept,x,y", *rows]))
    assert main(["teach", str(clicks), "--out", str(tmp_path / "out"), "--model", "nowhere", *options]) == 1
    message = capsys.readouterr().err
    assert all(word in message for word in words), message
    assert not (tmp_path / "out").exists()


def test_the_rows_of_concepts_that_are_left_out_do_not_count(clicks, siglip):
    clicks.write_text(clicks.read_text() + "\n0.png,tail,left,5")
    assert conceptlens.teach(clicks, model=siglip, concepts="beak,wing").config.taught == ["beak", "wing"]
    clicks.write_text("image,concept,x,y\n0.png,beak,0.5,0.2\n1.png,beak,0.3,1\n0.png,tail,50,50")
    with pytest.raises(ValueError, match="between 0 and 1"):
        conceptlens.teach(clicks, model=siglip, concepts="beak")


def test_a_taught_model_runs_without_our_package(clicks, siglip, tmp_path, stranger, monkeypatch, tiny_patch_encoder):
    assert main(["teach", str(clicks), "--out", str(tmp_path / "parts"), "--model", str(siglip)]) == 0
    assert "found in 4 of 4" in (tmp_path / "parts" / "README.md").read_text()
    assert str(tiny_patch_encoder) not in (tmp_path / "parts" / "config.json").read_text()
    monkeypatch.setenv("CONCEPTLENS_GUIDE", "nowhere")
    script = """
from transformers import pipeline
[found] = pipeline("concept-localization", model="parts", trust_remote_code=True)("0.png", "beak", method="sharp")
print(list(divmod(int(found["heatmap"].argmax()), 200))[::-1])
"""
    assert json.loads(stranger(script)) == pytest.approx(bird(0)[1]["beak"], abs=12)
    tiny.save_patch_encoder(tmp_path / "parts" / "guide", seed=1)
    with pytest.raises(conceptlens.InputError, match="learnt on other weights"):
        ChiliModel.from_pretrained(tmp_path / "parts")


@pytest.mark.pretrained
def test_five_birds_teach_the_parts_of_others(real_data):
    birds = conceptlens.read_data(real_data / "cub")
    train, test = birds.split("train"), birds.split("test")
    train.samples, test.samples = train.samples[::126], test.samples[::110]
    pipe = ConceptLocalizationPipeline(conceptlens.teach(train, device="cpu"), device="cpu")
    figures = evaluate_pointing(test, lambda image, names: pipe(image, names, method="sharp"))["methods"]["method"]
    assert figures["pointing"] > 0.85
    assert not any(found["present"] for found in pipe(tiny.noise(), ["beak", "wing", "tail"]))


def test_what_is_said_of_a_taught_part_is_not_present_just_because_the_part_is(clicks, siglip):
    base = conceptlens.load_chili(siglip)
    pipe, names = ConceptLocalizationPipeline(conceptlens.teach(clicks, model=base)), ["airplane wing", "broken wing"]
    other, broken, wing, unbroken = pipe(bird(9)[0], [*names, "wing", "no broken wing"], heatmaps=False)
    assert (wing["verdict"], wing["reason"]) == ("present", "learnt from examples")
    assert broken["verdict"] == unbroken["verdict"] == "unsure" and "Teach the whole name" in broken["reason"]
    [untaught] = ConceptLocalizationPipeline(base)(bird(9)[0], "airplane wing", heatmaps=False)
    assert other["probability"] == pytest.approx(untaught["probability"], abs=1e-5)
    assert pipe(bird(9, ["beak"])[0], "broken wing", heatmaps=False)[0]["verdict"] == "absent"


def flawed(seed, flaw):
    """Every plate has dull blots, which look somewhat like the bright one that is a flaw."""
    chance = np.random.default_rng(seed)
    image = Image.fromarray(chance.integers(110, 140, (*SIZE[::-1], 3), dtype=np.uint8))
    for left, colour in [(110, (200, 120, 90)), *[(10, (255, 60, 0))] * flaw]:
        x, y = left + int(chance.integers(55)), int(chance.integers(90))
        image.paste(colour, (x, y, x + 24, y + 24))
    return {"image": image} | (
        {"concept": "flaw", "xmin": x, "ymin": y, "xmax": x + 24, "ymax": y + 24} if flaw else {}
    )


@pytest.mark.parametrize("unmarked", [0, 8])
def test_what_was_left_unmarked_raises_no_alarm_and_is_reported(siglip, unmarked):
    model = conceptlens.teach([flawed(seed, seed < 6) for seed in range(6 + unmarked)], model=siglip)
    found = ConceptLocalizationPipeline(model)(
        [flawed(90 + n, n % 2)["image"] for n in range(10)], "flaw", heatmaps=False
    )
    assert [each["present"] for [each] in found] == [False, True] * 5
    alarms = r"false alarms (in \d of 8 without it, and )?away from its marks in \d of 6"
    assert bool(re.search(alarms, model.config.results["flaw"])[1]) == bool(unmarked)


def test_a_part_that_nobody_clicked_is_not_taken_to_be_absent(clicks, siglip):
    for seed in range(4, 12):
        bird(seed)[0].save(clicks.with_name(f"{seed}.png"))
    clicks.write_text(clicks.read_text() + "".join(f"\n{seed}.png,,," for seed in range(4, 12)))
    model = conceptlens.teach(clicks, model=siglip)
    assert model.config.results == dict.fromkeys(PAINT, "found in 4 of 4 held-out photos")
    assert_places_the_parts(model)
