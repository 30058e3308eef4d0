"""Line integrals from a point source through a volume, and their adjoint.

The rays to one column of the detector lie in an upright sheet, so they cross the same columns of
voxels. Those are contiguous here, and a vector holds neighbouring slices or detector rows. Its
lanes drift apart only by the magnification, so interpolating between slices takes a few shifted
loads and no gather. See `reference.project_cone`.
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.simd import LANES, absolute, inline, kernel, load, splat, store, where_less

Array = Any  # a contiguous float32 array, as numba sees it

_LEAST_SPREAD = 1e-3  # at a corner of the volume that touches the source


@inline
def _crossed(sheet: Array, size: int) -> tuple[int, int]:
    """The first row of the picture that a sheet crosses, and the one after the last."""
    start, slope = np.float64(sheet[0]), np.float64(sheet[1])
    if abs(slope) < 1e-9:
        return 0, size if 0 < start < size + 1 - 1e-5 else 0
    a, b = (1e-5 - start) / slope, (size + 1 - 1e-5 - start) / slope
    return int(min(max(np.ceil(min(a, b)), 0), size)), int(min(max(max(a, b) + 1, 0), size))


@inline
def _crossing(sheet: Array, k: int, columns: Array) -> tuple[int, int, Any]:
    """The flat indices of the columns on both sides of a sheet, and the second one's share."""
    position = np.float64(sheet[0]) + np.float64(sheet[1]) * k
    left, along, across = int(position), columns.shape[1] * columns.shape[2], columns.shape[2]
    if sheet[2]:
        along, across = across, along
    at = (k + 1) * along + left * across
    return at, at + across, np.float32(position - left)


@inline
def _spread(sheet: Array, k: int) -> float:
    return max(np.float64(sheet[3]) + np.float64(sheet[4]) * k, _LEAST_SPREAD)


@inline
def _hats(line: Array, at: int, first: int, last: int, miss: Any, per_tap: float) -> Any:
    """Σ hat(miss + per_tap·(j - first))·line[at + j + lane], for j from first to last."""
    total = splat(0.0)
    for j in range(first, last + 1):
        distance = absolute(miss)
        total += where_less(distance, 1.0, 1.0 - distance, 0.0) * load(line, at + j)
        miss += per_tap
    return total


@kernel
def project_cone(sheets: Array, out: Array, columns: Array, level: float) -> None:
    """From columns [size + 2, size + 2, slices] to out [sheets, rows], in whole vectors."""
    size, slices = columns.shape[0] - 2, columns.shape[2]
    width = slices + LANES  # with a vector of zeros between two lines
    lines, lanes = np.zeros(size * width + LANES, np.float32), np.arange(LANES).astype(np.float32)
    for index in range(len(sheets)):
        sheet, lane = sheets[index], load(lanes, 0)
        top, bottom = _crossed(sheet, size)
        for k in range(top, bottom):
            left, right, share = _crossing(sheet, k, columns)
            for z in range(0, slices, LANES):
                a, b = load(columns, left + z), load(columns, right + z)
                store(lines, LANES + k * width + z, a + (b - a) * share)
        for row in range(0, out.shape[1], LANES):
            total = splat(0.0)
            for k in range(top, bottom):
                spread = _spread(sheet, k)
                height = level + spread * (row + np.float64(sheet[5]))
                drift = (spread - 1) * (LANES - 1)
                first = max(int(np.floor(height + min(drift, 0))), 1 - LANES)
                last = min(int(np.ceil(height + max(drift, 0))), slices - 1)
                miss = lane * (spread - 1) + (height - first)
                total += _hats(lines, LANES + k * width, first, last, miss, -1.0)
            store(out, index * out.shape[1] + row, total)


@kernel
def project_cone_adjoint(
    sheets: Array, values: Array, columns: Array, level: float, plane: int, begin: int, end: int
) -> None:
    """Adds what the sheets of one plane give to its rows begin:end. In values [sheets + 1, width],
    each sheet's rows follow a vector of zeros."""
    size, slices, rows = columns.shape[0] - 2, columns.shape[2], values.shape[1] - LANES
    lanes = np.arange(LANES).astype(np.float32)
    for index in range(len(sheets)):
        sheet, lane = sheets[index], load(lanes, 0)
        top, bottom = _crossed(sheet, size)
        for k in range(max(top, begin), min(bottom, end) if sheet[2] == plane else 0):
            left, right, share = _crossing(sheet, k, columns)
            spread = _spread(sheet, k)
            drift, inverse = (spread - 1) * (LANES - 1), 1 / spread
            for z in range(0, slices, LANES):
                height = level + spread * np.float64(sheet[5]) - z  # of row 0, above slice z
                first = max(int(np.floor((-1 - height - max(drift, 0)) * inverse)) + 1, 1 - LANES)
                last = min(int(np.ceil((1 - height - min(drift, 0)) * inverse)) - 1, rows - 1)
                miss = lane * (spread - 1) + (height + spread * first)
                total = _hats(values, index * values.shape[1] + LANES, first, last, miss, spread)
                store(columns, left + z, load(columns, left + z) + total * (1 - share))
                store(columns, right + z, load(columns, right + z) + total * share)
