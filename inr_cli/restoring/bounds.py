"""How far a fill may go beyond the known values."""

from collections.abc import Iterable

import numpy as np


def bounds(known: Iterable[np.ndarray]) -> np.ndarray:
    """[2, channels]: twice each channel's range, about its middle. That leaves room for a peak
    that was clipped, and none for an extrapolation that runs away."""
    low, high = np.array([(values.min(), values.max()) for values in known], np.float64).T
    return np.stack([low - (high - low) / 2, high + (high - low) / 2])
