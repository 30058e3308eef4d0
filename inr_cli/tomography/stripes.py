"""A bin whose gain is off adds the same amount to every view, and that would become a ring.

Such offsets are fitted with the picture. A real ring about the axis looks the same, so each offset
is bounded by what the detector's own scatter makes plausible, and has no smooth part.
"""

import math

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, median_filter
from torch import Tensor

from inr_cli.tomography.cleaning import noise_level
from inr_cli.tomography.fbp import filtered, ramp

_SIGNIFICANT = 1.5  # the scatter of the views' mean, over what noise alone would leave in it
# In standard deviations of the offsets: the bound; and what both sides of the axis must exceed to
# count as a ring, which chance does in 1 of 10,000 bins.
_DEVIATIONS, _PAIRED = 3.0, 2.4
_FEWEST_BINS = 64  # on a narrower detector, the edges of an object are too many to ignore
_NEIGHBOURHOOD = 9  # bins, among which a lone stripe stands out
_SMOOTH = 6.0  # bins; the width of the Gaussian that offsets average to zero under


def scatter(sinogram: np.ndarray) -> float:
    """The standard deviation of the bins' offsets; 0 if noise explains it."""
    mean = sinogram.mean(0)
    if mean.shape[-1] < _FEWEST_BINS:
        return 0.0
    total = noise_level(mean, everywhere=True)
    by_chance = noise_level(sinogram - mean, everywhere=True) / math.sqrt(len(sinogram) - 1 or 1)
    return math.sqrt(total**2 - by_chance**2) if total > _SIGNIFICANT * by_chance else 0.0


def _mirrored(profile: np.ndarray, center: float) -> np.ndarray:
    """About the axis; 0 where that falls off the detector."""
    bins = profile.shape[-1]
    position = 2 * center - np.arange(bins)
    left = np.floor(position).astype(int).clip(0, bins - 2)
    share, seen = position - left, (position >= 0) & (position <= bins - 1)
    return seen * ((1 - share) * profile[..., left] + share * profile[..., left + 1])


def bounds(sinogram: np.ndarray, center: float, deviation: float, rings: np.ndarray) -> np.ndarray:
    """The largest offset of each bin, [..., bins]. A ring shows on both sides of the axis, so a
    stripe with no mirror image may be of any size. Near a real ring, only such stripes count."""
    mean = sinogram.mean(0)
    window = (1, _NEIGHBOURHOOD)[-mean.ndim :]
    size = np.abs(mean - median_filter(mean, window, mode="nearest"))
    one_sided = (size - _mirrored(maximum_filter1d(size, 3), center)).clip(0)
    return one_sided + deviation * np.where(rings, 0, _DEVIATIONS)


def real_rings(residual: np.ndarray, center: float, deviation: float) -> np.ndarray:
    """The bins [..., bins] near a peak of a picture's mean residual that is clear on both sides of
    the axis. There the offsets have taken a ring out of the picture."""
    detail = residual - gaussian_filter1d(residual, _SMOOTH, mode="nearest")
    weaker = np.minimum(np.abs(detail), _mirrored(detail, center) * np.sign(detail))
    return maximum_filter1d(weaker > _PAIRED * deviation, _NEIGHBOURHOOD)


class Offsets:
    """The part of a residual [views, ..., bins] that offsets explain."""

    def __init__(self, bound: Tensor) -> None:
        frequency = torch.linspace(0, math.pi, len(ramp(bound.shape[-1])))
        self.high_pass = (1 - (-((frequency * _SMOOTH) ** 2) / 2).exp()).to(bound.device)
        self.bound = bound

    def __call__(self, residual: Tensor) -> Tensor:
        return filtered(residual.mean(0), self.high_pass).clamp(-self.bound, self.bound)
