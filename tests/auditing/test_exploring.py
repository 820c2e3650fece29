"""Discovery, search and the parquet table, and the cache behind them."""

import shutil
from pathlib import Path
from unittest.mock import patch

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

import conceptlens
from conceptlens.app.inputs import Refusal
from conceptlens.app.tabs.search import ranked
from conceptlens.cli import main
from conceptlens.data import samples
from conceptlens.encoding import Encoder, Scorer, encoder, index
from conceptlens.encoding.compression import Compressor
from conceptlens.localization import explaining, words
from conceptlens.localization.selection import PHOTOS_PER_CONCEPT
from conceptlens.storage import keys
from conceptlens.storage.cache import cache_cap
from conceptlens.storage.tensors import TensorCache
from conceptlens.workflows.demo import demo_photos
from modeling_common.errors import ConceptlensError
from tests import tiny


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_BLOCK", 4)
    monkeypatch.setattr(keys, "_SETTLED_NS", 0)
    (folder := tmp_path / "photos").mkdir()
    for number in range(10):
        tiny.noise(seed=number).save(folder / f"{number}.png")
    (folder / "5-broken.png").write_text("no")
    return folder


def search(photos, model, query="water AND NOT boat", **options):
    return conceptlens.search(photos, query, model=model, batch_size=2, **options)


def test_search_gives_the_probabilities_of_explain(photos, backbone, tmp_path, capsys):
    scores = conceptlens.explain(photos, concepts="water,boat", model=backbone, method="raw").scores
    probabilities = scores.pivot(index="image", columns="concept", values="probability")
    out = tmp_path / "found.csv"
    assert main(["search", str(photos), "water and not boat", "--out", str(out), "--model", str(backbone)]) == 0
    assert "water AND NOT boat: likely in" in capsys.readouterr().err
    found = pd.read_csv(out)
    assert list(found) == ["image", "probability"]
    expected = (probabilities.water * (1 - probabilities.boat))[found.image]
    np.testing.assert_allclose(found.probability, expected, atol=0.02)
    assert list(search(photos, backbone, top=3).image) == list(found.image[:3])


def test_search_ranks_by_the_probability_and_by_what_the_photo_is_about(photos, siglip, monkeypatch):
    def found(prominence):
        answer = torch.linspace(0.9, 0.1, 10)[:, None], prominence[:, None]
        monkeypatch.setattr(index.PhotoIndex, "presence_and_prominence", lambda *_: answer)
        return search(photos, siglip, "water")

    assert list(found(torch.zeros(10)).image) == [f"{number}.png" for number in range(10)]
    assert list(found(9 * torch.eye(10)[9]).iloc[0]) == ["9.png", pytest.approx(0.1)]


def test_a_photo_as_the_query_finds_those_like_it(photos, model, siglip, tmp_path, monkeypatch):
    (outside := tmp_path / "cats and dogs (2)" / "Not One.PNG").parent.mkdir()
    shutil.copy(photos / "7.png", outside)
    found = search(photos, model, str(outside))
    assert list(found) == ["image", "similarity"] and len(found) == 10
    assert found.image[0] == "7.png" and found.similarity.is_monotonic_decreasing
    embeddings = model.backbone.trace(model.processor(images=[photos / name for name in found.image]).pixel_values)
    np.testing.assert_allclose(found.similarity, embeddings.embedding @ embeddings.embedding[0], atol=2e-3)
    assert search(photos, model, outside).equals(found) and search(photos, model, "7.png").equals(found)
    monkeypatch.chdir(outside.parent)
    assert main(["search", str(photos), outside.name, "--out", "alike.csv", "--model", str(siglip), "--top", "2"]) == 0
    assert list(pd.read_csv("alike.csv").image) == list(found.image[:2])


@pytest.mark.parametrize(
    ("query", "fault"),
    [
        ("gone.png", "right path alone"),
        ("water AND 7.png", "right path alone"),
        (Path("gone.png"), "does not exist"),
        ("5-broken.png", "not an image"),
    ],
)
def test_a_photo_that_cannot_be_the_query_is_refused_before_a_model_loads(photos, query, fault):
    with pytest.raises(ConceptlensError, match=fault):
        search(photos, "no/such-model", query)


