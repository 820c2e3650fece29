"""Scientific pixel values as 8 bits, spread as a scientific viewer would show them."""

import numpy as np

# Where data that uses its range is white: floats from 0 to 1, and the depths that sensors have.
_FULL_SCALES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16)))
_NO_DATA = (-9999, -32767, -32768)  # the usual fill values
_HUGE = 1e30  # floats are filled with their type's extremes too
_STRAY_SHARE = 0.001  # of the pixels: hot and dead ones
_STRAY_DISTANCE = 3  # from all the other pixels, in units of their spread


def _extent(darkest: np.ndarray, brightest: np.ndarray) -> tuple[float, float]:
    """The least and greatest value among pixels, but for a few that lie far from all the others."""
    count = min(max(int(_STRAY_SHARE * len(darkest)), 1), (len(darkest) - 1) // 2)
    inner_low = float(np.partition(darkest, count)[count])
    inner_high = float(np.partition(brightest, -count - 1)[-count - 1])
    reach = _STRAY_DISTANCE * (inner_high - inner_low) or np.inf  # on a flat ground, the few are the picture
    low = darkest.min(where=darkest >= inner_low - reach, initial=inner_low)
    high = brightest.max(where=brightest <= inner_high + reach, initial=inner_high)
    return float(low), float(high)


def _window(low: float, high: float) -> tuple[float, float]:
    """The values that become black and white."""
    full_scale = next((scale for scale in _FULL_SCALES if scale >= high), high)
    if low == high or (low >= 0 and high - low >= full_scale / 2):
        return 0, full_scale
    if 0 <= low <= high / 4:  # zero stays black, which keeps the hues
        return 0, high
    return low, high


def eight_bits(values: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Of (height, width, bands) numbers of any type. All bands share one window, and missing values are black."""
    values = values.astype(np.result_type(values, np.float32))
    fills = np.isin(values, _NO_DATA if no_data is None else (*_NO_DATA, no_data))
    values[fills] = np.nan
    usable = (np.abs(values) < _HUGE).all(axis=2)
    if not usable.any():
        return np.zeros(values.shape, np.uint8)
    black, white = _window(*_extent(values.min(axis=2)[usable], values.max(axis=2)[usable]))
    values.clip(black, white, out=values)
    values -= black
    values *= 255 / (white - black)
    return np.nan_to_num(values, copy=False).round().astype(np.uint8)
