"""The picture's size, its pixels and the place of the axis in it."""

import math

import numpy as np
from scipy.ndimage import uniform_filter1d

from inr_cli.tomography.cleaning import noise_level
from inr_cli.tomography.geometry import ScanGeometry

# A picture holds the object if less than this share of the shadow's sum falls outside its own
# shadow, and no reading there exceeds this share of the largest.
_OUTSIDE_SUM, _OUTSIDE_PEAK = 0.01, 0.02
_SMOOTHING = 5  # bins


def _holds_object(sinogram: np.ndarray, angles: np.ndarray, center: float, size: int) -> bool:
    """Whether a picture of `size` bins a side does."""
    reach = size / 2 * (np.abs(np.cos(angles)) + np.abs(np.sin(angles)))[:, None] + 1
    outside = np.abs(np.arange(sinogram.shape[2]) - center) > reach
    if not outside.any():
        return True
    mean = sinogram.mean(1, dtype=float)
    peak = max(uniform_filter1d(row * outside, _SMOOTHING).max() for row in sinogram.swapaxes(0, 1))
    noise = noise_level(sinogram[:, sinogram.shape[1] // 2], everywhere=True)
    faint = peak <= _OUTSIDE_PEAK * sinogram.max() + 5 * noise / math.sqrt(_SMOOTHING)
    return bool(faint and (mean * outside).sum() <= _OUTSIDE_SUM * mean.sum())


def place_picture(
    sinogram: np.ndarray, angles: np.ndarray, center: float, source: float, size: int | None
) -> ScanGeometry:
    """The picture spans the detector, or if the object needs it, all that the detector sweeps.
    A smaller `size` crops it if the object then fits; any other changes the pixels."""
    bins = span = sinogram.shape[2]
    offset = center - (bins - 1) / 2
    if abs(offset) > 1 and not _holds_object(sinogram, angles, center, bins):
        span = bins + 2 * math.ceil(abs(offset))
    size = size or span
    cropped = size < span and _holds_object(sinogram, angles, center, size)
    pixel = 1.0 if cropped else span / size
    # scikit-image turns about index N//2, and ASTRA and TomoPy about (N - 1)/2. An axis near the
    # middle keeps its offset in the picture, which suits both.
    axis = (size - 1) / 2 + (offset / pixel if abs(offset) <= 1 else 0)
    if pixel == 1 and abs(center - bins // 2) < 0.25 and bins == math.ceil(math.sqrt(2) * size):
        axis = size // 2 + center - bins // 2  # `radon` with circle=False
    return ScanGeometry(angles, bins, center, size, axis, pixel, source)
