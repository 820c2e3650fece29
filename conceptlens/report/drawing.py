"""Heatmaps over photos."""

import base64
import io
import textwrap
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from PIL import Image

from conceptlens.data.pictures import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS_ACROSS = 3
_HEAT = colormaps["inferno"]


def overlay(image: Image.Image, heatmap: np.ndarray, mask: np.ndarray | None = None) -> Image.Image:
    """Colour a photo inside a heatmap's mask, by default where it lies above its mean, brightest at the peak."""
    mask = heatmap > heatmap.mean() if mask is None else mask
    heat = np.zeros(heatmap.shape, np.float32)
    if mask.any():
        inside = heatmap[mask] - heatmap[mask].min()
        heat[mask] = inside / inside.max() if inside.max() > 0 else 1
    grey = np.asarray(image.convert("L"), dtype=np.float32)[..., None] / 255
    colour = _HEAT(0.35 + 0.6 * heat)[..., :3]
    opacity = 0.7 * np.sqrt(heat)[..., None]
    return Image.fromarray((255 * ((1 - opacity) * 0.8 * grey + opacity * colour)).astype(np.uint8))


def data_uri(picture: Picture | Image.Image, kind: str = "JPEG") -> str:
    image, heatmap, mask = picture if isinstance(picture, Picture) else Picture(picture)
    image, buffer = image if heatmap is None else overlay(image, heatmap, mask), io.BytesIO()
    image.save(buffer, kind, quality=78)
    return f"data:image/{kind.lower()};base64," + base64.b64encode(buffer.getvalue()).decode()


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    class Shown(Figure):
        """A notebook shows other figures only once pyplot is in use."""

        def _repr_png_(self) -> bytes:
            buffer = io.BytesIO()
            self.savefig(buffer, format="png")
            return buffer.getvalue()

    return Shown((width, height), layout="constrained")


def figure_of(panels: list[tuple[str, Picture, bool]], heading: str = "") -> "Figure":
    """Titled pictures, some of them faded."""
    across, (width, height) = min(len(panels), _PANELS_ACROSS), panels[0][1].image.size
    down = -(-len(panels) // across)
    figure = new_figure(3.2 * across, (3.2 * min(height / width, 2) + 0.8) * down)
    if heading:
        figure.suptitle(textwrap.fill(heading, 36 * across), fontsize=11, parse_math=False)
    for number, (title, (image, heatmap, mask), faded) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        axes.imshow(image if heatmap is None else overlay(image, heatmap, mask), alpha=0.45 if faded else 1)
        axes.set_title(textwrap.fill(title, 38, max_lines=3), fontsize=10, parse_math=False)
        axes.set_axis_off()
    return figure
