import io
import os
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, features
from skimage.data import coffee

from conceptlens.data import Sample
from conceptlens.storage import keys
from modeling_common.images import ImagePreparation, UnreadableImageError, open_image
from tests.data.common import orientation

RED, BLUE = (250, 0, 0), (0, 0, 250)
PHOTO = Image.new("RGB", (64, 32), BLUE)
PHOTO.paste(RED, (0, 0, 32, 16))


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def close(image, expected):
    return image.size == expected.size and np.abs(np.asarray(image, int) - np.asarray(expected)).mean() < 8


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF"])
def test_a_photo_is_turned_upright_once(kind):
    if kind == "AVIF" and not features.check("avif"):
        pytest.skip("this Pillow has no AVIF")
    image = open_image(encoded(PHOTO, kind, exif=orientation(6).tobytes()))
    assert close(image, PHOTO.rotate(-90, expand=True))
    assert open_image(image) == image


@pytest.mark.parametrize("value", range(10))
def test_every_orientation_agrees_with_pillow(value):
    content = encoded(PHOTO, "PNG", exif=orientation(value))
    assert open_image(content).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(content))).tobytes()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_and_profiles_are_ignored(kind):
    assert close(open_image(encoded(PHOTO, kind, exif=b"Exif\0\0rubbish!", icc_profile=b"rubbish")), PHOTO)


@pytest.mark.parametrize("kind", ["MPO", "GIF", "PNG", "WEBP", "TIFF", "HEIF"])
def test_several_frames_give_the_first(kind):
    file, warnings = encoded(PHOTO, kind, save_all=True, append_images=[Image.new("RGB", PHOTO.size)]), []
    assert close(open_image(file, warnings.append), PHOTO)
    assert len(warnings) == (kind == "TIFF")  # only there are the others likely to be pictures of their own


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert open_image(encoded(PHOTO, "PNG", icc_profile=srgb)).tobytes() == PHOTO.tobytes()
    swapped = srgb.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    image = open_image(encoded(PHOTO, "PNG", icc_profile=swapped))
    assert close(image, Image.fromarray(np.asarray(PHOTO)[..., ::-1]))
    assert open_image(image) == image


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "GIF"])
@pytest.mark.parametrize("share", [0, 0.1, 0.8])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_cut_short_is_named(tmp_path, kind, share):
    content = encoded(Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)), kind)
    (tmp_path / "cut.jpg").write_bytes(content[: int(share * len(content))])
    with pytest.raises(UnreadableImageError, match=r"cut\.jpg' is (empty|damaged)"):
        open_image(tmp_path / "cut.jpg")


def test_heic_without_its_package_names_it(monkeypatch):
    content = encoded(PHOTO, "HEIF")
    Image.init()
    monkeypatch.delitem(Image.OPEN, "HEIF")
    monkeypatch.setattr(Image, "ID", [kind for kind in Image.ID if kind != "HEIF"])
    with pytest.raises(UnreadableImageError, match="pip install pillow-heif"):
        open_image(content)


@pytest.mark.filterwarnings("error")
def test_our_pixel_limit_replaces_pillows_only_while_we_read(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert open_image(encoded(PHOTO, "TIFF")).size == PHOTO.size
    for side in (20_001, 60_000):
        header = bytearray(encoded(PHOTO, "BMP"))
        header[18:26] = struct.pack("<ii", side, side)
        with pytest.raises(UnreadableImageError, match="more than 400 megapixels"):
            open_image(bytes(header))
    assert Image.MAX_IMAGE_PIXELS == 100


def test_a_content_hash_is_remembered_until_the_file_changes(tmp_path, monkeypatch):
    path, reads = tmp_path / "a.png", []
    path.write_bytes(b"first")
    sample, read_bytes = Sample("a", path), type(path).read_bytes
    monkeypatch.setattr(type(path), "read_bytes", lambda file: reads.append(file) or read_bytes(file))
    monkeypatch.setattr(keys, "_SETTLED_NS", 10**18)
    assert sample.content_hash() == sample.content_hash()
    assert len(reads) == 2  # a file written just now is not trusted

    monkeypatch.setattr(keys, "_SETTLED_NS", 0)
    first = sample.content_hash()
    assert (sample.content_hash(), len(reads)) == (first, 3)
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"other")  # the same size and date, as `cp -p` leaves them
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sample.content_hash() != first


def test_a_source_changed_in_memory_gets_a_new_hash():
    sample = Sample("a", np.zeros((2, 2), np.uint8))
    hashes = [sample.content_hash()]
    sample.source[0, 0] = 1
    hashes.append(sample.content_hash())
    for sample.source in (b"one", b"two"):
        hashes.append(sample.content_hash())
    assert len(set(hashes)) == 4


@pytest.mark.parametrize("turn", [1, 6])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_large_jpeg_is_decoded_reduced_into_nearly_the_same_pixels(mode, turn):
    photo = Image.fromarray(coffee()).resize((2000, 1900)).convert(mode)
    sample = Sample("photo", encoded(photo, "JPEG", exif=orientation(turn)))
    preparation = ImagePreparation(224, (0, 0, 0), (1, 1, 1))
    assert sample.preview().size == ((500, 475) if turn == 1 else (475, 500))
    assert 0 < (sample.pixels(preparation) - preparation.pixels(sample.open())).abs().mean() < 1 / 255


@pytest.mark.parametrize(
    ("size", "factor"), [((2000, 890), 1), ((2001, 2000), 1), ((2002, 2000), 2), ((3584, 4000), 8)]
)
def test_a_jpeg_is_reduced_only_as_far_as_its_sides_allow(size, factor):
    reduced = Sample("photo", encoded(PHOTO.resize(size), "JPEG")).preview()
    assert (reduced.width * factor, reduced.height * factor) == size


def test_the_callers_own_image_is_not_reduced():
    own = Image.open(io.BytesIO(encoded(PHOTO.resize((2000, 2000)), "JPEG")))
    assert Sample("own", own).preview().size == own.size == (2000, 2000)


def test_a_large_jpeg_that_is_cut_short_is_unreadable_when_reduced_too():
    content = encoded(Image.fromarray(coffee()).resize((2000, 2000)), "JPEG")
    with pytest.raises(UnreadableImageError):
        Sample("cut", content[: len(content) // 2]).preview()
