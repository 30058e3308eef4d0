"""From detector readings (views, bins) to line integrals."""

import math

import numpy as np
from scipy.ndimage import median_filter

from inr_cli.errors import InputError

_LEAST_TRANSMISSION = 1e-5
_DEAD_GAIN = 0.02  # of the usual open beam
_ERRATIC = 6  # times the usual swing of a bin about its neighbours
_LEAST_BALANCE = 0.3  # of its swing, in the weaker direction
_FEWEST_VIEWS = 16  # to judge that
_MEDIAN_DEVIATION = 0.6745  # of a standard normal variable
_FEWEST_IN_AIR = 50  # readings
_SHADOW_OVER_AIR = 1.5  # fewer photons make the shadow noisier
_LEAST_NOISE_SHARE = 0.4  # texture finer than a pixel acts as noise too
_SHADOW = 0.05  # of the largest line integral


def edge_columns(bins: int) -> int:
    return max(1, bins // 50)


def line_integrals(
    counts: np.ndarray, flat: np.ndarray | None, dark: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """-ln((counts - dark)/(flat - dark)), and the number of readings at or below the dark level.
    With no flat, the brighter edge is the open beam."""
    bins = counts.shape[1]
    for name, frame in (("flat", flat), ("dark", dark)):
        if frame is not None and len(frame) not in (1, bins):
            raise InputError(
                f"The {name} frames have {len(frame)} bins and the scan has {bins}. "
                "Give frames of the same detector, or check --layout."
            )
    floor = 0.0 if dark is None else dark
    signal, edge = counts - floor, edge_columns(bins)
    if flat is None:
        beam = np.full(bins, max(np.median(signal[:, :edge]), np.median(signal[:, -edge:])))
    else:
        beam = np.broadcast_to(flat - floor, bins)
    if not np.median(beam) > 0:
        raise InputError(
            "The open beam is no brighter than the dark. Check --values, --flat and --slice."
        )
    transmission = signal / np.where(beam > _DEAD_GAIN * np.median(beam), beam, np.inf)
    invalid = transmission <= 0
    # Where no photon came, half of the faintest reading is a far better guess than none.
    least = max(_LEAST_TRANSMISSION, transmission.min(initial=1, where=~invalid) / 2)
    if invalid.any():
        transmission = fill_columns(transmission, invalid.all(0))
        transmission = np.where(
            transmission <= 0, median_filter(transmission, (1, 3)), transmission
        )
    return -np.log(np.maximum(transmission, least)), int(invalid.sum())


def fill_missing(values: np.ndarray) -> np.ndarray:
    """A copy of (frames, rows, bins) in which NaN and infinite readings are interpolated: within
    their line, or else from the other frames or rows."""
    values = values.astype(np.result_type(values, np.float32))
    for axis in (2, 0, 1):
        lines = np.moveaxis(values, axis, 2)
        known = np.isfinite(lines)
        for where in map(tuple, np.argwhere(known.any(2) & ~known.all(2))):
            index = np.flatnonzero(known[where])
            lines[where] = np.interp(np.arange(lines.shape[2]), index, lines[where][index])
    return values


def fill_columns(sinogram: np.ndarray, dead: np.ndarray) -> np.ndarray:
    if not dead.any() or dead.all():
        return sinogram
    index = np.arange(len(dead))
    return np.stack([np.interp(index, index[~dead], view[~dead]) for view in sinogram])


def dead_bins(sinogram: np.ndarray, raw: bool) -> np.ndarray:
    """Bins that are stuck, or in raw data erratic. One that only differs from its neighbours by a
    constant is no such bin: it is a stripe, or a thin ring about the axis."""
    residual = sinogram - median_filter(sinogram, (1, 5), mode="nearest")
    constant = np.ptp(sinogram, axis=0) == 0
    stuck = constant & (sinogram[0] <= 0) & (residual < 0).all(0)
    if not raw or len(sinogram) < _FEWEST_VIEWS:
        return stuck
    swing = np.quantile(np.abs(residual - np.median(residual, axis=0)), 0.8, axis=0)
    usual = np.maximum(median_filter(swing, 21, mode="nearest"), 1e-3 * np.ptp(sinogram))
    nearby = np.maximum(np.roll(swing, 2), np.roll(swing, -2))  # a wire near the axis swings these
    slope = median_filter(np.median(np.abs(np.gradient(sinogram, axis=1)), axis=0), 5)
    # A thin feature that lingers in a bin near the axis swings it too, but only one way.
    both_ways = np.abs(np.quantile(residual, [0.1, 0.9], axis=0) - np.median(residual, axis=0)).min(
        0
    )
    erratic = swing > _ERRATIC * np.max([usual, nearby / 2, slope / 2], axis=0)
    erratic &= both_ways > _LEAST_BALANCE * swing
    # A bin that sees only a centred disc is constant too, but it agrees with its neighbours.
    alone = constant & ~np.roll(constant, 2) & ~np.roll(constant, -2)
    frozen = alone & (np.median(np.abs(residual), axis=0) > np.maximum(usual, slope))
    return stuck | erratic | frozen


def noise_level(sinogram: np.ndarray, everywhere: bool = False) -> float:
    """The standard deviation of white noise within the object's shadow, from eighth differences
    along the detector: they keep only the highest frequencies, and a median ignores edges."""
    if sinogram.shape[-1] < 9:
        return 0.0
    differences = np.abs(np.diff(sinogram, 8)) / math.sqrt(math.comb(16, 8))
    size = np.abs(sinogram[..., 4:-4])
    chosen = differences if everywhere else differences[size >= _SHADOW * size.max()]
    return float(np.median(chosen) / _MEDIAN_DEVIATION)


def noise_without_texture(sinogram: np.ndarray) -> float:
    """Fine texture passes for noise within the shadow, so that in the air limits the estimate."""
    inside, size = noise_level(sinogram), np.abs(sinogram)
    steps = np.diff(sinogram, axis=0)[np.maximum(size[1:], size[:-1]) < _SHADOW * size.max()]
    if steps.size < _FEWEST_IN_AIR:
        return inside
    in_air = np.median(np.abs(steps)) / _MEDIAN_DEVIATION / math.sqrt(2)
    return float(np.clip(_SHADOW_OVER_AIR * in_air, _LEAST_NOISE_SHARE * inside, inside))
