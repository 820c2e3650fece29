"""The localizer is the one route to presence and maps, and is extended in one place."""

import numpy as np
import pytest
import torch

import conceptlens
from conceptlens.app.models import AppModels
from conceptlens.app.tabs.locate import _views
from conceptlens.models.resolving import Models
from modeling_chili import ChiliModel, ConceptLocalizationPipeline
from modeling_localizer import localizer, map_methods, presence_head
from tests import tiny
from tests.manual.follow import ROOT, blocks

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")


@pytest.fixture
def photos(tmp_path):
    for seed in range(6):
        tiny.noise(seed=seed).save(tmp_path / f"{seed}.png")
    return sorted(tmp_path.glob("*.png"))


@pytest.fixture
def taught(siglip, photos):
    clicks = [{"image": photo, "concept": "spot", "x": 10 + 9 * at, "y": 20} for at, photo in enumerate(photos[:4])]
    return conceptlens.teach(clicks, model=siglip)


@pytest.fixture
def extended():
    """With the map method and the presence cue that the manual shows."""
    for code in blocks(ROOT / "docs" / "architecture.md", "py"):
        exec(code, {"MapMethod": map_methods.MapMethod, "presence_cue": presence_head.presence_cue})
    yield
    del map_methods.MAP_METHODS["cosine"], presence_head.PRESENCE_CUES["extent"]


def test_a_new_map_method_is_offered_everywhere(siglip, coco, extended):
    model = ChiliModel.from_backbone(siglip)
    [found] = ConceptLocalizationPipeline(model)(tiny.noise(), "wing", method="cosine")
    result = conceptlens.explain(tiny.noise(), concepts="wing", model=model, method="cosine")
    np.testing.assert_allclose(result.heatmap(0, "wing"), found["heatmap"], atol=1e-3)
    assert "Method “cosine”" in (result.folder / "report.html").read_text()
    assert "cosine" in conceptlens.evaluate(coco, model)["chili"]["segmentation"]["methods"]
    assert "Cosine" in _views(AppModels(Models(model)))


def test_a_new_presence_cue_is_calibrated_and_then_counts_in_explain_and_search(siglip, coco, photos, extended):
    data = conceptlens.read_data(coco)
    data[0].concepts, data[0].regions = ["cat"], {"cat": data[0].regions["cat"]}
    model = conceptlens.calibrate(data, backbone=siglip)

    def answers():
        explained = conceptlens.explain(photos, concepts="wing", model=model, method="raw").scores
        return explained.probability.tolist(), sorted(conceptlens.search(photos, "wing", model=model).probability)

    with_cue = answers()
    del model.config.refinement["verdict_weights"]["extent"]
    assert all(first != pytest.approx(second, abs=1e-6) for first, second in zip(with_cue, answers(), strict=True))


def test_a_taught_concept_in_a_query_changes_no_other_concept(taught, photos):
    def found(query):
        return conceptlens.search(photos, query, model=taught).set_index("image").probability.sort_index()

    np.testing.assert_allclose(found("water AND spot"), found("water") * found("spot"), rtol=1e-5)


def test_the_pipeline_draws_what_was_taught_by_default(taught, photos):
    pipe = ConceptLocalizationPipeline(taught)
    default, sharp, refined = (
        pipe(photos[0], "spot", method=name)[0]["heatmap"] for name in (None, "sharp", "refined")
    )
    assert np.array_equal(default, sharp) and not np.allclose(default, refined)


def test_presence_does_not_depend_on_how_concepts_are_split_into_blocks(taught, monkeypatch):
    features = taught.encode_images(taught.processor(images=[tiny.noise(), tiny.noise(seed=1)])["pixel_values"])
    concepts = taught.localizer.parse(["wing", "red spot", "no bird", "green bird without a wing", "spots"])
    together = taught.localizer.presence(features, concepts)
    monkeypatch.setattr(localizer, "_CELLS", 1)
    torch.testing.assert_close(taught.localizer.presence(features, concepts), together)


def test_compressed_features_refuse_what_was_taught(taught):
    features = taught.encode_images(taught.processor(images=tiny.noise())["pixel_values"])
    compressed = taught.localizer.unpack(taught.localizer.compress(features).packed())
    with pytest.raises(conceptlens.InputError, match="what was taught"):
        taught.localizer.presence(compressed, taught.localizer.parse("spot"))
