import pytest

import conceptlens
from conceptlens.celf.training.extractor import ExtractorRecipe
from conceptlens.evaluation import evaluate_extraction

pytestmark = pytest.mark.pretrained
# The hues' names mean nothing to the backbone, so only a retriever that has learnt reaches the floor.
HUES = {"sleek": [-5, 5], "brisk": [55, 65], "crisp": [115, 125], "dusky": [220, 230]}
RECIPE = {"transformations": ["colour"], "concepts": [1, 1], "bins": {"colour": HUES}, "labels": {"warm": ["sleek"]}}
# Model-written and model-labelled.
CAPTIONS = {
    "A brown horse stands near a wooden fence.": ["brown horse", "wooden fence"],
    "The bird has a red crown, and its belly is white.": ["bird", "red crown", "white belly"],
    "A photo of a rusty bicycle against a brick wall.": ["rusty bicycle", "brick wall"],
    "There is a cracked tile beside the steel sink.": ["cracked tile", "steel sink"],
    "A small boat on a calm lake, under a cloudy sky.": ["small boat", "calm lake", "cloudy sky"],
    "The cell has a round nucleus and pale cytoplasm.": ["cell", "round nucleus", "pale cytoplasm"],
    "A woman in a yellow raincoat holds an umbrella.": ["woman", "yellow raincoat", "umbrella"],
    "This picture shows a tall tower with a green roof.": ["tall tower", "green roof"],
}


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    out = tmp_path_factory.mktemp("digits")
    return conceptlens.read_data(conceptlens.build_dataset("c-mnist", out, "simple", size=120, config=RECIPE))


@pytest.fixture(scope="module")
def fitted(model, digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("fitted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ExtractorRecipe, "may_skip", False)  # the labeller reads these captions without a fault
        return conceptlens.fit(digits, out, backbone=model, stage="retriever", preset="trial", photos=False)


def test_the_retriever_finds_the_true_concepts_from_captions_alone(fitted, digits, at_least):
    figures = conceptlens.evaluate(digits, fitted.retriever)["retriever"]
    at_least(figures, auc=0.9)


def test_the_extractor_finds_the_captions_concepts_with_and_without_pseudo_labels(fitted, at_least):
    rows = [{"caption": caption, "concepts": concepts} for caption, concepts in CAPTIONS.items()]

    def f1(pseudo_labels):
        def extract(captions):
            found = fitted.extractor.extract(captions, [pseudo_labels] * len(captions))
            return [[each["concept"] for each in concepts] for concepts in found]

        return evaluate_extraction(rows, extract)["scs"]["f1"]

    at_least({"with_labels": f1(None), "by_attention": f1([])}, with_labels=0.9, by_attention=0.6)
