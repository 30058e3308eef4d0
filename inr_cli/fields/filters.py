"""Classical interpolation, and the filters that come before a coarser grid.

Positions are in samples, as in a layout: the centre of sample i is i + 0.5.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csc_array

LOBES, SOUND_LOBES = 3, 32
KAISER_BETA = 9.5
_GATHERED_AT_ONCE = 1 << 21  # values


def lobes_for(axes: int) -> int:
    """Along a single axis a long kernel is cheap, and sound needs it."""
    return SOUND_LOBES if axes == 1 else LOBES


def lanczos(offset: np.ndarray, lobes: int) -> np.ndarray:
    """Weights that sum to 1 along the last axis, for samples at these offsets from a place."""
    kernel = np.sinc(offset) * np.sinc(offset / lobes) * (np.abs(offset) < lobes)
    return kernel / kernel.sum(-1, keepdims=True)


def kaiser(offset: np.ndarray, lobes: int) -> np.ndarray:
    """As `lanczos`. With `SOUND_LOBES` its error is under -90 dB, up to 0.9 of the Nyquist
    frequency, where Lanczos's reaches -60."""
    window = np.i0(KAISER_BETA * np.sqrt(np.maximum(0, 1 - (offset / lobes) ** 2)))
    kernel = np.sinc(offset) * window * (np.abs(offset) < lobes)
    return kernel / kernel.sum(-1, keepdims=True)


def _taps(positions: np.ndarray, reach: int) -> np.ndarray:
    """The indices [..., 2·reach] of the samples around each position."""
    return np.floor(positions + 0.5).astype(int)[..., None] + np.arange(-reach, reach)


def interpolate(values: np.ndarray, positions: np.ndarray, lobes: int) -> np.ndarray:
    """Lanczos: [points, channels] from values [*shape, channels], whose edges repeat, at positions
    [points, axes]."""
    *shape, channels = values.shape
    gathered = len(positions) * (2 * lobes) ** len(shape) * channels
    results = []
    for part in np.array_split(positions, min(len(positions), 1 + gathered // _GATHERED_AT_ONCE)):
        taps = _taps(part, lobes)  # [points, axes, taps]
        weights, index = lanczos(taps + 0.5 - part[..., None], lobes), []
        for axis, length in enumerate(shape):
            others = [1 + k for k in range(len(shape)) if k != axis]
            index.append(np.expand_dims(taps[:, axis].clip(0, length - 1), others))
        block = values[tuple(index)].astype(np.float64)
        for axis in range(len(shape)):
            block = np.einsum("pt,pt...->p...", weights[:, axis], block)
        results.append(block)
    return np.concatenate(results)


def resampling(
    positions: np.ndarray, step: float, length: int, lobes: int
) -> tuple[np.ndarray, "csc_array"]:
    """The centres of the samples around positions on an axis, and the Lanczos filter [positions,
    centres] for a grid of this `step`, 1 or more. It is cut off at the axis's ends."""
    from scipy.sparse import csc_array

    taps = _taps(positions, min(math.ceil(lobes * step), length))
    offset = (taps + 0.5 - positions[:, None]) / step
    inside = (taps >= 0) & (taps < length)
    weights = lanczos(np.where(inside, offset, lobes), lobes)[inside]
    rows, taps = inside.nonzero()[0], taps[inside]
    centres = np.arange(taps.min(), taps.max() + 1) + 0.5
    return centres, csc_array((weights, (rows, taps - taps.min())))


def along(matrix: "csc_array", values: np.ndarray, axis: int) -> np.ndarray:
    """The matrix, applied to every line of the values along an axis."""
    lines = np.moveaxis(values, axis, 0)
    product = matrix @ lines.reshape(len(lines), -1)
    return np.moveaxis(product.reshape(-1, *lines.shape[1:]), 0, axis)
