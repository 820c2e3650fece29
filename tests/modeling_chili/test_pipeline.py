from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import CLIPImageProcessorPil, SiglipImageProcessorPil

from modeling_chili import ChiliModel, ConceptLocalizationPipeline
from modeling_common.images import ImagePreparation, open_image
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")


@pytest.fixture(scope="module")
def pipe(backbone):
    return ConceptLocalizationPipeline(ChiliModel.from_backbone(backbone), device="cpu")


def test_results_have_the_upright_images_shape(pipe, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    tiny.noise(120, 40).save(tmp_path / "turned.png", exif=exif)
    results = pipe(tmp_path / "turned.png", concepts=["wing", "{beak}"], template="an {concept}!")
    assert [(r["concept"], r["prompt"]) for r in results] == [("wing", "an wing!"), ("{beak}", "an {beak}!")]
    upright = pipe(tiny.noise(120, 40).rotate(-90, expand=True), concepts="wing", template="an {}!")
    np.testing.assert_allclose(results[0]["heatmap"], upright[0]["heatmap"], atol=1e-6)
    assert results[0]["heatmap"].shape == results[0]["mask"].shape == (120, 40)
    assert results[0]["mask"].dtype == bool


def test_batches_equal_single_calls_and_methods_differ(pipe):
    images = [tiny.noise(40 + 10 * seed, seed=seed) for seed in range(3)]
    for image, [result] in zip(images, pipe(images, concepts=["beak"], batch_size=2), strict=True):
        [alone], [raw] = pipe(image, ["beak"]), pipe(image, ["beak"], method="raw")
        np.testing.assert_allclose(result["heatmap"], alone["heatmap"], atol=1e-6)
        assert raw["object"] == alone["object"]
        assert not np.allclose(raw["heatmap"], alone["heatmap"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "concept list is empty"),
        ({"concepts": []}, "concept list is empty"),
        ({"concepts": ["beak", " "]}, r"concepts\[1\]"),
        ({"concepts": ["beak"], "method": "best"}, "method must be"),
        ({"concepts": ["beak"], "template": "a bird"}, "needs a {}"),
    ],
)
def test_bad_arguments_are_named(pipe, options, message):
    with pytest.raises(ValueError, match=message):
        pipe(tiny.noise(), **options)


def test_an_image_can_be_a_url(pipe, tmp_path):
    tiny.noise().save(tmp_path / "photo.png")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.handle_request, daemon=True).start()
        [served] = pipe(f"http://127.0.0.1:{server.server_port}/photo.png", ["beak"])
    assert served["score"] == pipe(tiny.noise(), ["beak"])[0]["score"]


def test_an_uncalibrated_model_says_so_and_has_no_context(siglip):
    with pytest.warns(UserWarning, match="only the median filter"):
        pipe = ConceptLocalizationPipeline(ChiliModel.from_backbone(siglip))
    assert pipe(tiny.noise(), concepts=["beak"])[0]["context"] == 0


@pytest.mark.parametrize("size", [(131, 70), (64, 99)])
def test_pixels_equal_those_of_transformers_processors(size):
    image = tiny.noise(*size)
    theirs = {
        "squash": SiglipImageProcessorPil(size={"height": 64, "width": 64}),
        "crop": CLIPImageProcessorPil(size={"shortest_edge": 64}, crop_size={"height": 64, "width": 64}),
    }
    for resize, processor in theirs.items():
        ours = ImagePreparation(64, processor.image_mean, processor.image_std, resize=resize).pixels(image)
        torch.testing.assert_close(ours, processor(image, return_tensors="pt")["pixel_values"][0])


@pytest.mark.parametrize(("resize", "columns"), [("squash", (150, 200)), ("crop", (110, 120))])
def test_maps_line_up_with_a_wide_image(resize, columns):
    grid = torch.zeros(4, 4)
    grid[0, 3] = 1
    heatmap, mask = ImagePreparation(64, (0,), (1,), resize=resize).lay_over(grid, 200, 40)
    row, column = np.unravel_index(heatmap.argmax(), heatmap.shape)
    assert row < 10
    assert columns[0] <= column < columns[1]
    assert not mask[:, :100].any()


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("RGBA", (1, 1), "red").crop((0, 0, 4, 4)), "clear.png", (255, 255, 255)),
        (Image.new("I;16", (4, 4), 32896), "deep.png", (128, 128, 128)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "print.tif", (255, 0, 0)),
        (Image.new("RGB", (4, 4), (0, 0, 255)).convert("P"), "palette.gif", (0, 0, 255)),
    ],
)
def test_images_are_read_as_a_viewer_shows_them(tmp_path, image, name, colour):
    image.save(tmp_path / name)
    assert open_image((tmp_path / name).rename(tmp_path / "misnamed.JPG")).getpixel((1, 1)) == colour
