# mypy: disable-error-code="no-untyped-def"
"""`reference.variation` in one launch. A grid has three axes, of which the last may have length 1.

A vector is [4, 1, BLOCK] or [1, 4, BLOCK], and a matrix [4, 4, BLOCK]. Nothing moves along the
fourth direction, so its entries are zero.
"""

import triton
import triton.language as tl

from inr_cli.kernels.reference import VARIATION_REACH, VARIATION_SMOOTHING

RADIUS, SMOOTHING = tl.constexpr(VARIATION_REACH - 1), tl.constexpr(VARIATION_SMOOTHING**2)
SIDE = tl.constexpr(2 * VARIATION_REACH - 1)  # of the window for the structure tensor


@triton.jit
def _moved(i, j, k, a, along_a, b, along_b, n0, n1, n2):
    """The flat index of a sample after steps along the axes a and b. Edges repeat."""
    i += tl.where(a == 0, along_a, 0) + tl.where(b == 0, along_b, 0)
    j += tl.where(a == 1, along_a, 0) + tl.where(b == 1, along_b, 0)
    k += tl.where(a == 2, along_a, 0) + tl.where(b == 2, along_b, 0)
    i, j = tl.minimum(tl.maximum(i, 0), n0 - 1), tl.minimum(tl.maximum(j, 0), n1 - 1)
    return (i * n1 + j) * n2 + tl.minimum(tl.maximum(k, 0), n2 - 1)


@triton.jit
def _times(left, right):
    return tl.sum(left[:, :, None, :] * right[None, :, :, :], 1)


@triton.jit
def _root(square):
    """The smooth root, and twice its derivative."""
    root = tl.sqrt_rn(tl.abs(square) + SMOOTHING)
    return root, tl.where(square < 0, -1.0, 1.0) / root


@triton.jit
def _metric(grid, i, j, k, a, b, n0, n1, n2, stretch, edge, BLOCK: tl.constexpr):
    structure = tl.zeros([4, 4, BLOCK], tl.float32)
    count = tl.where(n2 > 1, SIDE * SIDE * SIDE, SIDE * SIDE)
    for place in range(count):
        at = tl.zeros_like(count) + place
        u, v = i + at % SIDE - RADIUS, j + at // SIDE % SIDE - RADIUS
        w = k + at // (SIDE * SIDE) - RADIUS
        ahead = tl.load(grid + _moved(u, v, w, a, 1, a, 0, n0, n1, n2))
        behind = tl.load(grid + _moved(u, v, w, a, -1, a, 0, n0, n1, n2))
        slope = (ahead - behind) * tl.where(a == 0, 0.5 * stretch, 0.5)
        structure += slope * tl.permute(slope, (1, 0, 2))
    structure /= count
    trace = tl.sum(tl.sum(tl.where(a == b, structure, 0.0), 0), 0)
    metric = tl.where(a == b, 1.0, 0.0) - structure / (trace + edge * edge)[None, None, :]
    return metric * tl.where(a == 0, stretch, 1.0) * tl.where(b == 0, stretch, 1.0)


@triton.jit(do_not_specialize=["n", "n0", "n1", "n2"])
def variation(grid, out, n, n0, n1, n2, stretch, edge, curvature, BLOCK: tl.constexpr):
    """`out` [2, n] starts as zeros. A sample adds its gradient to those around it atomically."""
    s = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    at, inside = tl.minimum(s, n - 1)[None, None, :], (s < n)[None, None, :]
    i, j, k = at // (n1 * n2), at // n2 % n1, at % n2
    a, b = tl.arange(0, 4)[:, None, None], tl.arange(0, 4)[None, :, None]
    metric = _metric(grid, i, j, k, a, b, n0, n1, n2, stretch, edge, BLOCK)
    here, cost, grad = tl.load(grid + at), tl.zeros([BLOCK], tl.float32), out + n
    for side in tl.static_range(-1, 2, 2):
        there = _moved(i, j, k, a, side, a, 0, n0, n1, n2)
        slope = tl.load(grid + there) - here
        pulled = tl.sum(metric * tl.permute(slope, (1, 0, 2)), 1)[:, None, :]
        root, rate = _root(tl.sum(tl.sum(pulled * slope, 0), 0))
        cost += root / 2
        pulled = tl.where(there == at, 0.0, pulled * rate[None, None, :] / 2)
        tl.atomic_add(grad + there, pulled, inside & (there != at))
        tl.atomic_add(grad + at, -tl.sum(pulled, 0)[None, :, :], inside)
    # H = (x₊₊ + x₋₋ - x₊₋ - x₋₊)/4, and on the diagonal x₊ + x₋ - 2x.
    share, even = tl.where(a == b, 1.0, 0.25), tl.where(a == b, 0, 1)
    used = inside & (tl.maximum(a, b) < tl.where(n2 > 1, 3, 2))
    hessian = tl.zeros([4, 4, BLOCK], tl.float32)
    for way in tl.static_range(-1, 2, 2):
        plus = tl.load(grid + _moved(i, j, k, a, way, b, way * even, n0, n1, n2))
        hessian += share * (plus - tl.load(grid + _moved(i, j, k, a, way, b, -way, n0, n1, n2)))
    hessian = tl.where(used, hessian, 0.0)
    by_hessian = _times(_times(metric, hessian), metric)
    bend, steepness = _root(tl.sum(tl.sum(by_hessian * hessian, 0), 0))
    by_hessian *= curvature * share * steepness[None, None, :]
    for turn in tl.static_range(-1, 2, 2):
        tl.atomic_add(grad + _moved(i, j, k, a, turn, b, turn * even, n0, n1, n2), by_hessian, used)
        tl.atomic_add(grad + _moved(i, j, k, a, turn, b, -turn, n0, n1, n2), -by_hessian, used)
    tl.store(out + s, cost + curvature * bend, s < n)
