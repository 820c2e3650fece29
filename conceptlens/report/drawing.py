"""Heatmaps over photos."""

import base64
import io

import numpy as np
from matplotlib import colormaps
from PIL import Image

THUMBNAIL = 288


def thumbnail(image: Image.Image, side: int = THUMBNAIL) -> Image.Image:
    scale = side / max(image.size)
    return image.resize(
        [max(round(length * scale), 1) for length in image.size], Image.Resampling.BICUBIC, reducing_gap=3
    )


def overlay(image: Image.Image, heatmap: np.ndarray) -> Image.Image:
    """Colour a photo where a heatmap of the same size lies above its mean, brightest at the peak."""
    spread = float(heatmap.max() - heatmap.mean())
    heat = np.clip((heatmap - heatmap.mean()) / spread, 0, 1) if spread > 0 else np.zeros_like(heatmap)
    grey = np.asarray(image.convert("L"), dtype=np.float32)[..., None] / 255
    colour = colormaps["inferno"](0.35 + 0.6 * heat)[..., :3]
    opacity = 0.7 * np.sqrt(heat)[..., None]
    return Image.fromarray((255 * ((1 - opacity) * 0.8 * grey + opacity * colour)).astype(np.uint8))


def data_uri(image: Image.Image, kind: str = "JPEG") -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=78)
    return f"data:image/{kind.lower()};base64," + base64.b64encode(buffer.getvalue()).decode()
