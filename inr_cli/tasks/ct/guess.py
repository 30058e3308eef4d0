"""Work out from a sinogram what the user did not say. None means that the data cannot decide."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.signal import fftconvolve

from inr_cli.tasks.ct.cleaning import edge_columns, noise_level


def views_come_first(data: np.ndarray) -> bool | None:
    """Every view sees the whole object, so views have nearly equal means, and bins do not."""
    rows, columns = data.mean(1).std(), data.mean(0).std()
    return True if rows < 0.6 * columns else False if columns < 0.6 * rows else None


def are_counts(data: np.ndarray) -> bool | None:
    """An object darkens the middle of the detector, or raises the integrals there."""
    profile, edge = data.mean(0), edge_columns(data.shape[1])
    ends = (profile[:edge].mean() + profile[-edge:].mean()) / 2
    contrast = (ends - profile.mean()) / (np.ptp(profile) or 1)
    if abs(contrast) < 0.02:
        return None
    return bool(contrast > 0 and np.median(data) > 0)


def _air(sinogram: np.ndarray) -> tuple[float, bool]:
    """The level of the detector's ends, and whether the object reaches beyond them."""
    ends = sinogram[:, [0, -1]]
    level = float(np.median(ends))
    truncated = np.quantile(gaussian_filter1d(ends, 2, axis=0), 0.95) > 0.25 * sinogram.mean()
    return (0.0, True) if truncated else (min(level, float(ends.mean(0).min())), False)


def _harmonics(angles: np.ndarray, order: int) -> np.ndarray:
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
        basis = _harmonics(angles, order)
        total += np.mean((moment - basis @ np.linalg.lstsq(basis, moment)[0]) ** 2)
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

    shadow = _shadow(sinogram)
    change = _inconsistency(sinogram, np.zeros(views), middle)
    jitter = np.diff(sinogram, 2, axis=0) / math.sqrt(6) + sinogram.mean(0)
    scores = {
        (span, closed): misfit(even(span, closed))
        for span in (180, 360)
        for closed in (False, True)
    }
    best = min(scores.values())
    if change < 1e-3 or (
        best > 0.5 * change and change < 2 * _inconsistency(jitter, np.zeros(views - 2), middle)
    ):
        return even(180 if parallel else 360)  # a round object: any angles give the same slice
    span = min((key for key in scores if parallel or key[0] == 360), key=scores.__getitem__)[0]
    best = min(scores[span, False], scores[span, True])
    other = min(misfit(even(span)) for span in (30, 45, 60, 90, 120, 150, 210, 240, 270, 300))
    if best > 0.5 * change or other < 0.4 * best:
        return None
    clearly = scores[span, True] < 0.7 * scores[span, False]
    return even(span, clearly or (span == 360 and _last_view_repeats_first(sinogram)))


def _last_view_repeats_first(sinogram: np.ndarray) -> bool:
    before, last, first, after = gaussian_filter1d(sinogram[[-2, -1, 0, 1]], 1.5, axis=1)
    jump, step = first - last, (after - first + last - before) / 2
    across = after - before  # three steps, or two; it shares no view, and so no noise, with `jump`
    noise = 0.6 * len(jump) * noise_level(sinogram) ** 2
    return bool(jump @ jump < 0.6 * (step @ step) + noise and jump @ across < (across @ across) / 6)


def _shadow(sinogram: np.ndarray) -> np.ndarray:
    """The sinogram with the air set to zero, since a drift in it would pull the centre of mass."""
    clean = sinogram - _air(sinogram)[0]
    dense = gaussian_filter1d(clean, 1.5, axis=1) > min(
        3 * noise_level(sinogram), 0.2 * clean.mean()
    )
    return clean * maximum_filter1d(dense, 7, axis=1)


def _mass_center(shadow: np.ndarray, angles: np.ndarray) -> float | None:
    """The centre of mass of a view swings about the axis as a sinusoid."""
    if shadow.sum(1).min() <= 0:
        return None
    masses = shadow @ np.arange(shadow.shape[1]) / shadow.sum(1)
    found = float(np.linalg.lstsq(_harmonics(angles, 1), masses)[0][0])
    return found if 0 < found < shadow.shape[1] - 1 else None


def center(sinogram: np.ndarray, angles: np.ndarray, parallel: bool = True) -> float | None:
    mirrored = _mirror_center(sinogram, angles) if parallel and _air(sinogram)[1] else None
    if mirrored is not None:
        return mirrored
    span = np.ptp(angles) * len(angles) / (len(angles) - 1)
    if span < (0.6 if parallel else 1.9) * math.pi or len(angles) < 4:
        return None
    return _mass_center(_shadow(sinogram), angles)


def _mirror_center(sinogram: np.ndarray, angles: np.ndarray) -> float | None:
    """Opposite views are mirror images about the axis, even where the object is cut off."""
    turn = np.abs((angles[None] - angles[:64, None]) % (2 * math.pi) - math.pi)
    first, second = np.nonzero(turn <= turn.min() + 1e-6)
    if turn.min() > math.radians(1.5):
        return None
    a, b, ones = sinogram[first], sinogram[second], np.ones((1, sinogram.shape[1]))
    # Entry k of each convolution pairs bin i with bin k - i, which mirrors about k/2.
    error = fftconvolve(a * a + b * b, ones, axes=1) - 2 * fftconvolve(a, b, axes=1)
    error = error.sum(0) / np.convolve(ones[0], ones[0])
    low = len(error) // 4
    k = low + int(error[low:-low].argmin())
    before, here, after = error[k - 1 : k + 2]
    return (k + 0.5 * (before - after) / ((before - 2 * here + after) or 1)) / 2
