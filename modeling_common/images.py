"""Opening an image as a viewer shows it, preparing it for a backbone, and laying maps back over it."""

import io
import os
import re
import struct
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from modeling_common.deep_images import UnsupportedImageError, read_deep_image
from modeling_common.errors import InputError, ResourceError
from modeling_common.levels import eight_bits
from modeling_common.limits import MAX_PIXELS

if TYPE_CHECKING:
    import torch  # imported where it is used, so that reading data does not wait for it

try:
    from pillow_heif import register_heif_opener

    register_heif_opener()
except ImportError:  # a saved model runs without it
    pass

RESIZE_MODES = ("squash", "crop")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NEARLY_WHITE, _VANISHING_SHARE, _DARKER_GROUND = 215, 0.25, (96, 96, 96)
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels, which is the limit. Scale it down."


class UnreadableImageError(ResourceError):
    """An image that is missing, empty, cut short, too large or of an unknown format."""


class _PixelAllowance:
    """Pillow's limit is global and refuses 200-megapixel photos. Ours replaces it only while we read."""

    def __init__(self) -> None:
        self._lock, self._readers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._outside, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS = self._outside


_ALLOWANCE = _PixelAllowance()


def printable(path: str | os.PathLike) -> str:
    """A file name that any output can hold: bytes that are not UTF-8 become escapes."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def _binary(source: bytes | str | os.PathLike) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")


def _unknown_format(source: Any) -> str:
    with _binary(source) as file:
        start = file.read(132)
    if start[128:] == b"DICM":
        return "is a DICOM file, which is not read. Export it as PNG or TIFF."
    if re.match(rb"ftyp(hei|hev|m[is]f1)", start[4:]) and "HEIF" not in Image.OPEN:
        return "is a HEIC image, which needs the package pillow-heif. Run `pip install pillow-heif`."
    if start[4:11] == b"ftypavi" and "AVIF" not in Image.OPEN:
        return "is an AVIF image, which needs Pillow 11.3 or newer. Run `pip install -U pillow`."
    return "is empty or not an image. Replace it, or save it as JPEG."


def is_tensor(source: object) -> bool:
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].Tensor)


def _tensor_pixels(tensor: "torch.Tensor") -> np.ndarray:
    tensor = tensor.detach().cpu()
    tensor = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    if tensor.is_floating_point():
        tensor = tensor.float()
        if tensor.numel() and not -0.01 <= tensor.min() <= tensor.max() <= 1.01:
            raise InputError(
                f"An image tensor of floats must lie between 0 and 1, and this one runs from {tensor.min():.3g} to "
                f"{tensor.max():.3g}. Leave out its normalisation, or give uint8."
            )
        tensor = (255 * tensor.clamp(0, 1)).round().byte()
    if tensor.ndim == 3:
        tensor = (tensor.permute(1, 2, 0) if len(tensor) in (1, 3, 4) else tensor).squeeze(2)
    return tensor.contiguous().numpy()


@contextmanager
def _opened(source: Any, warn: Callable[[str], object] | None = None) -> Iterator[Image.Image]:
    """The image, decoded only where it must be. Whatever fails inside becomes an `UnreadableImageError`.

    With `warn` it is a picture, whose levels may be spread. Without, its values stay as they are.
    """
    source = _tensor_pixels(source) if is_tensor(source) else source
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or not (source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (3, 4))):
            raise InputError(
                f"An image array must be uint8 of shape (height, width[, 3 or 4]), not {source.dtype} {source.shape}."
            )
        source = Image.fromarray(source)
    if not isinstance(source, Image.Image | str | os.PathLike | bytes):
        raise InputError(f"Cannot read a {type(source).__name__} as an image. Give a path, a PIL image or an array.")
    name = f"'{printable(source)}'" if isinstance(source, str | os.PathLike) else "The image"
    try:
        with _ALLOWANCE, ExitStack() as files:
            image = source
            if not isinstance(image, Image.Image):
                file = files.enter_context(_binary(image))
                deep = read_deep_image(file, lambda remark: warn(f"{name} {remark}")) if warn else None
                image = deep or files.enter_context(Image.open(file))
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if not image.width * image.height:
                raise InputError("it has no pixels")
            yield image
    except FileNotFoundError as error:
        cause = "is a URL. Download it, and give its path." if "://" in name else "does not exist. Check the path."
        raise UnreadableImageError(f"{name} {cause}") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"{name} {_unknown_format(source)}") from error
    except UnsupportedImageError as error:
        raise UnreadableImageError(f"{name} {error}") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImageError(f"{name} {_TOO_LARGE}") from error
    except MemoryError:
        raise
    except Exception as error:  # each decoder has its own classes
        raise UnreadableImageError(f"{name} is damaged or unreadable ({error}). Replace it.") from error


def _turn(image: Image.Image) -> Image.Transpose | None:
    # Not `ImageOps.exif_transpose`: it writes the EXIF block again, which fails on many cameras' odd tags.
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers show a photo whose EXIF block is damaged
        return None


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # first, because Pillow turns a TIFF while it loads it
    upright = image.copy() if (turn := _turn(image)) is None else image.transpose(turn)
    upright.info = {key: image.info[key] for key in ("transparency", "icc_profile") if key in image.info}
    return upright


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to convert, or where the profile is damaged, which viewers ignore too."""
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" not in ImageCms.getProfileDescription(own).lower():
            return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        pass
    return None


