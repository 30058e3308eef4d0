"""Line integrals through a picture, and their adjoint. See `reference.project`."""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.simd import inline, kernel

Array = Any  # a contiguous float32 array, as numba sees it

_FRACTION_BITS = 32  # a column is stepped in fixed point: one addition, and no conversion to int
_ONE = float(1 << _FRACTION_BITS)


@inline
def _walk(ray: Array, size: int) -> tuple[int, int, int]:
    """The rows that a ray crosses within the plane: its first flat position, the step, how many."""
    start, slope = np.float64(ray[0]), np.float64(ray[1])
    if abs(slope) < 1e-9:
        first, last = 0, size if 0 < start < size + 1 - 1e-5 else 0
    else:
        a, b = (1e-5 - start) / slope, (size + 1 - 1e-5 - start) / slope
        first = int(min(max(np.ceil(min(a, b)), 0), size))
        last = int(min(max(np.floor(max(a, b)) + 1, 0), size))
    row = (int(ray[2]) * size + first) * (size + 2)
    position = (row << _FRACTION_BITS) + int((start + slope * first) * _ONE)
    return position, ((size + 2) << _FRACTION_BITS) + int(slope * _ONE), last - first


@inline
def _split(position: int) -> Any:
    share = np.float32(position & ((1 << _FRACTION_BITS) - 1)) * np.float32(1 / _ONE)
    return np.uint64(position >> _FRACTION_BITS), share


@kernel
def project(rays: Array, out: Array, flat: Array, size: int) -> None:
    for ray in range(len(rays)):
        position, step, count = _walk(rays[ray], size)
        total = np.float32(0)
        for _ in range(count):
            at, share = _split(position)
            total += flat[at] + share * (flat[at + np.uint64(1)] - flat[at])
            position += step
        out[ray] = total


@kernel
def project_adjoint(rays: Array, values: Array, flat: Array, size: int) -> None:
    for ray in range(len(rays)):
        position, step, count = _walk(rays[ray], size)
        value = values[ray]
        for _ in range(count):
            at, share = _split(position)
            flat[at] += value - value * share
            flat[at + np.uint64(1)] += value * share
            position += step


@kernel
def backproject(views: Array, data: Array, out: Array, origin: Any, top: int, bottom: int) -> None:
    """Adds to the rows top:bottom of out [slices, size, size]. See `reference.backproject`."""
    slices, size, _ = out.shape
    last, one = np.float32(data.shape[2] - 2), np.float32(1)
    index, share = np.empty(size, np.uint32), np.empty(size, np.float32)
    weight = np.empty(size, np.float32)
    for row in range(top, bottom):
        y = origin - np.float32(row)
        for view in range(len(views)):
            cos, sin, near_cos, near_sin, center = views[view]
            for column in range(size):
                x = np.float32(column) - origin
                zoom = one / max(one + y * near_cos - x * near_sin, np.float32(0.01))
                at = min(max((x * cos + y * sin) * zoom + center, np.float32(0)), last)
                whole = np.int32(at)
                index[column], share[column] = whole, at - np.float32(whole)
                weight[column] = zoom * zoom
            for z in range(slices):
                line, target = data[view, z], out[z, row]
                for column in range(size):
                    a, b = line[index[column]], line[index[column] + np.uint32(1)]
                    target[column] += (a + share[column] * (b - a)) * weight[column]
