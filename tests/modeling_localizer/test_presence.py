import pytest
import torch
from PIL import Image
from skimage import data as photos

import conceptlens
from modeling_chili import ChiliModel, ConceptLocalizationPipeline
from modeling_common.lexicon import BASIC_COLOURS
from modeling_localizer.colours import colour_shares
from modeling_localizer.concept_grammar import parse_concept
from modeling_localizer.presence import verdict
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")


@pytest.fixture(scope="module")
def pipe(backbone):
    return ConceptLocalizationPipeline(ChiliModel.from_backbone(backbone), device="cpu")


@pytest.mark.parametrize(
    ("concept", "shown", "denied"),
    [
        ("orange", ["orange"], []),
        ("black and white", ["black and white"], []),
        ("dark blue", ["dark blue"], []),
        ("black and white photo", ["black and white photo"], []),
        ("wine glass", ["wine glass"], []),
        ("glass of wine", ["glass of wine"], []),
        ("red brick", ["brick: red"], []),
        ("redwood tree", ["redwood tree"], []),
        ("nose", ["nose"], []),
        ('"blue jay"', ['"blue jay"'], []),
        ('"no entry" sign', ['"no entry" sign'], []),
        ("Orange suit", ["suit: orange"], []),
        ("a light gray wooden door", ["door: grey wooden"], []),
        ("long black-and-white tail", ["long tail: black white"], []),
        ("man in a red shirt", ["man", "shirt: red"], []),
        ("No dog", [], ["dog"]),
        ("without a red hat", [], ["hat: red"]),
        ("no black and white dog", [], ["dog: black white"]),
        ("runway without airplanes", ["runway"], ["airplanes"]),
        ("green field with no cows or sheep", ["field: green"], ["cows", "sheep"]),
        ("no cars, buses, and people", [], ["cars", "buses", "people"]),
        ("no cars and red buses", [], ["cars", "buses: red"]),
        ("no cat and no dog", [], ["cat", "dog"]),
    ],
)
def test_concepts_are_read_as_things_descriptions_and_denials(concept, shown, denied):
    def said(claims):
        return [f"{claim.thing}: {' '.join(claim.attributes)}".removesuffix(": ") for claim in claims]

    assert (said(parse_concept(concept).affirmed), said(parse_concept(concept).negated)) == (shown, denied)


@pytest.mark.parametrize("method", ["refined", "sharp"])
def test_a_denial_is_the_opposite_and_marks_nothing(pipe, method):
    bird, no_bird, wing, both = pipe(tiny.noise(), ["bird", "no bird", "wing", "wing without a bird"], method=method)
    assert no_bird["probability"] == pytest.approx(1 - bird["probability"], abs=1e-5)
    assert both["probability"] == pytest.approx(wing["probability"] * no_bird["probability"], abs=1e-5)
    assert not no_bird["mask"].any()
    assert both["heatmap"] == pytest.approx(wing["heatmap"], abs=1e-5)
    assert no_bird["score"] != bird["score"]


@pytest.mark.parametrize("concept", ["bird that isn't red", "missing wing", "rust-free", "no bird that is not red"])
def test_another_negation_draws_a_warning(pipe, concept):
    with pytest.warns(UserWarning, match="is not understood"):
        pipe(tiny.noise(), concept)


def test_a_colour_needs_the_thing_and_its_pixels(pipe):
    bird, red, blue = pipe(Image.new("RGB", (64, 64), "red"), ["bird", "red bird", "blue bird"])
    assert bird["probability"] >= red["probability"] > blue["probability"] == 0
    assert pipe(tiny.noise().convert("L"), "red bird")[0]["probability"] == 0


@pytest.mark.parametrize("name", BASIC_COLOURS)
def test_each_colour_has_its_own_name_and_not_its_opposites(name):
    red, green, blue = Image.new("RGB", (1, 1), {"brown": "saddlebrown"}.get(name, name)).getpixel((0, 0))
    shares = colour_shares(torch.tensor([red, green, blue]).view(1, 3, 1, 1).expand(1, 3, 16, 16) / 255, 2)[0, 0]
    assert shares[BASIC_COLOURS.index(name)] == 1
    assert shares.sum() <= 2


def test_the_processors_ids_are_read_like_the_words(pipe):
    names, model = ["bird", "red bird", "no wing"], pipe.model
    output = model(**model.processor(images=tiny.noise(), concepts=names))
    expected = [found["probability"] for found in pipe(tiny.noise(), names)]
    assert output.probability[0].tolist() == pytest.approx(expected, abs=1e-5)


def test_verdict_bool_and_percentage_agree(siglip):
    seen = set()
    for bias in range(-12, 12):
        weights = {"best_region": 0.1, "best_patches": 0.1, "bias": bias / 2}
        model = ChiliModel.from_backbone(siglip, refinement={"presence_weights": weights})
        [found] = ConceptLocalizationPipeline(model, device="cpu")(tiny.noise(), "bird", heatmaps=False)
        assert found["present"] is (found["verdict"] == "present") is (found["probability"] >= 0.5)
        seen.add(found["verdict"])
    assert seen == {"present", "unsure", "absent"}
    assert verdict(0.24) == "unsure"


@pytest.mark.pretrained
def test_the_default_model_sees_the_person_and_no_colour_in_a_grey_photo():
    pipe, photo = ConceptLocalizationPipeline(conceptlens.load_chili(device="cpu")), Image.fromarray(photos.astronaut())
    names = ["person", "space suit", "orange space suit", "blue space suit", "no dog", "no flag"]
    colour, grey = ([each["present"] for each in pipe(image, names)] for image in (photo, photo.convert("L")))
    assert colour == [True, True, True, False, True, False]
    assert grey == [True, True, False, False, True, False]
