"""The TIFFs and PNGs that Pillow cannot open, or would cut down to 8 bits before their levels are known."""

import io
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from modeling_common.errors import InputError
from modeling_common.levels import eight_bits
from modeling_common.limits import MAX_PIXELS

try:
    import imagecodecs
    import tifffile

    _HAS_DECODERS = True
except ImportError:  # a saved model runs without them
    _HAS_DECODERS = False

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_START, _DEEP_COLOUR_PNG = b"\x89PNG", (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # the header's depth and colour type
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)  # TIFF's photometric interpretations
_ALPHAS, _UNSIGNED = (1, 2), 1  # its kinds of extra sample, and of number
_NO_DATA_TAG = 42113  # GDAL's
_INSTALL = "needs two more packages. Run `pip install tifffile imagecodecs`."


class UnsupportedImageError(InputError):
    """A sound file that we cannot show. The message follows the file's name."""


def _picture(colours: np.ndarray, alpha: np.ndarray | None, no_data: float | None = None) -> Image.Image:
    bands = colours if colours.dtype == np.uint8 else eight_bits(colours, no_data)
    if alpha is not None:
        opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
        bands = np.dstack([bands, (255 * np.nan_to_num(alpha / opaque).clip(0, 1)).round().astype(np.uint8)])
    return Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands)


def _colour_bands(page: Any) -> int:
    """How many of a page's first bands make the picture."""
    count = page.samplesperpixel
    if page.photometric == _RGB or count == 3:
        return 3
    if count == 1 or (count == 2 and page.extrasamples[0] in _ALPHAS):
        return 1
    raise UnsupportedImageError(
        f"has {count} bands, and does not say which are red, green and blue. Save one or three of them."
    )


def _tiff_page(page: Any) -> Image.Image | None:
    """None for what Pillow reads as it should."""
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return None
    count, bits = _colour_bands(page), np.max(page.bitspersample)
    is_usual = page.samplesperpixel <= (4 if page.photometric == _RGB else 2)
    if bits <= 8 and page.sampleformat == _UNSIGNED and is_usual:
        return None
    if page.imagewidth * page.imagelength * page.imagedepth > MAX_PIXELS or page.size > 4 * MAX_PIXELS:
        raise Image.DecompressionBombError
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate bands, height, width, interleaved bands)
    values = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    has_alpha = page.samplesperpixel == count + 1 and any(kind in _ALPHAS for kind in page.extrasamples)
    no_data = float(page.tags[_NO_DATA_TAG].value) if _NO_DATA_TAG in page.tags else None
    image = _picture(values[..., :count], values[..., count] if has_alpha else None, no_data)
    if page.photometric == _WHITE_IS_ZERO and not has_alpha:
        image = image.point(lambda level: 255 - level)
    image.format, image.info["icc_profile"] = "TIFF", page.iccprofile
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def _tiff(file: IO[bytes], warn: Callable[[str], object]) -> Image.Image | None:
    if not _HAS_DECODERS:
        try:
            header = Image.open(file)
        except Image.UnidentifiedImageError as error:
            raise UnsupportedImageError(f"is a TIFF that is damaged, or {_INSTALL}") from error
        if len(header.getbands()) > 1 and np.max(header.getexif().get(ExifTags.Base.BitsPerSample, 1)) > 8:
            raise UnsupportedImageError(f"has 16-bit colour, which {_INSTALL}")
        return None
    with tifffile.TiffFile(file) as tiff:
        first = tiff.pages.first
        # Smaller pages are previews. A large ImageJ stack lists only its first.
        pages = max(
            sum(page.shape == first.shape for page in tiff.pages), (tiff.imagej_metadata or {}).get("images", 1)
        )
        if pages > 1:
            warn(f"has {pages} pages, and only the first is read. To use the others, save each as a file of its own.")
        return _tiff_page(first)


def _png(file: IO[bytes]) -> Image.Image:
    if not _HAS_DECODERS:
        raise UnsupportedImageError(f"has 16-bit colour, which {_INSTALL}")
    content = file.read()
    header = Image.open(io.BytesIO(content))
    if header.width * header.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    values = imagecodecs.png_decode(content)
    has_alpha = values.shape[2] in (2, 4)
    image = _picture(values[..., :-1], values[..., -1]) if has_alpha else _picture(values, None)
    image.info = {key: header.info[key] for key in ("exif", "icc_profile") if key in header.info}
    return image


def read_deep_image(file: IO[bytes], warn: Callable[[str], object]) -> Image.Image | None:
    """The file's picture in 8 bits, or None if it is one for Pillow. `warn` is told what follows the file's name."""
    start = file.read(26)
    file.seek(0)
    if start.startswith(_TIFF_STARTS):
        return _tiff(file, warn)
    return _png(file) if start.startswith(_PNG_START) and start[24:] in _DEEP_COLOUR_PNG else None
