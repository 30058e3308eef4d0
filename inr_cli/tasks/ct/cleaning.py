"""From detector readings (views, bins) to line integrals."""

import math

import numpy as np
from scipy.ndimage import median_filter

from inr_cli.errors import InputError

_LEAST_TRANSMISSION = 1e-5


def edge_columns(bins: int) -> int:
    return max(1, bins // 50)


def line_integrals(
    counts: np.ndarray, flat: np.ndarray | None, dark: np.ndarray | None, warnings: list[str]
) -> np.ndarray:
    """-ln((counts - dark)/(flat - dark)). With no flat, the brighter edge is the open beam."""
    bins = counts.shape[1]
    for name, frames in (("flat", flat), ("dark", dark)):
        if frames is not None and frames.shape[1] not in (1, bins):
            raise InputError(
                f"The {name} frames have {frames.shape[1]} bins and the scan has {bins}. "
                "Give frames of the same detector, or check --layout."
            )
    floor = 0.0 if dark is None else dark.mean(0)
    signal, edge = counts - floor, edge_columns(bins)
    if flat is None:
        beam = np.full(bins, max(np.median(signal[:, :edge]), np.median(signal[:, -edge:])))
    else:
        beam = np.broadcast_to(flat.mean(0) - floor, bins)
    if not np.median(beam) > 0:
        raise InputError("The open beam is no brighter than the dark. Check --values and --flat.")
    alive = beam > 0.02 * np.median(beam)
    transmission = signal / np.where(alive, beam, np.inf)
    invalid = transmission <= 0
    if invalid.any():
        warnings.append(f"{invalid.sum():,} reading(s) at or below the dark level were clamped.")
        transmission = fill_columns(transmission, invalid.all(0))
        transmission = np.where(
            transmission <= 0, median_filter(transmission, (1, 3)), transmission
        )
    return -np.log(np.maximum(transmission, _LEAST_TRANSMISSION))


def fill_columns(sinogram: np.ndarray, dead: np.ndarray) -> np.ndarray:
    if not dead.any() or dead.all():
        return sinogram
    index = np.arange(len(dead))
    return np.stack([np.interp(index, index[~dead], view[~dead]) for view in sinogram])


def dead_bins(sinogram: np.ndarray, raw: bool) -> np.ndarray:
    """Bins that stand out from their neighbours in most views. In processed data only one that
    never changes counts, since a thin wire on the axis would look the same."""
    residual = np.abs(sinogram - median_filter(sinogram, (1, 5), mode="nearest"))
    noise = np.median(np.abs(np.diff(sinogram, axis=1, append=sinogram[:, -1:])), axis=0)
    usual = np.maximum(median_filter(noise, 21, mode="nearest"), 1e-3 * np.ptp(sinogram))
    stuck = (np.ptp(sinogram, axis=0) == 0) & (sinogram[0] <= 0)
    stuck &= (sinogram < median_filter(sinogram, (1, 5), mode="nearest")).all(0)
    erratic = (np.quantile(residual, 0.8, axis=0) > 8 * usual) & (len(sinogram) >= 16)
    return stuck | (erratic & raw)


def suppress_stripes(sinogram: np.ndarray) -> np.ndarray:
    """Subtract each bin's lasting offset from its neighbours, which would become a ring.

    A median follows any monotonic profile exactly, so the edge of a centred object survives.
    """
    residual = sinogram - median_filter(sinogram, (1, 9), mode="nearest")
    quiet = np.abs(residual) <= np.quantile(np.abs(residual), 0.8, axis=0)
    return sinogram - (residual * quiet).sum(0) / quiet.sum(0)


def noise_level(sinogram: np.ndarray) -> float:
    """The standard deviation of white noise within the object's shadow, from eighth differences
    along the detector: they keep only the highest frequencies, and a median ignores edges."""
    if sinogram.shape[1] < 9:
        return 0.0
    differences = np.abs(np.diff(sinogram, 8, axis=1)) / math.sqrt(math.comb(16, 8))
    shadow = np.abs(sinogram[:, 4:-4]) >= 0.05 * np.abs(sinogram[:, 4:-4]).max()
    return float(np.median(differences[shadow]) / 0.6745)
