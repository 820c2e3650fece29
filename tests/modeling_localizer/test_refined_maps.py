import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data as photos

import conceptlens
from modeling_chili import ChiliModel, ConceptLocalizationPipeline
from modeling_localizer.configuration_localizer import Refinement
from modeling_localizer.evidence import logits_of
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.refined_maps import location_cues
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")


@pytest.fixture(scope="module")
def model(backbone):
    return ChiliModel.from_backbone(backbone)


def test_kept_images_and_embeddings_give_the_pipelines_results(model):
    image, names = tiny.noise(), ["beak", "wing"]
    images = model.encode_images(model.processor(images=image)["pixel_values"])
    model.locate(images, model.encode_concepts("crown"))
    output = model.locate(images, model.encode_concepts(names))
    pipe = ConceptLocalizationPipeline(model, device="cpu")
    for method, field in tiny.PATCH_MAPS.items():
        result = pipe(image, names, method=method)[1]
        heatmap, mask = model.draw(output[field][0, 1], image, method)
        np.testing.assert_allclose(result["heatmap"], heatmap, atol=1e-6)
        assert (result["mask"] == mask).all()
    assert result["probability"] == pytest.approx(output.probability[0, 1].item())
    assert result["present"] is (result["probability"] >= 0.5)


def test_a_region_is_what_the_backbone_makes_of_that_patch_alone(model):
    backbone, pixels = model.backbone, model.processor(images=tiny.noise())["pixel_values"]
    _, views = backbone.trace_patches(pixels, torch.eye(16))
    vision = backbone.model.vision_model
    if model.config.backbone_type == "siglip":
        expected = vision.head(vision(pixels).last_hidden_state[:, 5:6])
    else:
        last, token = vision.encoder.layers[-1], vision(pixels, output_hidden_states=True).hidden_states[-2][:, 6:7]
        expected = backbone.model.visual_projection(vision.post_layernorm(last.self_attn(last.layer_norm1(token))[0]))
    torch.testing.assert_close(views.regions[0, 5], expected.flatten())


@pytest.mark.parametrize("grid", [7, 14, 24])
def test_evidence_spreads_over_patches_that_look_alike(grid):
    side = torch.arange(grid**2) % grid < grid // 2
    affinity = torch.where(side[:, None] == side, 0.5, -0.5).fill_diagonal_(0)
    patches = torch.tensor([0.0, 1.0]).repeat(grid, grid, 1)
    patches[: grid // 3, : grid // 2, 0] = 0.1  # only the top of the left half matches the text
    patches = patches.flatten(0, 1)[None]
    images = ImageFeatures(None, patches, patches, affinity[None], torch.zeros(1, grid**2), None)
    where = location_cues(images, torch.tensor([[1.0, 0.0]]))
    found = logits_of(where, Refinement().cue_weights).sigmoid().view(grid, grid)
    assert found[0, 0] > found[-1, 0] > 5 * found[-1, -1]


def test_a_heatmap_falls_at_the_photos_edge(siglip):
    model, image = ChiliModel.from_backbone(siglip), Image.new("RGB", (280, 140), "white")
    image.paste("navy", (0, 0, 140, 140))
    grid = torch.full((14, 14), 0.05)
    grid[:, :7] = 0.95
    guided, blind = (model.draw(grid, picture)[0][70] for picture in (image, Image.new("L", image.size)))
    assert guided[137] - guided[142] > 2 * (blind[137] - blind[142]) > 0


def test_odd_pictures_and_maps_are_drawn(siglip):
    model = ChiliModel.from_backbone(siglip, resize="crop")
    close_up = torch.full((4, 4), 0.8)
    close_up[1:3, 1:3] = 1
    _, mask = model.draw(close_up, tiny.noise(200, 40))
    assert mask[20, 100]
    assert not mask[:, :80].any()
    for size in ((1, 1), (3, 500)):
        heatmap, mask = model.draw(torch.zeros(4, 4), tiny.noise(*size))
        assert heatmap.shape == mask.shape == size[::-1]
        assert np.isfinite(heatmap).all()
    with pytest.raises(ValueError, match="method must be"):
        model.draw(close_up, tiny.noise(), "best")


@pytest.mark.pretrained
def test_the_default_model_finds_things_and_their_parts():
    pipe = ConceptLocalizationPipeline(conceptlens.load_chili(device="cpu"), device="cpu")
    motorcycle, wheel, giraffe = pipe(photos.stereo_motorcycle()[0], ["motorcycle", "wheel", "giraffe"])
    assert motorcycle["present"]
    assert not giraffe["present"]
    tank, front_wheel, floor = (205, 400), (380, 600), (470, 150)
    assert motorcycle["mask"][tank]
    assert not motorcycle["mask"][floor]
    assert wheel["heatmap"][front_wheel] > 2 * wheel["heatmap"][tank]
