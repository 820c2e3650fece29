"""Wood, tiles and stone as seamless grey patterns. They have no hue, which would be a colour nobody named."""

from functools import cache

import numpy as np

PATTERN_SIDE = 512
PATTERNS_PER_TEXTURE = 4


@cache
def pattern(texture: str, number: int, fine: bool) -> np.ndarray:
    """A square uint8 pattern with mean 128. The `fine` one has half the period, to fit on a stroke."""
    rng = np.random.default_rng(number)
    shade = {"wood": _wood, "tiles": _tiles, "stone": _stone}[texture](rng)
    if fine:
        shade = shade.reshape(PATTERN_SIDE // 2, 2, PATTERN_SIDE // 2, 2).mean(axis=(1, 3))
    return np.clip(128 + 56 * (shade - shade.mean()) / shade.std(), 0, 255).astype(np.uint8)


def _noise(rng: np.random.Generator, width: float, height: float) -> np.ndarray:
    fy, fx = np.fft.fftfreq(PATTERN_SIDE)[:, None], np.fft.rfftfreq(PATTERN_SIDE)
    spectrum = np.fft.rfft2(rng.standard_normal((PATTERN_SIDE, PATTERN_SIDE)))
    noise = np.fft.irfft2(spectrum * np.exp(-2 * np.pi**2 * ((fx * width) ** 2 + (fy * height) ** 2)))
    return noise / noise.std()


def _wood(rng: np.random.Generator) -> np.ndarray:
    rings = np.arange(PATTERN_SIDE)[:, None] / 16 + 1.1 * _noise(rng, 70, 20)
    return 1.3 * np.abs(np.sin(np.pi * rings)) ** 0.7 + 0.2 * _noise(rng, 25, 0.8) + 0.12 * _noise(rng, 90, 8)


def _tiles(rng: np.random.Generator) -> np.ndarray:
    count, side = PATTERN_SIDE // 32, 32
    shade = np.kron(rng.uniform(0.7, 1, (count, count)), np.ones((side, side)))
    grout = np.arange(PATTERN_SIDE) % side < 4
    shade[grout] = shade[:, grout] = 0.1
    return shade


def _stone(rng: np.random.Generator) -> np.ndarray:
    from scipy.spatial import cKDTree

    seeds = rng.uniform(0, PATTERN_SIDE, (230, 2))
    places = np.indices((PATTERN_SIDE, PATTERN_SIDE)) + 2 * np.stack([_noise(rng, 6, 6), _noise(rng, 6, 6)])
    distance, nearest = cKDTree(seeds, boxsize=PATTERN_SIDE).query(places.transpose(1, 2, 0), k=2)
    cobble = np.clip((distance[..., 1] - distance[..., 0]) / 7, 0, 1) ** 0.7
    return cobble * rng.uniform(0.6, 1, len(seeds))[nearest[..., 0]] + 0.07 * _noise(rng, 1.2, 1.2)
