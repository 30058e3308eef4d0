"""A scan in the units of the fit, with its views split for validation."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from inr_cli.fitting import holdout
from inr_cli.kernels.compute import Compute
from inr_cli.operators.base import Operator
from inr_cli.operators.projection import Projector
from inr_cli.tasks.ct.measurements import CalibratedScan
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography import stripes
from inr_cli.tomography.cleaning import noise_level, noise_without_texture
from inr_cli.tomography.fbp import back_projection
from inr_cli.tomography.geometry import Band, ScanGeometry
from inr_cli.tomography.misfit import Misfit, projector
from inr_cli.tomography.photons import PhotonNoise

HALO = 3  # slices on each side of a slab that its prior looks at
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
    def _any_rows(self) -> Operator:
        return Projector(self.geometry, self.compute)

    def projector(self, band: Band) -> Operator:
        if self.geometry.coupled or self.geometry.lean:
            return projector(self.geometry, self.compute, band)
        return self._any_rows

    def back_project(self, sinogram: Tensor, band: Band | None = None) -> Tensor:
        return back_projection(sinogram, self.geometry, self.compute, band)


class ScaledScan:
    """In these units the object's values are about 0..1, and `unit` converts them to the user's.

    `used` are the views that --every leaves, and `unused` the others, which decide nothing.
    `used` is split again, into `training` and `held_out`.
    """

    def __init__(self, scan: CalibratedScan, settings: CtSettings, compute: Compute) -> None:
        self.scan, self.settings, self.compute = scan, settings, compute
        every = np.arange(len(scan.sinogram))
        used = every[:: settings.every]
        held_out = _held_out(used, scan.geometry.angles, settings.held_out(len(every)))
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
        self.photons = PhotonNoise.of(sample, self.prior_noise) if raw else None
        peak = float(np.abs(sample).max()) or 1.0  # first, so that float32 is never stretched
        self.scale = peak * _bright_value(self.used.back_project(self._upload(sample / peak)))
        self.unit = self.scale / scan.bin_length

    def _upload(self, array: np.ndarray) -> Tensor:
        return self.compute.upload(torch.from_numpy(array).float())

    @cached_property
    def support(self) -> Tensor:
        """[size, size]: 1 where the detector sweeps, and 0 elsewhere."""
        return self._upload(self.scan.geometry.support())

    @property
    def flat(self) -> bool:
        """Whether pictures and sinograms have no axis for their one slice or row."""
        return not self.settings.volume and self.scan.sinogram.shape[1] == 1

    def around(self, slices: range) -> Band:
        """All that bears on these slices: through the prior, or along the same rays."""
        geometry, height = self.scan.geometry, self.scan.sinogram.shape[1]
        wider = range(slices.start - HALO, slices.stop + HALO)
        return geometry.band(geometry.rows_through(wider, height))

    def _rows(self, array: np.ndarray, views: Views, rows: range) -> np.ndarray:
        part = array[views.index, rows.start : rows.stop]
        return part[:, 0] if self.flat else part

    def sinogram(self, views: Views, rows: range) -> Tensor:
        """[views, rows, bins]"""
        return self._upload(self._rows(self.scan.sinogram, views, rows) / self.scale)

    def measured(self, views: Views, rows: range) -> Tensor | float:
        """1, or 0 where a reading is missing."""
        missing = self.scan.missing
        return 1.0 if missing is None else self._upload(~self._rows(missing, views, rows))

    def trust(self, views: Views, rows: range) -> Tensor | None:
        """Each ray's inverse deviation, over the usual one in the shadow; None if all are 1."""
        trust = self.measured(views, rows)
        if self.photons:
            sinogram = self._rows(self.scan.sinogram, views, rows)
            trust = trust * self._upload(self.photons.trust(sinogram))
        return trust if isinstance(trust, Tensor) else None

    def misfit(self, views: Views, band: Band, use_ramp: bool = True) -> Misfit:
        sinogram, offsets = self._rows(self.scan.sinogram, views, band.rows) / self.scale, None
        if self.fits_offsets:
            rings = self.rings[band.rows].reshape(sinogram.shape[1:])
            center, deviation = self.scan.geometry.center, self.stripes / self.scale
            bounds = stripes.bounds(sinogram, center, deviation, rings)
            offsets = stripes.Offsets(self._upload(bounds))
        data, trust = self._upload(sinogram), self.trust(views, band.rows)
        return Misfit(views.geometry, views.projector(band), data, use_ramp, offsets, trust)

    @cached_property
    def pixel_noise(self) -> float:
        """The noise in the loss's gradient, which is about that of a back-projection."""
        gain = self.misfit(self.training, Band(range(1), range(1))).noise_gain
        return gain * self.prior_noise / self.scale

    def find_rings(self, misfit: Misfit, rows: range, image: Tensor) -> bool:
        """Whether the picture lacks real rings. Later misfits leave those to the picture."""
        if not self.stripes:
            return False
        residual = (misfit.data - misfit.projector.forward(image)).mean(0)
        center, deviation = self.scan.geometry.center, self.stripes / self.scale
        self.rings[rows] = stripes.real_rings(residual.cpu().numpy(), center, deviation)
        return bool(self.rings[rows].any())

    def residual(self, views: Views, band: Band, image: Tensor, offsets: Tensor) -> Tensor:
        projected = views.projector(band).forward(image) + offsets
        return (projected - self.sinogram(views, band.rows)) * self.measured(views, band.rows)


def _held_out(used: np.ndarray, angles: np.ndarray, count: int) -> np.ndarray:
    """Evenly spread over the arc, and never at its ends."""
    by_angle = used[np.argsort(angles[used], kind="stable")]
    return np.sort(by_angle[holdout.held_out(len(used), count, seed=None)])


def _bright_value(image: Tensor) -> float:
    """A value that only the brightest hundredth of the object exceeds."""
    values = image.abs().flatten().cpu().numpy()
    return float(np.quantile(values[values >= _OBJECT * values.max()], _BRIGHT)) or 1.0
