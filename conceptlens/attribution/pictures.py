"""An attribution over its photo."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.segmentation import find_boundaries

from conceptlens.attribution.attribution import Attribution, Region, deepest, signed
from conceptlens.data.pictures import thumbnail

_FOR, _AGAINST = np.array([232, 89, 12]), np.array([28, 126, 214])
_OPACITY, _UNSEEN, _ASIDE = 0.75, 0.25, 0.35


def overview(photo: Image.Image, found: Attribution, side: int = 420) -> Image.Image:
    """Orange speaks for the class and blue against it. The telling regions are outlined and numbered."""
    small = thumbnail(photo, side)
    segments, density = found.segments(small.size), found.array(small.size)[..., None] * found.is_explained
    opacity = _OPACITY * np.abs(density) / (np.abs(density).max() or 1)
    grey = 0.85 * np.asarray(small.convert("L"))[..., None] * np.where(segments < 0, _UNSEEN, 1)[..., None]
    pixels = (1 - opacity) * grey + opacity * np.where(density > 0, _FOR, _AGAINST)
    helping, against = found.telling()
    masks = {found.regions.index(region) + 1: np.isin(segments, region.segments) for region in (*helping, *against)}
    for mask in masks.values():
        pixels[find_boundaries(mask, mode="inner")] = 255
    picture = Image.fromarray(pixels.astype(np.uint8))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(side // 22)
    for number, mask in masks.items():
        draw.text(deepest(mask)[::-1], str(number), "white", font, "mm", stroke_width=2, stroke_fill="black")
    return picture


def alone(photo: Image.Image, found: Attribution, region: Region, side: int = 288) -> Image.Image:
    """The photo, dark but for one region."""
    small = thumbnail(photo, side)
    mask = np.isin(found.segments(small.size), region.segments)
    pixels = np.asarray(small) * np.where(mask, 1, _ASIDE)[..., None]
    pixels[find_boundaries(mask, mode="outer")] = _FOR if region.contribution >= 0 else _AGAINST
    return Image.fromarray(pixels.astype(np.uint8))


def card(photo: Image.Image, found: Attribution) -> dict[str, Any]:
    """What the report and the app show of one photo."""
    regions = [
        {
            **vars(region),
            "number": found.regions.index(region) + 1,
            "signed": signed(region.contribution),
            "picture": alone(photo, found, region),
        }
        for side in found.telling()
        for region in side
    ]
    return {"found": found, "photo": thumbnail(photo, 420), "overview": overview(photo, found), "regions": regions}