def test_the_app_opens_no_path_that_a_visitor_types(photos, model):
    with pytest.raises(Refusal, match="no concept"):
        ranked(model, conceptlens.read_data(photos), str(photos / "7.png"))


def test_no_command_encodes_what_another_has(farm, backbone, encoded):
    table, options = farm[1].tail(24), {"model": backbone}
    conceptlens.search(table, "water", **options)
    assert sum(encoded) == 24
    conceptlens.search(table, "red boat OR grass", **options)
    conceptlens.explain(table, method="refined", **options)
    conceptlens.explain(table, concepts="duck", method="chili", export="parquet", **options)
    conceptlens.audit(table, **options)
    assert sum(encoded) == 24


def test_a_set_too_large_for_whole_encodings_keeps_its_scores_and_compressed_features(
    farm, model, encoded, monkeypatch
):
    options = {"concepts": "duck", "model": model, "method": "raw"}
    expected = conceptlens.explain(farm[0], **options).scores
    conceptlens.clear_cache()
    monkeypatch.setenv("CONCEPTLENS_CACHE_GB", str(96 * Scorer(model).encoder.photo_bytes / 1e9))
    first = conceptlens.explain(farm[0], **options).scores
    pd.testing.assert_frame_equal(first, expected, atol=1e-4, rtol=0)
    encoded.clear()
    assert conceptlens.explain(farm[0], **options).scores.equals(first)
    assert len(conceptlens.search(farm[0], "hen", model=model)) == 96
    assert not encoded


def test_such_a_set_is_not_encoded_again_for_other_concepts(farm, model, encoded, monkeypatch):
    options = {"concepts": "hen, red duck", "model": model, "method": "raw"}
    expected = conceptlens.explain(farm[0], **options).scores
    conceptlens.clear_cache()
    monkeypatch.setenv("CONCEPTLENS_CACHE_GB", str(96 * Scorer(model).encoder.photo_bytes / 1e9))
    conceptlens.explain(farm[0], **options | {"concepts": "duck"})
    encoded.clear()
    pd.testing.assert_frame_equal(conceptlens.explain(farm[0], **options).scores, expected, atol=1e-4, rtol=0)
    assert sum(encoded) <= 2 * PHOTOS_PER_CONCEPT  # those that the report newly draws


def test_later_questions_about_a_large_set_do_not_read_its_whole_features(farm, model, encoded, monkeypatch):
    options = {"concepts": "hen, red duck", "model": model, "method": "raw"}
    expected = conceptlens.explain(farm[0], **options).scores
    conceptlens.clear_cache()
    monkeypatch.setattr(explaining, "_LARGE_FROM", 96)
    conceptlens.explain(farm[0], **options | {"concepts": "duck"})
    encoded.clear()
    read, whole = [], Encoder.whole
    monkeypatch.setattr(Encoder, "whole", lambda self, photos, *rest: read.extend(photos) or whole(self, photos, *rest))
    pd.testing.assert_frame_equal(conceptlens.explain(farm[0], **options).scores, expected, atol=1e-4, rtol=0)
    assert len(conceptlens.search(farm[0], "hen", model=model)) == 96
    assert not encoded and len(read) < 96 / 2  # those that the report newly draws


def test_copies_for_later_questions_do_not_crowd_out_whole_features_that_just_fit(farm, model, encoded, monkeypatch):
    monkeypatch.setattr(explaining, "_LARGE_FROM", 96)
    scorer, data = Scorer(conceptlens.load_chili(model)), conceptlens.read_data(farm[0])
    monkeypatch.setattr(encoder, "_ROOM", 96.1 * scorer.encoder.photo_bytes / cache_cap())
    conceptlens.explain(farm[0], concepts="duck", model=model, method="raw")
    assert all(scorer.encoder.has("views", sample) for sample in data)
    assert not any(scorer.encoder.has(Compressor(scorer).fine_kind, sample) for sample in data)


