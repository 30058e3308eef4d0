"""A line that is measured twice, from opposite sides, reads the same. That settles the centre, the
direction of turn and the span of the angles, even where the object is cut off."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates
from scipy.optimize import minimize_scalar

from inr_cli.tomography.geometry import is_whole_turn, widest_step

_VIEWS, _BINS = 24, 48  # of the rays that are compared
_LONGEST_STEP = math.radians(6.5)  # from which a view is extrapolated
_BEYOND = math.radians(0.5)  # a view stands for angles this far past the end of the scan
_LEAST_OVERLAP = 3  # bins on the axis's shorter side
_SEARCHED = 400  # centres, before the best is refined
_AGREE = 0.3  # a mismatch below this shows opposite rays; unrelated ones give about 1
_CLEARLY_LESS, _FAR_LESS, _ROUND_OFF = 0.7, 0.4, 2e-3
_SOURCES = 0.75 * 2 ** np.arange(0, 6, 0.5)  # in widths of the detector
_FAR = 4  # times the given distance, or a part of it


def _with_end_views(sinogram: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Half a step beyond each end, by extrapolation. On half a turn these two are opposite."""
    order = np.argsort(angles)
    ends, inner = order[[0, -1]], order[[1, -2]]
    if np.abs(angles[ends] - angles[inner]).max() > _LONGEST_STEP:
        return sinogram, angles
    views, turns = (1.5 * x[ends] - 0.5 * x[inner] for x in (sinogram, angles))
    return np.concatenate([sinogram, views]), np.concatenate([angles, turns])


class Opposites:
    def __init__(self, sinogram: np.ndarray, angles: np.ndarray, source: float) -> None:
        self.source, self.whole_turn = source, is_whole_turn(angles)
        self.widest = widest_step(angles)
        if not self.whole_turn:
            sinogram, angles = _with_end_views(sinogram, angles)
        order = np.argsort(angles % (2 * math.pi))
        # The first view again, a turn later. Smoothing makes interpolated noise the same anywhere.
        self.angles = angles[order] % (2 * math.pi)
        self.angles = np.append(self.angles, self.angles[0] + 2 * math.pi)
        self.sinogram = gaussian_filter1d(sinogram[np.append(order, order[0])], 1.0)
        half = math.atan(sinogram.shape[1] / 4 / source)  # of the fan's middle half
        turns = math.pi + 2 * np.array([-half, 0, half])
        paired = np.flatnonzero(self._locate(self.angles[:-1, None] + turns)[1].any(1))
        self.views = paired[:: math.ceil(len(paired) / _VIEWS) or 1]

    def _locate(self, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fractional index of the view at each angle, and whether there is one."""
        angle = (angle - self.angles[0]) % (2 * math.pi) + self.angles[0]
        before = (np.searchsorted(self.angles, angle, "right") - 1).clip(0, len(self.angles) - 2)
        gap = np.diff(self.angles)[before]
        share = (angle - self.angles[before]) / gap.clip(1e-12)
        covered = gap <= self.widest
        near = np.minimum(share, 1 - share) * gap <= _BEYOND
        return before + np.where(covered, share, share.round()), covered | near

    def mismatch(self, center: float, turning: bool = False) -> float:
        """The squared difference of opposite rays over their variance; infinite if there are none.
        `turning` leaves out what is the same in every view."""
        reach = min(center, self.sinogram.shape[1] - 1 - center)
        s = np.linspace(-reach, reach, _BINS)
        views, bins = np.broadcast_arrays(self.views[:, None], s)
        others, found = self._locate(self.angles[views] + math.pi - 2 * np.arctan(s / self.source))
        if not found.any():
            return math.inf
        data = self.sinogram - self.sinogram[:-1].mean(0) if turning else self.sinogram
        a = map_coordinates(data, [views[found], center + bins[found]], order=1, mode="nearest")
        b = map_coordinates(data, [others[found], center - bins[found]], order=1, mode="nearest")
        floor = 1e-9 * np.square(self.sinogram[0]).max() + 1e-300  # blank air agrees with nothing
        return float((np.square(a - b).mean() + floor) / (a.var() + b.var() + floor))

    def center(self) -> float | None:
        """Less than a whole turn pairs few rays, so only the detector's middle half is searched."""
        last = self.sinogram.shape[1] - 1
        first = min(_LEAST_OVERLAP, last / 4) if self.whole_turn else last / 4
        trials = np.linspace(first, last - first, min(2 * last, _SEARCHED))
        scores = [self.mismatch(trial) for trial in trials]
        best, step = trials[np.argmin(scores)], trials[1] - trials[0]
        if not math.isfinite(min(scores)):
            return None
        refined = minimize_scalar(self.mismatch, bounds=(best - step, best + step))
        return float(refined.x) if refined.fun < _AGREE else None


def _turning_mismatch(
    sinogram: np.ndarray, angles: np.ndarray, source: float, center: float | None
) -> float:
    opposites = Opposites(sinogram, angles, source)
    center = opposites.center() if center is None else center
    return math.inf if center is None else opposites.mismatch(center, opposites.whole_turn)


def whole_turn(sinogram: np.ndarray, source: float) -> np.ndarray | None:
    """Even steps over 360°, with or without the end point, if opposite rays then agree."""
    trials = [np.linspace(0, 2 * math.pi, len(sinogram), endpoint=end) for end in (False, True)]
    signs = (1,) if math.isinf(source) else (1, -1)
    plain, closed = (
        min(_turning_mismatch(sinogram, sign * trial, source, None) for sign in signs)
        for trial in trials
    )
    return trials[closed < plain] if min(plain, closed) < _AGREE else None


def turns_backwards(
    sinogram: np.ndarray, angles: np.ndarray, source: float, center: float | None
) -> bool | None:
    """Whether a fan's angles need the other sign. None if no line is measured twice."""
    if not len(Opposites(sinogram, angles, source).views):
        return None
    ahead, back = (_turning_mismatch(sinogram, sign * angles, source, center) for sign in (1, -1))
    return back < min(_CLEARLY_LESS * ahead, _AGREE)


def other_source(
    sinogram: np.ndarray, angles: np.ndarray, source: float, center: float
) -> float | None:
    """A far different distance of the source, if opposite rays agree only with that."""
    given = _turning_mismatch(sinogram, angles, source, center)
    trials = [x for x in sinogram.shape[1] * _SOURCES if not 1 / _FAR < x / source < _FAR]
    score, best = min(
        (_turning_mismatch(sinogram, sign * angles, trial, center), trial)
        for trial in trials
        for sign in (1, -1)
    )
    return (
        best if _ROUND_OFF < given < math.inf and score < _FAR_LESS * min(given, _AGREE) else None
    )
