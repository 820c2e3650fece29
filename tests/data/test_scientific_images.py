import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data

import conceptlens
from conceptlens.data import Sample
from modeling_common import deep_images
from modeling_common.images import UnreadableImageError, open_image

COLOUR = np.array(Image.fromarray(data.chelsea()).resize((60, 40)))
COLOUR[:2, :4], COLOUR[:2, 4:8] = 0, 255  # so that every way of spreading the levels should give it back
GREY = COLOUR[..., 1]


def tiff(values, **options):
    photometric = "rgb" if values.ndim == 3 and values.shape[2] in (3, 4) else "minisblack"
    tifffile.imwrite(file := io.BytesIO(), values, **{"photometric": photometric, **options})
    return file.getvalue()


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def error(content, expected):
    return np.abs(np.asarray(open_image(content), int) - np.atleast_3d(expected)).mean()


def between(picture, low, high, dtype):
    return (low + picture / 255 * (high - low)).astype(dtype)


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        *((0, 2**bits - 1, "uint16") for bits in (8, 10, 12, 14, 16)),
        (29_000, 29_700, "uint16"), (-1000, 1000, "int16"), (-128, 127, "int8"), (0, 4e9, "uint32"),
        (-5e5, 5e6, "int32"),
        (0, 1, "float32"), (0, 1.02, "float32"), (0, 1.3, "float16"), (-2.1, 2.6, "float32"), (0, 1e-6, "float32"),
        (0, 255, "float32"), (0, 3e4, "float64"), (1e9, 1e9 + 1, "float64"),
    ],
)  # fmt: skip
def test_levels_of_any_type_and_range_are_spread(picture, low, high, dtype):
    assert error(tiff(between(picture, low, high, dtype)), picture) < 1


@pytest.mark.parametrize("picture", [GREY, COLOUR, np.dstack([COLOUR, np.full_like(GREY, 255)])], ids=range(3))
def test_ten_bits_in_a_png_keep_their_levels(picture):
    values = between(picture, 0, 1023, "uint16")
    if picture.shape[-1] == 4:
        values[..., 3] = 65535
    assert error(imagecodecs.png_encode(values), np.atleast_3d(picture)[..., :3]) < 1


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw"},
        {"compression": "zlib", "predictor": True},
        {"tile": (16, 16)},
        {"byteorder": ">"},
        {"bigtiff": True},
    ],
)
def test_a_tiff_is_read_however_it_is_stored(options):
    assert error(tiff(between(COLOUR, 0, 1, "float32"), **options), COLOUR) == 0


def test_planes_turns_and_inverted_grey_are_honoured():
    planes = between(COLOUR, 0, 4095, "uint16").transpose(2, 0, 1)
    assert error(tiff(planes, photometric="rgb", planarconfig="separate"), COLOUR) < 1
    deep = between(GREY, 0, 4095, "uint16")
    assert error(tiff(deep, extratags=[(274, "H", 1, 6)]), np.rot90(GREY, -1)) < 1
    assert error(tiff(deep, photometric="miniswhite"), 255 - GREY) < 1
    assert error(tiff(COLOUR, photometric="minisblack", planarconfig="contig"), COLOUR) == 0


@pytest.mark.parametrize("stray", [np.inf, -np.inf, np.nan, 1e6, -1e6])
def test_one_stray_pixel_spoils_no_other(stray):
    values = between(GREY, 0, 1, "float32")
    values[20, 20] = stray
    assert error(tiff(values), GREY) < 0.2
    assert error(Image.fromarray(values), GREY) < 0.2


@pytest.mark.parametrize(("fill", "tag"), [(-9999, None), (-3.4e38, None), (np.nan, None), (-77, "-77")])
def test_a_margin_without_data_is_black(fill, tag):
    values, expected = between(GREY, 10, 11, "float32"), GREY.copy()
    values[:, 40:], expected[:, 40:] = fill, 0
    assert error(tiff(values, extratags=[(42113, "s", 0, tag)] if tag else []), expected) < 1