def test_exports_encode_no_photo_again(farm, model, encoded, tmp_path):
    options = {"concepts": "duck, no duck", "model": model, "export": "coco", "method": "refined"}
    result = conceptlens.explain(farm[0], tmp_path, **options)
    assert result.scores.present.any() and sum(encoded) == 96


def test_a_set_whose_compressed_features_fit_only_once_is_kept_once(farm, model, encoded, monkeypatch):
    monkeypatch.setattr(index, "_BLOCK", 8)
    compressor, data = Compressor(Scorer(conceptlens.load_chili(model))), conceptlens.read_data(farm[0])
    row = compressor.rows(data.samples[:1], None, keep=False)
    conceptlens.clear_cache()
    monkeypatch.setattr(encoder, "_ROOM", 1.5 * 96 * row.nbytes / cache_cap())
    first = conceptlens.search(farm[0], "hen", model=model)
    assert not any(Scorer(model).encoder.has(compressor.kind, sample) for sample in data)
    encoded.clear()
    assert conceptlens.search(farm[0], "hen", model=model).equals(first) and not encoded


def test_a_second_search_opens_only_what_was_unreadable_and_sees_every_change(photos, model, encoded, monkeypatch):
    first, opened, open_image = search(photos, model), [], samples.open_image
    monkeypatch.setattr(samples, "open_image", lambda path, *rest: opened.append(path.name) or open_image(path, *rest))
    assert search(photos, model).equals(first) and opened == ["5-broken.png"]
    with pytest.raises(conceptlens.ConceptlensError, match="5-broken"):
        search(photos, model, strict=True)
    encoded.clear()
    shutil.copy(photos / "9.png", photos / "0.png")
    tiny.noise(seed=77).save(photos / "5-broken.png")
    found = search(photos, model).set_index("image").probability
    assert (len(found), sum(encoded)) == (11, 1)
    assert found["0.png"] == pytest.approx(found["9.png"])


def test_search_survives_a_cache_that_loses_its_blocks_or_is_off(photos, model, monkeypatch):
    first, get = search(photos, model), TensorCache.get
    monkeypatch.setattr(TensorCache, "get", lambda c, key: None if key.split()[-2] == "block" else get(c, key))
    assert search(photos, model).equals(first)
    conceptlens.clear_cache()
    monkeypatch.setenv("CONCEPTLENS_CACHE_GB", "0")
    assert search(photos, model).equals(first)


def test_search_finds_a_taught_concept_as_explain_does(photos, siglip, tmp_path):
    clicks = [{"image": photos / f"{n}.png", "concept": "spot", "x": 10 + 9 * n, "y": 20} for n in range(4)]
    conceptlens.teach(clicks, tmp_path / "taught", model=siglip)
    expected = conceptlens.explain(photos, concepts="spot", model=tmp_path / "taught", method="raw").scores
    found = search(photos, tmp_path / "taught", "spot").set_index("image").probability
    np.testing.assert_allclose(found[expected.image], expected.probability, atol=1e-4)


def test_explain_and_fit_need_no_concepts(farm, model, tmp_path):
    result = conceptlens.explain(farm[1].tail(24), model=model, max_concepts=4, method="raw")
    assert 0 < len(result.concepts) <= 4 and all(map(words.kind_of, result.concepts))
    assert set(result.scores.concept) == set(result.concepts)
    with patch.object(Scorer, "embed", autospec=True, side_effect=Scorer.embed) as embed:
        fitted = conceptlens.fit(farm[0], tmp_path, backbone=model)
    assert max((len(call.args[1]) for call in embed.call_args_list), default=0) < 1000  # it holds the built-in words
    assert fitted.classifier.config.visual_concepts and not fitted.classifier.config.words


def test_explain_counts_concepts_by_the_label_that_is_named(farm, siglip, tmp_path):
    farm[1].tail(8).drop(columns="label").rename(columns={"prediction": "outcome"}).to_csv(tmp_path / "t.csv")
    options = ["--model", str(siglip), "--concepts", "sea", "--method", "raw", "--label-column", "outcome"]
    assert main(["explain", str(tmp_path / "t.csv"), "--out", str(tmp_path / "out"), *options]) == 0
    assert "<tr><td>duck</td><td>4</td>" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("command", [conceptlens.explain, conceptlens.audit])
