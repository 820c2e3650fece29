"""Look-alikes, doubts and reasons. The logic runs on photos that are made of the built-in words' own embeddings."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data as photos
from torch.nn.functional import normalize

import conceptlens
from conceptlens.localization.words import built_in_lines
from modeling_chili import ConceptLocalizationPipeline
from modeling_localizer import judging
from modeling_localizer.compressed_features import CompressedFeatures
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.configuration_localizer import Refinement
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.presence import composed_presence, verdict
from modeling_localizer.presence_head import CueInputs
from modeling_localizer.taxonomy import read_taxonomy
from modeling_localizer.word_space import WordSpace, word_space_tensors
from tests import tiny

WORDS, DIM = read_taxonomy(built_in_lines()), 128
# Each text's embedding is its own direction plus these others'.
AKIN = {
    "dog": {"cat": 0.9}, "kitten": {"cat": 2}, "animal": {"cat": 1}, "paw": {"cat": 1}, "moggy": {"cat": 3},
    "doggo": {"dog": 3, "cat": 2}, "vacuole": {"cells": 0.9}, "bear": {"teddy bear": 1},
}  # fmt: skip


def direction(text):
    is_word = WORDS.number(text) is not None or text in AKIN
    noise = torch.randn(DIM, generator=torch.Generator().manual_seed(int.from_bytes(text.encode()) % (2**61 - 1)))
    return normalize(noise, dim=0) + (0 if is_word else 2 * torch.eye(DIM)[0])


def embed(texts):
    mixed = (
        direction(text) + sum(share * direction(other) for other, share in AKIN.get(text, {}).items()) for text in texts
    )
    return normalize(torch.stack(list(mixed)), dim=-1)


@pytest.fixture(scope="module")
def space():
    tensors = word_space_tensors(WORDS.words, embed, embed(WORDS.words).mean(0))
    return WordSpace(**{name: tensor.float() for name, tensor in tensors.items()})


def judge(space, left, right, names):
    """Of a photo whose left half shows one word, and its right half another."""
    patches = embed([left] * 2 + [right] * 2).repeat(4, 1)[None]
    trace = type("Trace", (), {"embedding": normalize(patches.mean(1), dim=-1)})
    features = CompressedFeatures.of(ImageFeatures(trace, patches, patches, None, None, None), space, WORDS)
    concepts = ParsedConcepts.of(names, embed(names), embed, [], WORDS)
    texts = space.place(concepts.things, concepts.stacked(concepts.things), WORDS)
    inputs = CueInputs(features, texts, space, space.derived.centre)
    things = judging.judged(inputs, Refinement().verdict_weights, 1.4, WORDS, names_siblings=True)
    composed = composed_presence(features, concepts, dict(zip(concepts.things, things.probability.T, strict=True)), {})
    probabilities, reasons = (each[0].tolist() for each in things.of_concepts(concepts, composed).doubted())
    said = list(map(verdict, probabilities))
    texts = [judging.reason_text(reason, WORDS, each == "absent") for reason, each in zip(reasons, said, strict=True)]
    return [f"{each}: {text}" if text else each for each, text in zip(said, texts, strict=True)]


def test_a_look_alike_loses_its_region_and_is_told_what_won(space):
    assert judge(space, "cat", "lawn", ["dog", "doggo"]) == ["absent: that is a cat"] * 2
    assert judge(space, "cat", "lawn", ["no dog", "cat without a dog"]) == ["present"] * 2


def test_broader_narrower_and_equal_words_and_parts_do_not_lose(space):
    assert judge(space, "cat", "lawn", ["cat", "animal", "kitten", "moggy", "paw"]) == ["present"] * 5


def test_siblings_side_by_side_are_both_present(space):
    assert judge(space, "cat", "horse", ["cat", "horse"]) == ["present"] * 2


def test_a_thing_of_another_family_makes_a_look_alike_unsure(space):
    assert judge(space, "teddy bear", "lawn", ["bear"]) == ["unsure: that may be a teddy bear"]


def test_an_answer_does_not_depend_on_the_other_concepts(space):
    names = ["dog", "cat", "qxzv", "no dog", "vacuole", "bus"]
    assert judge(space, "cat", "lawn", names) == [judge(space, "cat", "lawn", [name])[0] for name in names]


@pytest.mark.parametrize("concept", ["qxzv", "no qxzv", "cat without qxzv"])
def test_a_word_that_means_nothing_is_unsure_whichever_way_it_is_asked(space, concept):
    assert judge(space, "cat", "lawn", [concept])[0].startswith("unsure: the backbone does not know this word")


def test_a_photo_of_nothing_everyday_is_judged_only_in_words_that_the_backbone_knows(space):
    vacuole, without, cells, bus = judge(space, "cells", "blood", ["vacuole", "no vacuole", "cells", "bus"])
    assert vacuole == without and vacuole.startswith("unsure: the backbone cannot judge this kind of photo")
    assert "conceptlens review" in vacuole
    assert (cells, bus) == ("present", "absent")


@pytest.mark.parametrize("template", [None, "{} in a picture"])
def test_every_door_gives_one_probability(backbone, tmp_path, template):
    for seed in range(3):
        tiny.noise(seed=seed).save(tmp_path / f"{seed}.png")
    model, names, paths = conceptlens.load_chili(backbone), ["bird", "red car", "wug"], sorted(tmp_path.iterdir())
    piped = ConceptLocalizationPipeline(model)(list(map(str, paths)), names, template=template, heatmaps=False)
    result = conceptlens.explain(tmp_path, concepts=names, model=model, template=template, method="raw")
    for name, found in zip(names, zip(*piped, strict=True), strict=True):
        expected, explained = [each["probability"] for each in found], result.scores[result.scores.concept == name]
        searched = conceptlens.search(tmp_path, name, model=model, template=template).sort_values("image")
        np.testing.assert_allclose(explained.probability, expected, atol=0.01)
        np.testing.assert_allclose(searched.probability, expected, atol=0.02)
        assert list(explained.reason) == [each["reason"] for each in found]


@pytest.mark.parametrize(("bias", "said"), [(-30, "absent"), (30, "present")])
def test_only_an_absent_concept_has_an_empty_mask(siglip, monkeypatch, bias, said):
    monkeypatch.setattr(judging, "_ramp", lambda values, _: torch.zeros_like(values))
    model = conceptlens.load_chili(siglip)
    model.config.refinement["verdict_weights"]["bias"] = bias
    [found] = ConceptLocalizationPipeline(model)(tiny.noise(), "wing", method="raw")
    explained = conceptlens.explain(tiny.noise(), concepts="wing", model=model, method="raw")
    assert found["verdict"] == said and found["heatmap"].std() > 0
    assert found["mask"].any() == explained.mask(0, "wing").any() == (said == "present")


@pytest.mark.pretrained
def test_the_default_model_says_what_it_saw_instead_and_what_it_cannot_judge(tmp_path, caplog):
    model = conceptlens.load_chili(device="cpu")
    names = ["cat", "animal", "kitten", "whiskers", "dog", "tiger", "asdfgh"]
    conceptlens.explain(Image.fromarray(photos.chelsea()), tmp_path, concepts=names, model=model, method="refined")
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert [row["verdict"] for row in rows] == ["present"] * 4 + ["absent", "absent", "unsure"]
    assert [row["reason"] for row in rows[:6]] == [""] * 4 + ["that is a cat"] * 2
    assert "absent: that is a cat" in (tmp_path / "report.html").read_text()

    pipe, tissue = ConceptLocalizationPipeline(model), Image.fromarray(photos.immunohistochemistry())
    assert not pipe(Image.fromarray(photos.rocket()), "astronaut", heatmaps=False)[0]["present"]
    man, woman = pipe(Image.fromarray(photos.astronaut()), ["man", "woman"], heatmaps=False)
    assert woman["present"] and not man["present"] and man["reason"].endswith("a woman")
    generic = pipe(Image.fromarray(photos.coffee()), ["yo-yo", "watermark", "selfie", "person"], heatmaps=False)
    assert not any(each["present"] for each in generic)
    assert pipe(tissue, "mitotic figure", heatmaps=False)[0]["reason"].startswith("the backbone cannot judge")
    conceptlens.search([tissue], "mitotic figure", model=model)
    assert "“mitotic figure” is unsure" in caplog.text
