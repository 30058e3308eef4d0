"""Line integrals along parallel rays one pixel apart, and their adjoint.

All such rays cross a row at the same fraction of a pixel, so a row is added with plain vector
loads. See `reference.project_parallel`.
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.simd import LANES, inline, kernel, read, write

Array = Any  # a contiguous float32 array, as numba sees it

_VIEWS_AT_ONCE = 4  # these share a row while it is in the first-level cache


@inline
def _crossing(view: Array, row: int) -> tuple[int, Any]:
    """The ray that crosses a row in its left padding, and the share of the column to its right."""
    column = np.float64(view[0]) + np.float64(view[1]) * row
    left = np.floor(column)
    return -int(left), np.float32(column - left)


@inline
def _add_blend(target: Array, to: int, source: Array, at: int, share: Any, count: int) -> None:
    """target[to + i] += (1 - share)·source[at + i] + share·source[at + i + 1], for i < count."""
    for i in range(0, count, LANES):
        left = count - i
        a, b = read(source, at + i, left), read(source, at + i + 1, left)
        write(target, to + i, left, read(target, to + i, left) + a + (b - a) * share)


@kernel
def project_parallel(views: Array, out: Array, planes: Array) -> None:
    """Adds planes [slices, 2, size, size + 2] into out [views, slices, rays]."""
    slices, _, size, width = planes.shape
    for z in range(slices):
        for first in range(0, len(views), _VIEWS_AT_ONCE):
            for row in range(size):
                for view in range(first, min(first + _VIEWS_AT_ONCE, len(views))):
                    ray, share = _crossing(views[view], row)
                    at = ((2 * z + int(views[view, 2])) * size + row) * width
                    to = (view * slices + z) * out.shape[2] + ray
                    _add_blend(out, to, planes, at, share, size + 1)


@kernel
def project_parallel_adjoint(
    views: Array, values: Array, planes: Array, top: int, bottom: int
) -> None:
    """Adds values [views, slices, rays] into the rows top:bottom of [slices, 2, size, size]."""
    slices, _, size, _ = planes.shape
    for z in range(slices):
        for first in range(0, len(views), _VIEWS_AT_ONCE):
            for row in range(top, bottom):
                for view in range(first, min(first + _VIEWS_AT_ONCE, len(views))):
                    ray, share = _crossing(views[view], row)
                    at = (view * slices + z) * values.shape[2] + ray
                    to = ((2 * z + int(views[view, 2])) * size + row) * size
                    _add_blend(planes, to, values, at, np.float32(1) - share, size)
