"""Opening an image as a viewer shows it, preparing it for a backbone, and laying maps back over it."""

import io
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

RESIZE_MODES = ("squash", "crop")


class UnreadableImageError(OSError):
    """An image that is missing, empty, cut short or of an unknown format."""


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip these at 255, which turns most 16-bit scans white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        peak = float(values.max())
        white = 65535.0 if image.mode.startswith("I;16") or peak > 255 else 1.0 if peak <= 1 else 255.0
        image = Image.fromarray((values / max(white, peak) * 255).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def open_image(source: Any) -> Image.Image:
    """Return the upright RGB image of a path, encoded bytes, a PIL image or a (height, width[, channels]) array."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or not (source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (3, 4))):
            raise ValueError(
                f"An image array must be uint8 of shape (height, width[, 3 or 4]), not {source.dtype} {source.shape}."
            )
        source = Image.fromarray(source)
    if not isinstance(source, Image.Image | str | os.PathLike | bytes):
        raise ValueError(f"Cannot read a {type(source).__name__} as an image. Give a path, a PIL image or an array.")
    name = f"'{os.fspath(source)}'" if isinstance(source, str | os.PathLike) else "The image"
    try:
        if isinstance(source, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(source))
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            return _to_rgb(ImageOps.exif_transpose(image))
    except FileNotFoundError as error:
        raise UnreadableImageError(f"{name} does not exist. Check the path.") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"{name} is empty or not an image. Replace it, or save it as JPEG.") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(f"{name} has too many pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadableImageError(f"{name} is damaged or unreadable ({error}). Replace it.") from error


@dataclass(frozen=True)
class ImagePreparation:
    """How a photo becomes the backbone's square: "squash" keeps all of it, "crop" is CLIP's centre crop."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: int = int(Image.Resampling.BICUBIC)
    resize: str = "squash"

    def __post_init__(self) -> None:
        if self.resize not in RESIZE_MODES:
            raise ValueError(f"resize must be one of {RESIZE_MODES}, not {self.resize!r}.")

    def _square(self, image: Image.Image, resample: int) -> Image.Image:
        if self.resize == "squash":
            return image.resize((self.size, self.size), resample)
        width, height = (int(self.size * side / min(image.size)) for side in image.size)
        left, top = (width - self.size) // 2, (height - self.size) // 2
        return image.resize((width, height), resample).crop((left, top, left + self.size, top + self.size))

    def pixels(self, image: Image.Image) -> torch.Tensor:
        """Normalised pixels, (3, size, size)."""
        values = np.asarray(self._square(image, self.resample), dtype=np.float32) / 255
        values = (values - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return torch.from_numpy(np.ascontiguousarray(values.transpose(2, 0, 1)))

    def coverage(self, mask: np.ndarray) -> torch.Tensor:
        """The share of each prepared pixel that a mask of the whole image covers, (size, size)."""
        return torch.from_numpy(np.array(self._square(Image.fromarray(mask.astype(np.float32)), Image.Resampling.BOX)))

    def lay_over(self, grid: torch.Tensor, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Enlarge a patch map to the image, with its mask (above the mean). Cropped margins get the lowest value."""
        rows, columns = (height, width) if self.resize == "squash" else (min(width, height),) * 2
        seen = torch.nn.functional.interpolate(grid[None, None].float().cpu(), (rows, columns), mode="bilinear")[0, 0]
        heatmap = seen
        if (rows, columns) != (height, width):
            heatmap = torch.full((height, width), float(seen.min()))
            top, left = (height - rows) // 2, (width - columns) // 2
            heatmap[top : top + rows, left : left + columns] = seen
        return heatmap.numpy(), (heatmap > seen.mean()).numpy()
