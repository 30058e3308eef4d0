"""Projection matching: the picture and the geometry that explain a scan together.

The scan is binned, and the picture is pixels under total variation. Its projections are linearised
in the geometry, whose change is then solved for at every step (variable projection). Solving for
the two in turns would crawl, since a picture absorbs most of a slow drift.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from inr_cli.fitting.pixels import Pixels, fit_pixels
from inr_cli.fitting.regression import regress
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.operators.projection import upload
from inr_cli.terms.isotropic import IsotropicVariation
from inr_cli.tomography import exterior
from inr_cli.tomography.fbp import back_projection
from inr_cli.tomography.geometry import Band, ScanGeometry
from inr_cli.tomography.misfit import Misfit, projector, weight_for

PER_VIEW = ("shifts", "lifts")  # along the rows, and across them. The others are one number each.
FEWEST_ROWS = {"shifts": 1, "lean": 2, "lifts": 8, "slant": 8, "middle": 8}  # to show each

_STEPS, _FIRST_STEPS = 25, 15  # with the geometry free, and before that
_MOST_ROUNDS, _SETTLED = 6, 0.02  # a round that moves the rays by less, in bins, is the last
# Total variation's least weight, and its factor: under a weak one, the picture absorbs the shifts.
_LEAST_WEIGHT, _STRONGER = 1e-2, 4.0
_DAMPING = 1e-3  # of a shift's curvature
_NUDGE = 0.25  # bins, for a derivative
_MATCHES = 3

Motion = dict[str, np.ndarray]  # by kind: [views] or one number


def moved(geometry: ScanGeometry, motion: Motion) -> ScanGeometry:
    each = [motion.get(kind, 0) + np.zeros(len(geometry.angles)) for kind in PER_VIEW]
    others = {k: getattr(geometry, k) + float(x) for k, x in motion.items() if k not in PER_VIEW}
    return replace(geometry, shifts=geometry.shifts + np.stack(each, 1), **others)


class Linearised:
    """The change of geometry that best explains a residual [views, rows, bins]."""

    def __init__(self, slopes: dict[str, Tensor], misfit: Misfit) -> None:
        """The slopes of the projections by each kind, those of `PER_VIEW` first."""
        self.kinds, self.own = list(slopes), sum(kind in PER_VIEW for kind in slopes)
        self.slopes = torch.stack(list(slopes.values()), 1).flatten(2)  # [views, kinds, rays]
        self.weighed = torch.stack([misfit.weigh(x) for x in slopes.values()], 1).flatten(2)
        gram = (self.weighed @ self.slopes.mT).cpu().double().numpy()
        gram += (_DAMPING * gram.mean(0).diagonal().max() + 1e-30) * np.eye(len(slopes))
        # Each view's own unknowns are eliminated, which leaves a small system for the shared ones.
        k = self.own
        self.inverse = np.linalg.inv(gram[:, :k, :k])
        self.coupling = self.inverse @ gram[:, :k, k:]
        self.shared = (gram[:, k:, k:] - gram[:, k:, :k] @ self.coupling).sum(0)

    def _solve(self, residual: Tensor) -> np.ndarray:
        """[views, kinds, 1]"""
        right = (self.weighed @ residual.flatten(1)[..., None]).cpu().double().numpy()
        own, rest = np.split(right, [self.own], 1)
        shared = regress(self.shared, (rest - self.coupling.mT @ own).sum(0))
        return np.hstack([self.inverse @ own - self.coupling @ shared, shared + 0 * rest])

    def __call__(self, residual: Tensor) -> Tensor:
        amounts = torch.from_numpy(self._solve(residual)).float().to(residual.device)
        return (amounts.mT @ self.slopes).view(residual.shape)

    def change(self, residual: Tensor) -> Motion:
        """For the data less the projections. Each kind is held to about one binned bin."""
        amounts = self._solve(residual)[..., 0].T.clip(-1.5, 1.5)
        return {k: x if k in PER_VIEW else x[0] for k, x in zip(self.kinds, amounts, strict=True)}


@dataclass
class BinnedScan:
    """Every geometry that goes in or out is that of the whole scan."""

    whole: np.ndarray  # (views, rows, bins)
    missing: np.ndarray | None
    factors: tuple[int, int]  # bins, and rows, in one
    scale: float  # the object's values are about 0..1 in this unit
    noise: float
    floor: float  # of the picture
    reach: float  # the radius of an object that is wider than the detector; otherwise 0
    trainer: Trainer
    compute: Compute

    def _binned(self, array: np.ndarray) -> np.ndarray:
        (views, rows, bins), (wide, high) = array.shape, self.factors
        array = array[:, : rows - rows % high, : bins - bins % wide]
        return array.reshape(views, rows // high, high, -1, wide).mean((2, 4), dtype=float)

    @cached_property
    def sinogram(self) -> np.ndarray:
        return self._binned(self.whole) / (self.scale * self.factors[0])

    @cached_property
    def _trust(self) -> np.ndarray | None:
        return None if self.missing is None else self._binned(self.missing) <= 0.5

    def _geometry(self, whole: ScanGeometry) -> ScanGeometry:
        whole = exterior.widened(whole, self.reach)
        (wide, high), side = self.factors, max(self.factors[0], whole.pixel)
        size = math.ceil(whole.size * whole.pixel / side - 1e-6)
        return replace(
            whole,
            bins=self.sinogram.shape[2],
            center=(whole.center + 0.5) / wide - 0.5,
            size=size,
            axis=(whole.axis - (whole.size - 1) / 2) * whole.pixel / side + (size - 1) / 2,
            pixel=side / wide,
            source=whole.source / wide,
            middle=(whole.middle + 0.5) / high - 0.5,
            row_height=high / wide,
            shifts=whole.shifts / self.factors,
            pivot=(whole.pivot + 0.5) / high - 0.5,
            lean=whole.lean * high / wide,
            slant=whole.slant * wide / high,
        )

    def units(self, geometry: ScanGeometry) -> dict[str, float]:
        """The amount of each kind that moves a typical ray by one binned bin or row."""
        (wide, high), (_, rows, bins) = self.factors, self.whole.shape
        units = {"shifts": wide, "lifts": high, "lean": 4 * wide / rows, "slant": 4 * high / bins}
        units |= {"middle": 4 * high * geometry.source / bins} if geometry.cone else {}
        return {k: x for k, x in units.items() if self.sinogram.shape[1] >= FEWEST_ROWS[k]}

    def band(self, whole: ScanGeometry) -> Band:
        geometry, rows = self._geometry(whole), range(self.sinogram.shape[1])
        if len(rows) < FEWEST_ROWS["lifts"]:
            return geometry.band(rows)
        slices = geometry.band(rows).slices  # and room for the rays to move in
        return Band(range(slices.start - 2, slices.stop + 2), rows)

    def misfit(self, whole: ScanGeometry, views: np.ndarray, band: Band) -> Misfit:
        geometry = self._geometry(whole).views(views)
        data = upload(self.sinogram[views], self.compute)
        trust = None if self._trust is None else upload(self._trust[views], self.compute)
        return Misfit(geometry, projector(geometry, self.compute, band), data, trust=trust)

    def pixel_noise(self, misfit: Misfit) -> float:
        wide, high = self.factors
        return misfit.noise_gain * self.noise / (self.scale * wide * math.sqrt(wide * high))

    def _descend(
        self, misfit: Misfit, whole: ScanGeometry, start: Tensor, steps: int, bound: float = 0.0
    ) -> Tensor:
        """`bound` is that of a like misfit, if known."""
        geometry = self._geometry(whole)
        support = upload(
            np.hypot(*geometry.coordinates()) <= max(geometry.radius, self.reach / self.factors[0]),
            self.compute,
        )
        weight = max(_LEAST_WEIGHT, _STRONGER * weight_for(self.pixel_noise(misfit)))
        terms = [misfit, IsotropicVariation(weight, support, self.floor, self.compute.kernels)]
        misfit.bound = bound
        return fit_pixels(Pixels(start[None]), terms, steps, self.trainer, "alignment")[0]

    def picture(
        self, whole: ScanGeometry, views: np.ndarray, band: Band, steps: int
    ) -> tuple[Tensor, float]:
        """From these views as the geometry has them; and the misfit's Lipschitz bound."""
        misfit, geometry = self.misfit(whole, views, band), self._geometry(whole).views(views)
        data, geometry = exterior.extended(misfit.data, geometry, self.reach / self.factors[0])
        start = back_projection(data, geometry, self.compute, band).clamp(min=self.floor)
        return self._descend(misfit, whole, start, steps), misfit.bound

    def _linearised(
        self, whole: ScanGeometry, views: np.ndarray, band: Band, image: Tensor, kinds: list[str]
    ) -> tuple[Misfit, Linearised, Tensor]:
        """Also the data less the picture's projections."""
        units, misfit = self.units(whole), self.misfit(whole, views, band)
        projected = misfit.projector.forward(image)

        def slope(kind: str) -> Tensor:
            ends = (moved(whole, {kind: np.array(k * units[kind])}) for k in (_NUDGE, -_NUDGE))
            near = (projector(self._geometry(x).views(views), self.compute, band) for x in ends)
            return torch.sub(*(each.forward(image) for each in near)) / (2 * _NUDGE)

        slopes, geometry = {"shifts": slope("shifts")}, self._geometry(whole)
        _, rows, bins = projected.shape
        if "lifts" in kinds:
            slopes["lifts"] = -torch.gradient(projected, dim=1)[0]
        if "lean" in kinds:
            lever = (np.arange(rows)[:, None] - geometry.pivot) * units["lean"]
            slopes["lean"] = slopes["shifts"] * upload(
                lever / np.divide(*self.factors), self.compute
            )
        if "slant" in kinds:
            lever = (np.arange(bins) - geometry.center) * units["slant"] * np.divide(*self.factors)
            slopes["slant"] = -torch.gradient(projected, dim=1)[0] * upload(lever, self.compute)
        if "middle" in kinds:
            slopes["middle"] = slope("middle")
        return misfit, Linearised(slopes, misfit), misfit.data - projected

    def _applied(self, whole: ScanGeometry, views: np.ndarray, change: Motion) -> ScanGeometry:
        motion = {kind: amount * self.units(whole)[kind] for kind, amount in change.items()}
        for kind in motion.keys() & PER_VIEW:
            motion[kind] = np.bincount(views, motion[kind], len(whole.angles)).astype(float)
        return moved(whole, motion)

    def refined(self, whole: ScanGeometry, used: np.ndarray, kinds: list[str]) -> ScanGeometry:
        """The views that are not used only follow the picture."""
        band, kinds = self.band(whole), [kind for kind in self.units(whole) if kind in kinds]
        image, bound = self.picture(whole, used, band, _FIRST_STEPS)
        for _ in range(_MOST_ROUNDS):
            misfit, linearised, _ = self._linearised(whole, used, band, image, kinds)
            misfit.nuisance = linearised
            image = self._descend(misfit, whole, image, _STEPS, bound)
            change = linearised.change(misfit.data - misfit.projector.forward(image))
            whole = self._applied(whole, used, change)
            if max(np.sqrt(np.mean(np.square(x))) for x in change.values()) < _SETTLED:
                break
        others = np.setdiff1d(np.arange(len(whole.angles)), used)
        return self.matched(whole, others, band, image, kinds)[0] if len(others) else whole

    def matched(
        self, whole: ScanGeometry, views: np.ndarray, band: Band, image: Tensor, kinds: list[str]
    ) -> tuple[ScanGeometry, np.ndarray]:
        """With these views moved onto the picture's projections; and the loss that each keeps."""
        kinds = [kind for kind in kinds if kind in PER_VIEW and kind in self.units(whole)]
        for _ in range(_MATCHES):
            misfit, linearised, residual = self._linearised(whole, views, band, image, kinds)
            whole = self._applied(whole, views, linearised.change(residual))
        residual -= linearised(residual)
        return whole, (residual * misfit.weigh(residual)).sum((1, 2)).cpu().numpy()
