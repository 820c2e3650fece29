import json

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data as photos

import conceptlens
from conceptlens.localization.calibration import calibrating, sharpening
from modeling_chili import ChiliModel, ConceptLocalizationPipeline
from modeling_common.patch_encoder import PatchEncoder
from modeling_localizer import tiling
from modeling_localizer.concept_grammar import bare_colours
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")


def redness(view, side=56):
    """A stand-in for a look, which sees a view coarsely."""
    pixels = torch.tensor(np.array(view.resize((side, side), Image.Resampling.BOX))) / 255
    heat = (pixels[..., 0] - pixels[..., 1])[None]
    return heat, heat.amax((1, 2))


def with_red_box(size, box):
    image = Image.new("RGB", size, "white")
    image.paste("red", box)
    return image


def iou(heat, image):
    guess, truth = tiling._enlarged(heat[None], 336, 336)[0] > heat.max() / 2, redness(image, 336)[0][0] > 0.5
    return float((guess & truth).sum() / (guess | truth).sum())


@pytest.mark.parametrize(
    ("concept", "paint", "box"),
    [("red", "red", 0), ("dark blue", "navy", 0), ("pink", "magenta", 0), ("green", "red", 1), ("crimson", "red", 0)],
)
def test_a_colour_alone_is_drawn_on_the_pixels_that_have_it(siglip, concept, paint, box):
    image, boxes = Image.new("RGB", (200, 200), "white"), [(20, 30, 70, 90), (120, 110, 180, 170)]
    image.paste(paint, boxes[0])
    image.paste("green", boxes[1])
    localizer = ChiliModel.from_backbone(siglip).localizer
    _, mask = next(localizer.heatmaps(image, localizer.encode_image(image), localizer.parse(concept)))
    left, top, right, bottom = boxes[box]
    inside = mask[top:bottom, left:right]
    assert inside.mean() > 0.5 and inside.sum() > 0.8 * mask.sum()


@pytest.mark.parametrize(
    ("text", "colours"),
    [("red and white", ["red", "white"]), ("Pale gray", ["grey"]), ("red car", []), ("an orange", []), ("wooden", [])],
)
def test_only_colour_words_make_a_bare_colour(text, colours):
    assert bare_colours(text) == colours


def test_a_concepts_map_depends_on_neither_the_list_nor_the_batch(backbone):
    pipe, images = ConceptLocalizationPipeline(ChiliModel.from_backbone(backbone)), [tiny.noise(seed=1), tiny.noise()]
    [alone] = pipe(images[1], "wing")
    _, (_, among) = pipe(images, ["beak", "wing"], method="sharp", batch_size=2)
    [refined] = pipe(images[1], "wing", method="refined")
    assert alone["heatmap"].shape == alone["mask"].shape == (60, 80)
    np.testing.assert_allclose(among["heatmap"], alone["heatmap"], atol=1e-3)
    assert np.abs(refined["heatmap"] - alone["heatmap"]).max() > 0.05
    assert refined["probability"] == alone["probability"]


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (1300, 2), (1250, 900)])
@pytest.mark.parametrize("resize", ["squash", "crop"])
def test_any_shape_of_photo_is_drawn(siglip, size, resize):
    pipe = ConceptLocalizationPipeline(ChiliModel.from_backbone(siglip, resize=resize))
    [found] = pipe(tiny.noise(*size), "wing", method="sharp")
    assert found["heatmap"].shape == size[::-1]
    assert 0 <= found["heatmap"].min() <= found["heatmap"].max() <= 1


@pytest.mark.parametrize("size", [(1200, 1200), (4000, 3000), (900, 1600), (20000, 300)])
def test_tiles_cover_a_large_photo(size):
    boxes = tiling.tiles(size)
    assert 2 <= len(boxes) <= 6
    assert sum(tiling._placed(torch.ones(1, 4, 4), box)[1] for box in boxes).min() > 0.5
    assert not tiling.tiles((1199, 800))


def test_tiles_and_a_second_look_outline_a_small_thing_better():
    image = with_red_box((1600, 1200), (1230, 140, 1370, 230))

    def look(view):
        return redness(view, 12)

    whole, _ = look(image)
    first = iou(whole[0], image)
    assert iou(tiling.tiled(image, whole, look)[0], image) > first + 0.05
    assert iou(tiling.zoomed_in(image, whole[0], look), image) > first + 0.1
    large = look(with_red_box((100, 100), (0, 0, 60, 60)))[0][0]
    assert tiling.zoomed_in(image, large, None) is large


