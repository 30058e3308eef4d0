"""Edge-sparing total variation on three axes, and its gradient. See `reference.variation`.

Arrays are padded and addressed by flat index. A picture has a stride of 0 along its first axis.
A symmetric matrix is held as (zz, yy, xx, zy, zx, yx).
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.simd import LANES, absolute, inline, kernel, read, splat, sqrt, write
from inr_cli.kernels.reference import VARIATION_REACH, VARIATION_SMOOTHING

Array = Any  # a contiguous float32 array, as numba sees it
Triple = Any  # three vectors, or three strides

_FLOOR = VARIATION_SMOOTHING**2  # under each root


@kernel
def _slope_products(x: Array, out: Array, strides: Triple, stretch: float) -> None:
    """out [6, x.size] gets ∇x∇xᵀ, by central differences."""
    (z, y, _), n = strides, x.size
    for at in range(z + y, n - z - y, LANES):
        left = n - z - y - at
        a = (read(x, at + z, left) - read(x, at - z, left)) * (stretch / 2)
        b = (read(x, at + y, left) - read(x, at - y, left)) * 0.5
        c = (read(x, at + 1, left) - read(x, at - 1, left)) * 0.5
        for k, product in enumerate((a * a, b * b, c * c, a * b, a * c, b * c)):
            write(out, k * n + at, left, product)


@kernel
def _mean_of_five(x: Array, stride: int) -> None:
    """In place, so the mean that is centred on i + 2·stride lands on i."""
    for at in range(0, x.size - 4 * stride, LANES):
        left, total = x.size - 4 * stride - at, splat(0.0)
        for k in range(5):
            total += read(x, at + k * stride, left)
        write(x, at, left, total * 0.2)


@inline
def _metric(s: Array, at: int, left: int, stretch: float, edge: float) -> Any:
    n = s.shape[1]
    zz, yy, xx = read(s, at, left), read(s, n + at, left), read(s, 2 * n + at, left)
    zy, zx, yx = read(s, 3 * n + at, left), read(s, 4 * n + at, left), read(s, 5 * n + at, left)
    k = -1.0 / (zz + yy + xx + edge * edge)
    along_z = (zz * k + 1.0) * (stretch * stretch)
    return along_z, yy * k + 1.0, xx * k + 1.0, zy * k * stretch, zx * k * stretch, yx * k


@inline
def _times(m: Any, z: Any, y: Any, x: Any) -> Triple:
    return (
        m[0] * z + m[3] * y + m[4] * x,
        m[3] * z + m[1] * y + m[5] * x,
        m[4] * z + m[5] * y + m[2] * x,
    )


@inline
def _add(array: Array, at: int, left: int, value: Any) -> None:
    write(array, at, left, read(array, at, left) + value)


@inline
def _first_order(m: Any, z: Any, y: Any, x: Any) -> Any:
    """½√(gᵀMg), and its gradient by g."""
    p = _times(m, z, y, x)
    norm = sqrt(absolute(p[0] * z + p[1] * y + p[2] * x) + _FLOOR)
    k = 0.5 / norm
    return norm * 0.5, (p[0] * k, p[1] * k, p[2] * k)


@inline
def _second_order(m: Any, h: Any, weight: float) -> Any:
    """weight·√(tr(MHMH)), and its gradient by H, which is MHM over that root."""
    a, b = _times(m, h[0], h[3], h[4]), _times(m, h[3], h[1], h[5])
    c = _times(m, h[4], h[5], h[2])
    z, y, x = _times(m, a[0], b[0], c[0]), _times(m, a[1], b[1], c[1]), _times(m, a[2], b[2], c[2])
    square = z[0] * h[0] + y[1] * h[1] + x[2] * h[2]
    norm = sqrt(absolute(square + (z[1] * h[3] + z[2] * h[4] + y[2] * h[5]) * 2.0) + _FLOOR)
    k = weight / norm
    return norm * weight, (z[0] * k, y[1] * k, x[2] * k, z[1] * k, z[2] * k, y[2] * k)


@inline
def _mixed(x: Array, at: int, left: int, a: int, b: int) -> Any:
    even = read(x, at + a + b, left) + read(x, at - a - b, left)
    return (even - read(x, at + a - b, left) - read(x, at - a + b, left)) * 0.25


@kernel
def _variation(
    x: Array, structure: Array, out: Array, rows: Array, strides: Triple, options: Any
) -> None:
    """out [2, x.size] gets the cost and its gradient. `rows` has the flat index of each row of the
    unpadded grid, and `structure` is shifted as `_mean_of_five` leaves it."""
    (z, y, width), (stretch, edge, curvature) = strides, options
    cost, grad, pairs = out[0], out[1], ((z, y), (z, 1), (y, 1))
    for row in rows:
        for at in range(row, row + width, LANES):
            left = row + width - at
            m = _metric(structure, at - 2 * (z + y + 1), left, stretch, edge)
            here = read(x, at, left)
            fz, bz = read(x, at + z, left) - here, here - read(x, at - z, left)
            fy, by = read(x, at + y, left) - here, here - read(x, at - y, left)
            fx, bx = read(x, at + 1, left) - here, here - read(x, at - 1, left)
            zy, zx = _mixed(x, at, left, z, y), _mixed(x, at, left, z, 1)
            hessian = (fz - bz, fy - by, fx - bx, zy, zx, _mixed(x, at, left, y, 1))
            forward, p = _first_order(m, fz, fy, fx)
            backward, q = _first_order(m, bz, by, bx)
            second, r = _second_order(m, hessian, curvature)
            write(cost, at, left, forward + backward + second)
            centre = splat(0.0)
            for k, stride in enumerate((z, y, 1)):
                centre += q[k] - p[k] - r[k] * 2.0
                if stride:
                    _add(grad, at + stride, left, r[k] + p[k])
                    _add(grad, at - stride, left, r[k] - q[k])
                (a, b), corner = pairs[k], r[3 + k] * 0.5
                if a:
                    _add(grad, at + a + b, left, corner)
                    _add(grad, at - a - b, left, corner)
                    _add(grad, at + a - b, left, 0.0 - corner)
                    _add(grad, at - a + b, left, 0.0 - corner)
            _add(grad, at, left, centre)


def on_grid(grid: np.ndarray, options: tuple[np.float32, ...]) -> np.ndarray:
    """For two or three axes. The options are (stretch, edge, curvature)."""
    padded, inner = np.pad(grid, VARIATION_REACH, "edge"), slice(VARIATION_REACH, -VARIATION_REACH)
    x, y = padded.ravel(), padded.shape[-1]
    z = padded[0].size if grid.ndim == 3 else 0
    strides = z, y, grid.shape[-1]
    structure, out = np.zeros((6, x.size), np.float32), np.zeros((2, x.size), np.float32)
    _slope_products(x, structure, strides, options[0])
    for component in structure if z else (structure[1], structure[2], structure[5]):
        for stride in filter(None, (1, y, z)):
            _mean_of_five(component, stride)
    rows = np.arange(VARIATION_REACH, x.size, y).reshape(padded.shape[:-1])
    _variation(x, structure, out, rows[(inner,) * rows.ndim].flatten(), strides, options)
    out = out.reshape(2, *padded.shape)
    for axis in range(grid.ndim):  # the outermost samples get the share of their copies
        grad = np.moveaxis(out[1], axis, 0)
        grad[VARIATION_REACH] += grad[VARIATION_REACH - 1]
        grad[-VARIATION_REACH - 1] += grad[-VARIATION_REACH]
    return out[(slice(None), *[inner] * grid.ndim)]