def test_images_that_use_their_range_and_dark_photos_stay_as_they_are():
    inner, dark = GREY // 2 + GREY // 4 + 30, COLOUR // 16
    assert error(tiff(inner.astype("uint16") * 257), inner) == 0
    assert error(tiff(dark), dark) == error(png(Image.fromarray(dark)), dark) == 0
    assert error(tiff(np.full((4, 4), 128 * 257, "uint16")), np.full((4, 4), 128)) == 0
    spots = np.zeros((100, 100), "uint16")
    spots[50, 50] = 900
    assert np.asarray(open_image(tiff(spots))).max() > 200


@pytest.mark.parametrize(("shape", "ground"), [(255, 96), (240, 96), (20, 255), (150, 255)])
def test_a_shape_shows_on_a_transparent_ground(shape, ground):
    icon = Image.new("RGBA", (20, 20), (255, 255, 255, 0))
    icon.paste((shape, shape, shape, 255), (5, 5, 15, 15))
    for content in (png(icon), png(icon.convert("LA")), tiff(np.asarray(icon), extrasamples=["unassalpha"])):
        image = open_image(content)
        assert (image.getpixel((0, 0)), image.getpixel((10, 10))) == ((ground,) * 3, (shape,) * 3)


@pytest.mark.parametrize("marked", ["unassalpha", "unspecified"])
@pytest.mark.parametrize("top", [255, 4095])
def test_an_infrared_band_is_no_transparency(marked, top):
    bands = between(np.dstack([COLOUR, GREY]), 0, top, "uint8" if top == 255 else "uint16")
    assert error(tiff(bands, extrasamples=[marked]), COLOUR) < 1


def test_further_pages_are_named_once_and_previews_are_not(tmp_path, caplog):
    (tmp_path / "stack.tif").write_bytes(tiff(np.stack([GREY] * 5)))
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as file:
        file.write(GREY)
        file.write(GREY[::2, ::2], subfiletype=1)
    for sample in [*conceptlens.read_data(tmp_path)] * 2:
        assert error(sample.open(), GREY) == 0
    [message] = caplog.messages
    assert "stack.tif' has 5 pages, and only the first is read" in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tiff(np.zeros((8, 8, 6), "uint16"), planarconfig="contig"), "has 6 bands"),
        (tiff(np.zeros((8, 8, 6), "uint8"), planarconfig="contig"), "has 6 bands"),
        (bytes(128) + b"DICM" + bytes(40), "is a DICOM file, which is not read. Export it"),
        (tiff(between(COLOUR, 0, 1, "float32"))[:2000], "is damaged"),
    ],
    ids=range(4),
)
def test_what_is_not_read_is_called_by_its_name(content, message, caplog):
    with pytest.raises(UnreadableImageError, match=message):
        Sample("a", content).open()
    assert "More samples per pixel" not in caplog.text


def test_a_deep_tiff_past_the_limit_is_not_decoded(monkeypatch):
    monkeypatch.setattr(deep_images, "MAX_PIXELS", 100)
    monkeypatch.setattr(tifffile.TiffPage, "asarray", None)
    with pytest.raises(UnreadableImageError, match="megapixels"):
        open_image(tiff(between(COLOUR, 0, 1, "float32")))


def test_without_the_decoders_grey_is_read_and_deep_colour_names_them(monkeypatch):
    monkeypatch.setattr(deep_images, "_HAS_DECODERS", False)
    assert error(tiff(between(GREY, 0, 1023, "uint16")), GREY) < 1
    deep = between(COLOUR, 0, 1023, "uint16")
    for content in (tiff(deep), tiff(deep.astype("float32")), imagecodecs.png_encode(deep)):
        with pytest.raises(UnreadableImageError, match="pip install tifffile imagecodecs"):
            open_image(content)
