"""A scan in the units of the fit, with its views split for validation."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from inr_cli.fitting import holdout
from inr_cli.kernels.compute import Compute
from inr_cli.operators.projection import Projector
from inr_cli.tasks.ct.measurements import CalibratedScan
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography import stripes
from inr_cli.tomography.cleaning import noise_level, noise_without_texture
from inr_cli.tomography.fbp import back_projection
from inr_cli.tomography.geometry import ScanGeometry
from inr_cli.tomography.misfit import Misfit

_FEWEST_TO_SPLIT = 12  # views
_SAMPLED_SLICES = 8  # of a volume, for its noise and its brightness
_OBJECT, _BRIGHT = 0.05, 0.99  # a share of the largest value, and a quantile of what exceeds it


@dataclass
class Views:
    index: np.ndarray
    scan: CalibratedScan
    compute: Compute

    @cached_property
    def geometry(self) -> ScanGeometry:
        return self.scan.geometry.views(self.index)

    @cached_property
    def projector(self) -> Projector:
        return Projector(self.geometry, self.compute)

    def back_project(self, sinogram: Tensor) -> Tensor:
        return back_projection(sinogram, self.geometry, self.compute)


class ScaledScan:
    """In these units the object's values are about 0..1, and `unit` converts them to the user's.

    `used` are the views that --every leaves, and `unused` the others, which decide nothing.
    `used` is split again, into `training` and `held_out`.
    """

    def __init__(self, scan: CalibratedScan, settings: CtSettings, compute: Compute) -> None:
        self.scan, self.settings, self.compute = scan, settings, compute
        every = np.arange(len(scan.sinogram))
        used = every[:: settings.every]
        held_out = _held_out(used, scan.geometry.angles, settings.validation)
        self.used, self.unused, self.training, self.held_out = (
            Views(index, scan, compute)
            for index in (used, np.setdiff1d(every, used), np.setdiff1d(used, held_out), held_out)
        )
        rows = scan.sinogram.shape[1]
        sample = scan.sinogram[:, :: math.ceil(rows / _SAMPLED_SLICES)][used].astype(float)
        self.stripes = 0.0 if settings.stripes is False else stripes.scatter(sample)
        raw = scan.findings.values.get("values") == "counts"  # these can have a few lone stripes
        likely = raw or self.stripes > 0
        self.fits_offsets = likely if settings.stripes is None else settings.stripes
        self.rings = np.zeros(scan.sinogram.shape[1:], bool)
        self.noise = math.sqrt(max(0, noise_level(sample) ** 2 - self.stripes**2))
        self.prior_noise = min(self.noise, noise_without_texture(sample))
        peak = float(np.abs(sample).max()) or 1.0  # first, so that float32 is never stretched
        self.scale = peak * _bright_value(self.used.back_project(self._upload(sample / peak)))
        self.unit = self.scale / scan.bin_length

    def _upload(self, array: np.ndarray) -> Tensor:
        return self.compute.upload(torch.from_numpy(array).float())

    @cached_property
    def support(self) -> Tensor:
        """[size, size]: 1 where the detector sweeps, and 0 elsewhere."""
        return self._upload(self.scan.geometry.support())

    def _rows(self, views: Views, rows: slice) -> np.ndarray:
        part = self.scan.sinogram[views.index, rows] / self.scale
        return part if self.settings.volume else part[:, 0]

    def sinogram(self, views: Views, rows: slice) -> Tensor:
        """[views, slices, bins], or [views, bins] if no volume is wanted."""
        return self._upload(self._rows(views, rows))

    def misfit(self, views: Views, rows: slice, use_ramp: bool = True) -> Misfit:
        sinogram, offsets = self._rows(views, rows), None
        if self.fits_offsets:
            rings = self.rings[rows].reshape(sinogram.shape[1:])
            center, deviation = self.scan.geometry.center, self.stripes / self.scale
            bounds = stripes.bounds(sinogram, center, deviation, rings)
            offsets = stripes.Offsets(self._upload(bounds))
        return Misfit(views.geometry, views.projector, self._upload(sinogram), use_ramp, offsets)

    @cached_property
    def pixel_noise(self) -> float:
        """The noise in the loss's gradient, which is about that of a back-projection."""
        return self.misfit(self.training, slice(0, 1)).noise_gain * self.prior_noise / self.scale

    def find_rings(self, views: Views, rows: slice, image: Tensor) -> bool:
        """Whether the picture lacks real rings. Later misfits leave those to the picture."""
        if not self.stripes:
            return False
        residual = (self.sinogram(views, rows) - views.projector.forward(image)).mean(0)
        center, deviation = self.scan.geometry.center, self.stripes / self.scale
        self.rings[rows] = stripes.real_rings(residual.cpu().numpy(), center, deviation)
        return bool(self.rings[rows].any())

    def residual(self, views: Views, rows: slice, image: Tensor, offsets: Tensor) -> Tensor:
        return views.projector.forward(image) + offsets - self.sinogram(views, rows)


def _held_out(used: np.ndarray, angles: np.ndarray, share: float) -> np.ndarray:
    """Evenly spread over the arc, and never at its ends."""
    count = math.ceil(share * len(used)) if len(used) >= _FEWEST_TO_SPLIT else 0
    by_angle = used[np.argsort(angles[used], kind="stable")]
    return np.sort(by_angle[holdout.held_out(len(used), count, seed=None)])


def _bright_value(image: Tensor) -> float:
    """A value that only the brightest hundredth of the object exceeds."""
    values = image.abs().flatten().cpu().numpy()
    return float(np.quantile(values[values >= _OBJECT * values.max()], _BRIGHT)) or 1.0
