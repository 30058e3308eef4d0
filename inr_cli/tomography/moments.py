"""A first guess of a parallel scan's motion, from what every view of a whole object shares."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, shift

from inr_cli.fitting.regression import regress
from inr_cli.tomography.geometry import ScanGeometry
from inr_cli.tomography.guess import harmonics, shadow_of

_FULL = 0.2  # of the fullest row's mass; a row with less has no clear centre
_BLURS = (4, 4, 2, 2, 1, 1)  # rows


def _lifts(mass: np.ndarray) -> np.ndarray:
    """[views], from the mass of each row [views, rows]. That profile is the same in every view."""
    lifts = np.zeros(len(mass))
    for blur in _BLURS:
        smooth = gaussian_filter1d(mass, blur, mode="nearest")
        moved = np.stack([shift(m, -z, mode="nearest") for m, z in zip(smooth, lifts, strict=True)])
        rows = np.arange(mass.shape[1]) + lifts[:, None]
        seen = (rows >= blur) & (rows <= mass.shape[1] - 1 - blur)
        slope = np.gradient(moved.mean(0)) * seen
        # Where the profile is level, a view's own deviation from it says nothing.
        doubt = 10 * np.mean(np.square(np.diff(moved - moved.mean(0)))) + 1e-6 * mass.max() ** 2
        lifts -= ((moved - moved.mean(0)) * slope).sum(1) / (np.square(slope).sum(1) + doubt)
        lifts -= lifts.mean()
    return lifts


def guess_motion(
    sinogram: np.ndarray, geometry: ScanGeometry, used: np.ndarray, across: bool
) -> ScanGeometry:
    """A slice's centre of mass swings about the axis as a sinusoid. What is left of each view's is
    its shift, and what is left of each row's is the lean. `across`: also shifts across the rows."""
    (views, _, bins), shadows = sinogram.shape, map(shadow_of, sinogram.swapaxes(0, 1))
    moments = np.stack([shadow @ np.vander(np.arange(bins), 2) for shadow in shadows], 1)
    lifts = _lifts(sinogram.sum(2, dtype=float)) if across else np.zeros(views)
    # From here on, a row is the same slice in every view.
    moved = [shift(m, (-z, 0), order=1) for m, z in zip(moments, lifts, strict=True)]
    first, mass = np.stack(moved).transpose(2, 0, 1)
    rows = np.flatnonzero(mass.min(0) > max(_FULL, 0.8 * across) * mass.mean(0))
    rows = rows[mass.mean(0)[rows] > _FULL * mass.mean(0).max()]
    if not len(rows):
        return geometry
    centres, weights = first[:, rows] / mass[:, rows], mass.mean(0)[rows]
    basis = harmonics(geometry.angles, 1)
    swings = regress(basis[used], centres[used])
    shifts = np.average(centres - basis @ swings, 1, weights**2)
    line = np.vander(rows - geometry.pivot, min(2, len(rows)), increasing=True)
    center, lean, *_ = *regress(line * weights[:, None], swings[0] * weights), 0.0
    shifts += center - geometry.center - lean * lifts
    return replace(geometry, shifts=np.stack([shifts, lifts], 1), lean=float(lean))
