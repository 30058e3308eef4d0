"""Work out from a sinogram what the user did not say. None means that the data cannot decide."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from inr_cli.errors import InputError
from inr_cli.fitting.regression import regress
from inr_cli.formats import radiographs
from inr_cli.tomography.cleaning import edge_columns, fill_missing, noise_level

_CLEARLY_LESS = 0.6  # the ratio of two spreads that decides a layout
_FAR_LESS = 0.3  # the same for a stack, where the usual order is assumed in case of doubt
_LEAST_CONTRAST = 0.02  # of the signal; less is rounding, noise or drift
_FEWEST_RADIOGRAPHS, _SAMPLED_RADIOGRAPHS, _SAMPLED_ROWS = 4, 12, 64
_SMOOTHING = 1.5  # bins
_OTHER_SPANS = (30, 45, 60, 90, 120, 150, 210, 240, 270, 300)  # degrees; these need --angles
# Ratios of inconsistencies: with the right angles over none, another span's over the best one's,
# and with the end point over without it.
_EXPLAINED, _BETTER_SPAN, _BETTER_END = 0.5, 0.4, 0.7
_ROUND = 1e-3  # an inconsistency with no angles at all that is only rounding
_PARALLEL_ARC, _FAN_ARC = 0.6 * math.pi, 1.9 * math.pi  # the least for a centre by mass
_LEAST_DRIFT = 0.2  # bins
_HIDDEN_DRIFT = 5  # times the part of a drift that shows


def views_come_first(data: np.ndarray) -> bool | None:
    """Every view sees the whole object, so views have nearly equal means, and bins do not."""
    rows, columns = data.mean(1).std(), data.mean(0).std()
    if rows < _CLEARLY_LESS * columns:
        return True
    return False if columns < _CLEARLY_LESS * rows else None


def rows_come_first(stack: np.ndarray) -> bool | None:
    """Whether a stack is (rows, views, bins). A row's mass is the same in every view. Where it is
    also the same in every row, the views are the axis along which the shadow changes."""
    if not np.isfinite(stack).any():
        return None
    stack = fill_missing(stack)
    if are_counts(stack.reshape(-1, stack.shape[2])):
        stack = -np.log(stack.clip(1e-3 * stack.max()))
    edge = edge_columns(stack.shape[2])
    ends = np.minimum(stack[..., :edge].mean(2), stack[..., -edge:].mean(2))
    stack = gaussian_filter1d(stack - ends[..., None], _SMOOTHING)
    mass, size = stack.mean(2), np.abs(stack).mean()
    mass_change = [mass.std(axis).mean() for axis in (0, 1)]
    change = [stack.std(axis).mean() for axis in (0, 1)]
    for views, rows in ((0, 1), (1, 0)):
        if mass_change[rows] > _LEAST_CONTRAST * size:
            # If the other axis changes nothing, the object is round; or it is a prism that loses
            # mass as it turns out of sight, by less than its shadow changes.
            prism = max(change[views], mass_change[rows]) < _FAR_LESS * change[rows]
            clear = mass_change[views] < _FAR_LESS * mass_change[rows] and not prism
        else:
            still = max(change[rows], mass_change[views], _LEAST_CONTRAST * size)
            clear = still < _FAR_LESS * change[views]
        if clear:
            return views == 1
    return None


def are_radiographs(files: list[Path]) -> bool:
    """Whether files are the views of one scan, and not sinograms. In case of doubt they are not."""
    pictures = [path for path in files if path.suffix.lower() in radiographs.SUFFIXES]
    views = [path for path in pictures if radiographs.kind_of(path.name) == "data"]
    by_folder = Counter(path.parent for path in views)
    views = [path for path in views if path.parent == max(by_folder, key=by_folder.__getitem__)]
    if len(views) < _FEWEST_RADIOGRAPHS:
        return False
    try:
        sampled = radiographs.Frames(views[:: math.ceil(len(views) / _SAMPLED_RADIOGRAPHS)])
        stack = sampled[:, :: math.ceil(sampled.shape[1] / _SAMPLED_ROWS)]
    except InputError:  # the run of the odd file will say what is wrong with it
        return False
    return rows_come_first(stack.astype(float)) is False


def are_counts(data: np.ndarray) -> bool | None:
    """An object darkens the middle of the detector, or raises the integrals there."""
    profile, edge = data.mean(0), edge_columns(data.shape[1])
    ends = (profile[:edge].mean() + profile[-edge:].mean()) / 2
    contrast = (ends - profile.mean()) / (np.ptp(profile) or 1)
    if abs(contrast) < _LEAST_CONTRAST:
        return None
    return bool(contrast > 0 and np.median(data) > 0)


def harmonics(angles: np.ndarray, order: int) -> np.ndarray:
    """What a moment of this order can be as a function of the angle (Helgason and Ludwig)."""
    waves = [
        f(k * angles) for k in range(1, order + 1) for f in (np.cos, np.sin) if (order - k) % 2 == 0
    ]
    return np.stack([np.ones_like(angles), *waves], 1)


def _inconsistency(sinogram: np.ndarray, angles: np.ndarray, center: float) -> float:
    """How far the first moments are from those of any object, if the views have these angles."""
    s = (np.arange(sinogram.shape[1]) - center) / (sinogram.shape[1] / 2)
    total = 0.0
    for order in range(1, min(4, len(angles) // 3) + 1):
        moment = sinogram @ np.polynomial.legendre.Legendre.basis(order)(s) / sinogram.sum(1).mean()
        basis = harmonics(angles, order)
        total += np.mean((moment - basis @ regress(basis, moment)) ** 2)
    return math.sqrt(total)


def angles(sinogram: np.ndarray, parallel: bool) -> np.ndarray | None:
    """Even steps over half a turn or a whole one, with or without the end point."""
    views, middle = len(sinogram), sinogram.shape[1] / 2
    if views < 6:
        return None

    def even(span: float, closed: bool = False) -> np.ndarray:
        return np.linspace(0, math.radians(span), views, endpoint=closed)

    def misfit(trial: np.ndarray) -> float:
        return _inconsistency(sinogram, trial, _mass_center(shadow, trial) or middle)

    shadow = shadow_of(sinogram)
    change = _inconsistency(sinogram, np.zeros(views), middle)
    jitter = np.diff(sinogram, 2, axis=0) / math.sqrt(6) + sinogram.mean(0)
    scores = {
        (span, closed): misfit(even(span, closed))
        for span in (180, 360)
        for closed in (False, True)
    }
    best = min(scores.values())
    if change < _ROUND or (
        best > _EXPLAINED * change
        and change < 2 * _inconsistency(jitter, np.zeros(views - 2), middle)
    ):
        return even(180 if parallel else 360)  # a round object: any angles give the same slice
    span = min((key for key in scores if parallel or key[0] == 360), key=scores.__getitem__)[0]
    best = min(scores[span, False], scores[span, True])
    other = min(misfit(even(span)) for span in _OTHER_SPANS)
    if best > _EXPLAINED * change or other < _BETTER_SPAN * best:
        return None
    clearly = scores[span, True] < _BETTER_END * scores[span, False]
    return even(span, clearly or (span == 360 and _last_view_repeats_first(sinogram)))


def _last_view_repeats_first(sinogram: np.ndarray) -> bool:
    before, last, first, after = gaussian_filter1d(sinogram[[-2, -1, 0, 1]], _SMOOTHING, axis=1)
    jump, step = first - last, (after - first + last - before) / 2
    across = after - before  # three steps, or two; it shares no view, and so no noise, with `jump`
    noise = 0.6 * len(jump) * noise_level(sinogram) ** 2
    return bool(jump @ jump < 0.6 * (step @ step) + noise and jump @ across < (across @ across) / 6)


def shadow_of(sinogram: np.ndarray) -> np.ndarray:
    """The sinogram with the air set to zero, since a drift in it would pull the centre of mass."""
    ends = sinogram[:, [0, -1]]
    clean = sinogram - min(np.median(ends), ends.mean(0).min())
    dense = gaussian_filter1d(clean, _SMOOTHING, axis=1) > min(
        3 * noise_level(sinogram), 0.2 * clean.mean()
    )
    return clean * maximum_filter1d(dense, 7, axis=1)


def steady_center(track: np.ndarray, angles: np.ndarray, usual: float | None) -> float:
    """The constant of a track that is a constant and a sinusoid of the angle, and some motion.

    On less than a whole turn, a slow drift can pass for any constant. If the track drifts by enough
    to explain the `usual` one, that is the answer.
    """
    order = np.argsort(angles)
    track, basis = track[order], harmonics(angles[order], 1)
    found = regress(basis, track)
    rest = track - basis @ found
    drift = np.mean(rest[1:] * rest[:-1])  # a jitter adds nothing to this
    if usual is None or drift < _LEAST_DRIFT**2:
        return float(found[0])
    about_usual = track - usual - basis[:, 1:] @ regress(basis[:, 1:], track - usual)
    plausible = np.mean(about_usual**2 - rest**2) < _HIDDEN_DRIFT**2 * drift
    return usual if plausible else float(found[0])


def _mass_center(shadow: np.ndarray, angles: np.ndarray, moving: bool = False) -> float | None:
    """The centre of mass of a view swings about the axis as a sinusoid."""
    if shadow.sum(1).min() <= 0:
        return None
    last = shadow.shape[1] - 1
    masses = shadow @ np.arange(last + 1) / shadow.sum(1)
    found = steady_center(masses, angles, last / 2 if moving else None)
    return found if 0 < found < last else None


def center_by_mass(
    sinogram: np.ndarray, angles: np.ndarray, parallel: bool, moving: bool
) -> float | None:
    """For an object that every view sees whole. `moving`: the views' shifts will be fitted."""
    span = np.ptp(angles) * len(angles) / (len(angles) - 1)
    if span < (_PARALLEL_ARC if parallel else _FAN_ARC) or len(angles) < 4:
        return None
    return _mass_center(shadow_of(sinogram), angles, moving)