@pytest.fixture
def seen(monkeypatch):
    """What the patch encoder was run on, with second looks turned off."""
    seen, features = [], PatchEncoder.features
    monkeypatch.setattr(
        PatchEncoder, "features", lambda self, rgb, *rest: seen.append(rgb) or features(self, rgb, *rest)
    )
    monkeypatch.setattr(tiling, "_SMALL", 0)
    return seen


def test_further_questions_about_a_photo_do_not_run_the_patch_encoder_again(siglip, seen):
    result = conceptlens.explain([tiny.noise(), tiny.noise(seed=1)], concepts="beak", model=siglip)
    seen.clear()
    beak, _, _ = result.heatmap(0, "beak"), result.mask(0, "wing"), result.plot(0)
    assert len(seen) == 1
    assert not np.allclose(result.heatmap(1, "beak"), beak)
    np.testing.assert_array_equal(result.heatmap(0, "beak"), beak)


def test_a_report_pays_only_for_the_photos_that_it_draws(siglip, seen):
    images = [tiny.noise(seed=seed) for seed in range(60)]
    result = conceptlens.explain(images, concepts="beak", model=siglip)
    assert "Method “sharp”" in (result.folder / "report.html").read_text()
    assert 12 <= (drawn := len(seen)) <= 16
    conceptlens.explain(images, concepts="beak", model=siglip)
    conceptlens.explain(images, concepts="wing", model=siglip, method="refined")
    assert len(seen) == drawn


def test_without_the_patch_encoder_only_a_named_sharp_fails(siglip, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CONCEPTLENS_GUIDE", str(tmp_path))
    result = conceptlens.explain(tiny.noise(), concepts="beak", model=siglip)
    assert "Method “refined”" in (result.folder / "report.html").read_text()
    assert "refined ones, not sharp" in caplog.text
    with pytest.raises(conceptlens.ResourceError, match="conceptlens download"):
        conceptlens.explain(tiny.noise(), concepts="beak", model=siglip, method="sharp")
    ChiliModel.from_backbone(siglip).save_pretrained(tmp_path / "model", self_contained=True)
    assert not ChiliModel.from_pretrained(tmp_path / "model").config.guide_bundled


def test_a_full_calibration_is_stored_with_its_patch_encoder(siglip, coco, tmp_path, monkeypatch, stranger):
    monkeypatch.setattr(calibrating, "LEAST_MASKS", 7)
    monkeypatch.setattr(sharpening, "_STEPS", 100)
    data = conceptlens.read_data(coco)
    data[0].concepts, data[0].regions = ["cat"], {"cat": data[0].regions["cat"]}
    model = conceptlens.calibrate(data, tmp_path / "model", backbone=siglip, self_contained=True)
    assert "generality" in model.config.fitted.presence_weights
    [expected] = ConceptLocalizationPipeline(model)(photo := coco / "val2017" / "0.png", "cat", method="sharp")
    [default] = ConceptLocalizationPipeline(ChiliModel.from_backbone(siglip))(photo, "cat", method="sharp")
    assert np.abs(expected["heatmap"] - default["heatmap"]).max() > 0.05
    [rounded] = ConceptLocalizationPipeline(model.to(torch.bfloat16), device="cpu")(photo, "cat", method="sharp")
    assert rounded["probability"] == pytest.approx(expected["probability"], abs=0.1)
    monkeypatch.setenv("CONCEPTLENS_GUIDE", str(tmp_path / "nowhere"))
    script = """
from transformers import pipeline
pipe = pipeline("concept-localization", model="model", trust_remote_code=True)
pipe.save_pretrained("again")
pipe = pipeline("concept-localization", model="again", trust_remote_code=True)
[found] = pipe(sys.argv[1], "cat", method="sharp")
print([found["probability"], float(found["heatmap"].mean())])
"""
    assert json.loads(stranger(script, photo)) == pytest.approx(
        [expected["probability"], expected["heatmap"].mean()], abs=1e-4
    )


@pytest.mark.pretrained
def test_the_default_model_outlines_a_small_thing_and_a_large_one():
    pipe = ConceptLocalizationPipeline(conceptlens.load_chili(device="cpu"), device="cpu")
    cat, nose, eyes = pipe(photos.chelsea(), ["cat", "nose", "eye"])
    assert cat["mask"][20:280, 60:360].mean() > 0.95
    assert nose["mask"][240, 262] and nose["mask"].mean() < 0.1  # it takes in the muzzle
    assert eyes["mask"][112, 172] and eyes["mask"][135, 318] and eyes["mask"].mean() < 0.06