def _flattened(image: Image.Image, is_tiff: bool) -> Image.Image:
    """An RGBA image on white, or on a darker ground where much of it would vanish there."""
    counts = np.array(image.getchannel("A").histogram())
    # Aerial TIFFs mark their infrared band as alpha, though hardly a pixel of it is clear or opaque.
    is_a_band = is_tiff and counts[0] + counts[-1] < counts.sum() / 2
    if is_a_band or counts.sum() in (counts[0], counts[-1]):
        return image.convert("RGB")
    *colours, alpha = map(np.asarray, image.split())
    vanishing = alpha.sum(where=np.minimum.reduce(colours) >= _NEARLY_WHITE) / alpha.sum()
    ground = _DARKER_GROUND if vanishing >= _VANISHING_SHARE else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def _to_rgb(image: Image.Image, is_tiff: bool) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = Image.fromarray(eight_bits(np.asarray(image)[..., None])[..., 0])
    if image.has_transparency_data:
        image = _flattened(image.convert("RGBA"), is_tiff)
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}  # so that opening the result again changes nothing
    return image


def _decode_reduced(image: Image.Image, least_side: int) -> None:
    """Only by a factor of both sides: a rounded side would stretch the photo, and move its scores."""
    for factor in (8, 4, 2):
        if all(side % factor == 0 and side >= factor * least_side for side in image.size):
            image.draft(None, (image.width // factor, image.height // factor))
            return


def open_image(source: Any, warn: Callable[[str], object] = warnings.warn, least_side: int = 0) -> Image.Image:
    """Return the upright sRGB image of a path, encoded bytes, a PIL image, an array or a tensor.

    `warn` is told of anything in the file that is left unread. With `least_side`, a large JPEG is decoded at a half,
    a quarter or an eighth of its size, as long as its sides keep so many pixels.
    """
    with _opened(source, warn) as image:
        if least_side and image is not source:  # the caller's own image stays as it is
            _decode_reduced(image, least_side)
        return _to_rgb(_upright(image), image.format == "TIFF")


def open_values(source: Any) -> Image.Image:
    """The upright image in its own mode, for masks, whose values are not colours."""
    with _opened(source) as image:
        return _upright(image)


def stored_turn(source: Any) -> Image.Transpose | None:
    """The turn that makes the stored pixels upright."""
    with _opened(source) as image:
        return _turn(image)


@dataclass(frozen=True)
class ImagePreparation:
    """How a photo becomes the backbone's square: "squash" keeps all of it, "crop" is CLIP's centre crop."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: int = int(Image.Resampling.BICUBIC)
    resize: str = "squash"
    covered: float = 1  # the share of each side that the patches cover, from the top left

    def __post_init__(self) -> None:
        if self.resize not in RESIZE_MODES:
            raise InputError(f"resize must be one of {RESIZE_MODES}, not {self.resize!r}.")

    @classmethod
    def of(cls, settings: dict[str, Any], resize: str = "squash") -> "ImagePreparation":
        """From a backbone's `image_settings`."""
        mean, std = tuple(settings["mean"]), tuple(settings["std"])
        return cls(settings["size"], mean, std, settings["resample"], resize, settings.get("covered", 1))

    def visible(self, image: Image.Image) -> Image.Image:
        """The part of a photo that the backbone sees, at its own resolution."""
        return ImageOps.fit(image, (min(image.size),) * 2) if self.resize == "crop" else image

    def _square(self, image: Image.Image, resample: int) -> Image.Image:
        if self.resize == "squash":
            return image.resize((self.size, self.size), resample)
        width, height = (int(self.size * side / min(image.size)) for side in image.size)
        left, top = (width - self.size) // 2, (height - self.size) // 2
        return image.resize((width, height), resample).crop((left, top, left + self.size, top + self.size))

    def pixels(self, image: Image.Image) -> "torch.Tensor":
        """Normalised pixels, (3, size, size)."""
        import torch

        values = np.asarray(self._square(image, self.resample)).transpose(2, 0, 1).astype(np.float32, order="C")
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        return torch.from_numpy((values / 255 - mean) / std)

    def coverage(self, mask: np.ndarray) -> "torch.Tensor":
        """The share of each prepared pixel that a mask of the whole image covers, (size, size)."""
        import torch

        return torch.from_numpy(np.array(self._square(Image.fromarray(mask.astype(np.float32)), Image.Resampling.BOX)))

    def lay_over(self, grid: "torch.Tensor", width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Enlarge a patch map to the image, with its mask (above the mean). Cropped margins get the lowest value."""
        import torch

        rows, columns = (height, width) if self.resize == "squash" else (min(width, height),) * 2
        size = round(rows * self.covered), round(columns * self.covered)
        enlarged = torch.nn.functional.interpolate(grid[None, None].float().cpu(), size, mode="bilinear")
        if size != (rows, columns):
            enlarged = torch.nn.functional.pad(enlarged, (0, columns - size[1], 0, rows - size[0]), mode="replicate")
        heatmap = seen = enlarged[0, 0]
        if (rows, columns) != (height, width):
            heatmap = torch.full((height, width), float(seen.min()))
            top, left = (height - rows) // 2, (width - columns) // 2
            heatmap[top : top + rows, left : left + columns] = seen
        return heatmap.numpy(), (heatmap > seen.mean()).numpy()
