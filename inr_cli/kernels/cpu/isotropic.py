"""Steps on the dual of isotropic total variation. See `reference.variation_prox`.

Grids are [slices, rows, columns], and `dual` has one for each axis.
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.simd import LANES, inline, kernel, load, read, sqrt, where_less, write

Array = Any  # a contiguous float32 array, as numba sees it


@inline
def _primal(y: Array, dual: Any, support: Array, floor: float, x: Array, z: int, row: int) -> None:
    (dz, dy, dx), (_, height, width) = dual, y.shape
    for column in range(0, width, LANES):
        at, left = (z * height + row) * width + column, width - column
        value = read(y, at, left) + read(dz, at, left) + read(dy, at, left) + read(dx, at, left)
        value -= read(dx, at - 1, left)  # before a row's start is the last one's end, which is 0
        if row:
            value -= read(dy, at - width, left)
        if z:
            value -= read(dz, at - height * width, left)
        value = where_less(value, floor, floor, value)
        write(x, at, left, value * read(support, row * width + column, left))


@inline
def _ascend(x: Array, dual: Any, lane: Any, rate: float, radius: float, z: int, row: int) -> None:
    (dz, dy, dx), (slices, height, width) = dual, x.shape
    above, below = height * width * (z + 1 < slices), width * (row + 1 < height)
    for column in range(0, width, LANES):
        at, left = (z * height + row) * width + column, width - column
        here = read(x, at, left)
        a = read(dz, at, left) + (read(x, at + above, left) - here) * rate
        b = read(dy, at, left) + (read(x, at + below, left) - here) * rate
        slope = where_less(lane, left - 1, read(x, at + 1, left - 1) - here, 0.0)
        c = read(dx, at, left) + slope * rate
        norm = sqrt(a * a + b * b + c * c)
        factor = where_less(radius, norm, radius / norm, 1.0)
        write(dz, at, left, a * factor)
        write(dy, at, left, b * factor)
        write(dx, at, left, c * factor)


@kernel
def variation_prox(
    y: Array, dual: Any, support: Array, x: Array, options: tuple[float, float, float], steps: int
) -> None:
    """The number before dual[2]'s first must be a zero."""
    (floor, rate, radius), (slices, height, _) = options, y.shape
    lanes = np.arange(LANES).astype(np.float32)
    for step in range(steps + 1):
        for z in range(slices + 1):  # the ascent follows a slice behind, while that is in the cache
            for row in range(height if z < slices else 0):
                _primal(y, dual, support, floor, x, z, row)
            for row in range(height if z and step < steps else 0):
                _ascend(x, dual, load(lanes, 0), rate, radius, z - 1, row)
