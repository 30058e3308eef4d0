"""Each view's shift, the axis's lean and a cone's middle row: found from coarse to fine, and kept
only where the picture then predicts held-out views better."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from inr_cli.fitting.regression import regress
from inr_cli.tomography.geometry import ScanGeometry
from inr_cli.tomography.guess import harmonics, steady_center
from inr_cli.tomography.matching import BinnedScan, Motion, moved

_COARSEST, _FINEST = 24, 256  # bins of a level, at least; and those that are enough,
_FINE = 4  # if at most so many are in one
_VOXELS = 1 << 19  # beyond so many, rows are binned more than bins
_MOST_VOXELS = 1 << 23  # a finer level is left out
_NEGLIGIBLE = 0.04  # of a level's bin: the RMS by which a kind moves the rays
_MOST_NOISE = 0.1  # in a finer level's picture; with more, views would be matched to their noise
_JUDGING_STEPS = 40
_LEAST_GAIN, _DEVIATIONS = 0.02, 1.5  # of the held-out error, and in the gain's standard errors


def binnings(shape: tuple[int, ...], width: float) -> list[tuple[int, int]]:
    """Bins and rows in one, from coarse to fine, for a picture that is so many bins wide."""
    _, rows, bins = shape
    levels: list[tuple[int, int]] = []
    for wide in (2**k for k in range(int(math.log2(max(1, bins / _COARSEST))), -1, -1)):
        pixels = (width / wide) ** 2
        high = max(1, min(max(wide, math.ceil(rows * pixels / _VOXELS)), rows // 8))
        needed = wide >= min(_FINE, bins // _FINEST)
        if not levels or (needed and pixels * (rows // high) <= _MOST_VOXELS):
            levels.append((wide, high))
    return levels


def motion_of(geometry: ScanGeometry, still: ScanGeometry) -> Motion:
    shifts, lifts = geometry.view_shifts.T
    others = {k: np.array(getattr(geometry, k) - getattr(still, k)) for k in ("lean", "slant")}
    middle = {"middle": np.array(geometry.middle - still.middle)} if still.cone else {}
    return {"shifts": shifts, "lifts": lifts} | others | middle


def _least_motion(geometry: ScanGeometry, used: np.ndarray, free_center: bool) -> ScanGeometry:
    """Without the part that only moves the object: a common shift across the rows, and for parallel
    rays one along them that is a sinusoid of the angle."""
    shifts, lifts = geometry.view_shifts.T
    lift = float(lifts[used].mean())
    if geometry.parallel:
        center = steady_center(shifts[used], geometry.angles[used], 0) if free_center else 0
        waves = harmonics(geometry.angles, 1)[:, 1:]
        shifts = shifts - waves @ regress(waves[used], shifts[used] - center)
    shifts = np.stack([shifts, lifts - lift], 1)
    return replace(geometry, shifts=shifts, middle=geometry.middle + lift * geometry.cone)


def _noticeable(level: BinnedScan, motion: Motion, still: ScanGeometry) -> list[str]:
    sizes = {kind: math.sqrt(np.mean(np.square(amount))) for kind, amount in motion.items()}
    return [kind for kind, unit in level.units(still).items() if sizes[kind] > _NEGLIGIBLE * unit]


def _validated(
    level: BinnedScan, found: ScanGeometry, still: ScanGeometry, split: tuple[np.ndarray, ...]
) -> Motion:
    """Drops each kind in turn, unless that clearly raises the held-out error. The held-out views
    are free to move in every trial, so only a better picture counts."""
    motion, band, (training, held_out) = motion_of(found, still), level.band(found), split
    kinds = _noticeable(level, motion, still)

    def errors(trial: Motion) -> np.ndarray:
        geometry = moved(still, trial)
        image, _ = level.picture(geometry, training, band, _JUDGING_STEPS)
        return level.matched(geometry, held_out, band, image, ["shifts", *kinds])[1]

    kept = {kind: motion[kind] for kind in kinds}
    best = errors(kept) if kept else np.zeros(0)
    for kind in reversed(kinds):
        fewer = {other: amount for other, amount in kept.items() if other != kind}
        without = errors(fewer)
        gains = np.log((without + 1e-30) / (best + 1e-30))
        if gains.mean() < max(_LEAST_GAIN, _DEVIATIONS * gains.std() / math.sqrt(len(gains))):
            kept, best = fewer, without
    return kept


def aligned(
    levels: Iterable[BinnedScan],
    still: ScanGeometry,
    guess: ScanGeometry,
    split: tuple[np.ndarray, np.ndarray],
    free_center: bool,
    kinds: list[str],
) -> Motion:
    """`split` has the views to train on, and those to hold out. Of the `kinds`, the result holds
    those that help."""
    used = np.union1d(*split)
    found = _least_motion(guess, used, free_center)
    for k, finer in enumerate(levels):
        if k and finer.pixel_noise(finer.misfit(still, used, finer.band(still))) > _MOST_NOISE:
            break
        level = finer
        found = _least_motion(level.refined(found, used, kinds), used, free_center)
        # Once a level is nearly the finest, it can tell that nothing moves.
        telling = level.factors[0] <= min(_FINE, max(2, 2 * still.bins // _FINEST))
        if telling and not _noticeable(level, motion_of(found, still), still):
            return {}
    return _validated(level, found, still, split)
