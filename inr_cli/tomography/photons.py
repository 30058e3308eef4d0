"""The noise of counts. Behind a line integral p there are e⁻ᵖ as many photons, so its logarithm
has eᵖ times the variance."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

_SHADOW = 0.05  # of the largest line integral
_BLUR = (
    2.0  # bins. A weight from the ray's own noise would favour the readings that are too bright.
)
_MODEL_ERROR = 0.02  # of the largest line integral: about how well real rays are explained
_MOST_TRUST = 1.2  # more on rays through air would only shorten the solvers' steps


@dataclass(frozen=True)
class PhotonNoise:
    usual: float  # line integral within the shadow
    share: float  # of the variance there, which the photons cause

    @classmethod
    def of(cls, sinogram: np.ndarray, noise: float) -> "PhotonNoise":
        """`noise` is the usual deviation within the shadow."""
        smooth = gaussian_filter1d(sinogram, _BLUR)
        peak = smooth.max()
        usual = np.median(smooth[smooth >= min(peak, _SHADOW * peak)])
        return cls(float(usual), noise**2 / (noise**2 + (_MODEL_ERROR * peak) ** 2 + 1e-30))

    def trust(self, sinogram: np.ndarray) -> np.ndarray:
        """Each ray's inverse deviation, over the usual one."""
        ratio = np.exp(gaussian_filter1d(sinogram, _BLUR) - self.usual)
        return np.minimum((1 + self.share * (ratio - 1)) ** -0.5, _MOST_TRUST)