def test_the_parquet_table_opens_and_can_be_pushed(farm, model, tmp_path, command):
    table = farm[1].tail(24).assign(confidence=0.75)
    for _ in range(2):
        command(table, tmp_path / "out", concepts="sea,meadow", model=model, export="parquet")
    file = str(tmp_path / "out" / "photos.parquet")
    rows = datasets.load_dataset("parquet", data_files=file, cache_dir=tmp_path / "datasets")["train"]
    assert (list(rows["label"]), list(rows["prediction"])) == (list(table.label), list(table.prediction))
    photo = conceptlens.read_data(table)[0].open()
    assert rows[0]["image"].tobytes() == photo.tobytes() and rows[0]["confidence"] == 0.75
    ready = conceptlens.load_chili(model)
    output = ready(**ready.processor(images=[photo]), concepts=ready.encode_concepts("sea"))
    assert rows[0]["p_sea"] == pytest.approx(float(output.probability), rel=0.1)
    embedding = model.localizer.encode_image(photo).trace.embedding[0]
    np.testing.assert_allclose(rows[0]["embedding"], embedding, atol=1e-3)
    pushed = conceptlens.push_to_hub(tmp_path / "out", "someone/photos", dry_run=True)
    assert (pushed.repo_type, set(pushed.files)) == ("dataset", {"README.md", "photos.parquet"})
    table.to_parquet(file)
    command(table, tmp_path / "out", concepts="sea", model=model, export="parquet")
    [kept] = (tmp_path / "out").glob("photos.edited-*.parquet")
    assert pd.read_parquet(kept).equals(table)


def test_the_words_are_many_and_each_stands_once():
    lines = words.built_in_lines()[: words.built_in_lines().index("[taxonomy]")]
    listed = [word for line in lines if line[0] != "[" for word in line.split(",")]
    assert len({word.strip().lower() for word in listed}) == len(listed) > 2000


def test_discovery_claims_nothing_that_it_cannot_see(photos, siglip, caplog):
    model = conceptlens.load_chili(siglip)
    model.config.refinement["verdict_weights"]["bias"] = -50
    assert not conceptlens.explain(photos, model=model, method="raw").scores.present.any()
    assert "None of the built-in words is present" in caplog.text


@pytest.mark.pretrained
def test_discovery_names_no_likeness_in_a_specialists_photos(real_data):
    tiles = conceptlens.read_data(real_data / "tiles" / "photos.csv").split("train")
    tiles.samples = tiles.samples[::12]
    concepts = conceptlens.explain(tiles, method="raw").concepts
    assert concepts and not [name for name in concepts if words.kind_of(name) == "thing" or "wood" in name]


@pytest.mark.pretrained
def test_discovery_names_what_photos_show():
    scorer = Scorer(conceptlens.load_chili())
    shipped = scorer.localizer.built_in_concepts()
    assert torch.all((shipped.embeddings[::100] * scorer.embed(shipped.names[::100])).sum(-1) > 0.99)
    photos = [sample.open() for sample in demo_photos()[:3]]
    assert "astronaut" in conceptlens.explain(photos, model=scorer.model, method="raw").concepts
    found = conceptlens.search(photos, "flag AND NOT pizza", model=scorer.model)
    assert found.image[0] == "image 0" and found.probability[0] > 0.5 > found.probability[1]


def test_a_cache_that_keeps_nothing_costs_no_second_pass(photos, model, encoded, monkeypatch):
    monkeypatch.setattr(TensorCache, "put", lambda *_: None)
    assert len(search(photos, model)) == sum(encoded) == 10


def test_a_searchs_table_reads_back_whatever_the_names_start_with(model, tmp_path):
    names = ["-a.png", "@b.png", "=c.png", "+d.png", "'-e.png", "'f.png"]
    for name in names:
        tiny.noise().save(tmp_path / name)
    conceptlens.search(tmp_path, "beak", tmp_path / "found.csv", model=model)
    found = conceptlens.read_data(tmp_path / "found.csv")
    assert sorted(sample.source for sample in found) == sorted(tmp_path / name for name in names)
