"""What the two ends of the detector see, and the offset that air reads in each view."""

import math
from typing import Literal

import numpy as np
from scipy.ndimage import uniform_filter1d

from inr_cli.fitting.regression import regress_each
from inr_cli.tomography.cleaning import edge_columns, noise_level

# "air": flat, at any height. "touched": near zero, but rising. "cut": the object goes on.
End = Literal["air", "touched", "cut"]

_VIEW_GROUPS = 8  # each is averaged, so that an object which leaves in only some views is seen
_STEEPEST_AIR = 0.15  # of the scan's range, over half the detector
_NEAR_ZERO = 0.05  # of the scan's range
_UNEQUAL_ENDS = 0.3  # of the higher end's reading: air does not differ more across a detector
_RIM_BINS = 3
_SMOOTHING = 5  # bins
_REFITS = 6
_NEGLIGIBLE = 1e-3  # of the scan's range


def _margin(bins: int) -> int:
    return max(4, bins // 16)


def _is_flat(profiles: np.ndarray, width: int, scale: float) -> bool:
    """Whether none of the profiles [groups, bins] rises over its first `width` bins."""
    along = np.arange(width) - (width - 1) / 2
    weights = along / (along @ along) * profiles.shape[1] / 2
    doubt = 3 * noise_level(profiles, everywhere=True) * math.sqrt(weights @ weights)
    return bool((profiles[:, :width] @ weights).max() <= _STEEPEST_AIR * scale + doubt)


def _is_rim(profiles: np.ndarray) -> np.ndarray:
    """Whether each profile's shadow ends just beyond its first bin. Near a rounded edge, the square
    of a line integral falls linearly."""
    first, third = profiles[:, 0] ** 2, profiles[:, 2] ** 2
    return first <= (third - first) / 2 * max(_RIM_BINS, profiles.shape[1] / 100)


def ends(sinogram: np.ndarray, scale: float, any_offset: bool) -> tuple[End, End]:
    """`scale` is the range of the whole scan. Without `any_offset`, air must read about zero."""
    bins, groups = sinogram.shape[1], np.array_split(sinogram, min(_VIEW_GROUPS, len(sinogram)))
    profiles = np.stack([group.mean(0) for group in groups])
    if bins < 4 * _margin(bins):
        return "touched", "touched"

    def first_end(profiles: np.ndarray) -> End:
        own, other = profiles[:, 0], profiles[:, -1]
        low = own < _NEAR_ZERO * scale + 3 * noise_level(profiles, everywhere=True)
        if (low | _is_rim(profiles)).all():
            mean = profiles.mean(0, keepdims=True)
            rising = mean[0, 2] - mean[0, 0] > 4 * noise_level(mean, everywhere=True)
            widths = (_margin(bins), max(3, edge_columns(bins)))
            flat = any(_is_flat(profiles, width, scale) for width in widths)
            return "air" if flat and not (rising and _is_rim(mean)[0]) else "touched"
        alike = (own - other).mean() < max(_NEAR_ZERO * scale, _UNEQUAL_ENDS * own.mean())
        return "air" if any_offset and alike and _is_flat(profiles, _margin(bins), scale) else "cut"

    return first_end(profiles), first_end(profiles[:, ::-1])


def air_offset(sinogram: np.ndarray, seen: tuple[End, End], scale: float) -> np.ndarray:
    """What air reads, to be subtracted from the sinogram; zero if that is within the noise."""
    bins, noise = sinogram.shape[1], noise_level(sinogram, everywhere=True)
    width = max(3, edge_columns(bins))
    if seen == ("air", "air"):
        air = _lower_parabolas(sinogram, width, noise)
    elif "air" in seen:
        end = sinogram[:, :width] if seen[0] == "air" else sinogram[:, -width:]
        air = np.median(end, axis=1, keepdims=True)
    else:
        return np.zeros((1, 1))
    size = math.sqrt(np.mean(np.square(air)))
    return air if size > max(_NEGLIGIBLE * scale, noise / math.sqrt(width)) else np.zeros((1, 1))


def _lower_parabolas(sinogram: np.ndarray, width: int, noise: float) -> np.ndarray:
    """For each view, a parabola through the bins that see air. An object only adds to a reading,
    so those are the ones that are not clearly above it. It may sag, as it does when the beam's
    profile has changed since the flat, but never bulge, which an object would explain."""
    u = np.linspace(-1, 1, sinogram.shape[1])
    basis = np.stack([np.ones_like(u), u, u * u - 1], 1)
    smooth, outermost = uniform_filter1d(sinogram, _SMOOTHING), np.zeros(sinogram.shape, bool)
    outermost[:, :width] = outermost[:, -width:] = True
    curves = regress_each(basis[:, :2], sinogram, outermost) @ basis[:, :2].T
    for _ in range(_REFITS):
        air = outermost | (smooth < curves + 2 * noise / math.sqrt(_SMOOTHING))
        parabolas, lines = (regress_each(basis[:, :k], sinogram, air) for k in (3, 2))
        # Air at the very ends alone cannot show a sag.
        sags = (parabolas[:, 2] > 0) & (air & (np.abs(u) < 0.8)).any(1)
        curves = np.where(sags[:, None], parabolas @ basis.T, lines @ basis[:, :2].T)
    return curves
