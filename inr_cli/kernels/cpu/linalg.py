"""The Levenberg-Marquardt step of many small networks, one network at a time and all in cache.

Matrices are rows of a scratch array whose length is padded to whole vectors. One micro-kernel,
`_block`, does nearly all the arithmetic, for the Gram matrix and its Cholesky factor alike.
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.simd import (
    LANES,
    helper,
    inline,
    kernel,
    load,
    macro,
    peek,
    poke,
    read,
    splat,
    store,
    total,
    write,
)

Array = Any  # a contiguous float32 array, as numba sees it
BAND = 128  # rows of a Jacobian at a time: all of a volume's tile would not stay in cache


@helper
def scratch(rows: int, columns: int) -> Array:
    """Zeros, aligned to a cache line. The spare 16 columns keep rows out of one cache set."""
    stride = -(-columns // LANES) * LANES + 16
    flat = np.zeros(rows * stride + 16, np.float32)
    start = (-flat.ctypes.data % 64) // 4
    return flat[start : start + rows * stride].reshape(rows, stride)


@inline
def _block(x: Array, first: int, last: int, i: int, j: int) -> Any:
    """Rows i..i+3 and columns j..j+LANES-1 of XᵀX, for X = x[first:last]."""
    a = b = c = d = splat(0.0)
    for row in range(first * x.shape[1], last * x.shape[1], x.shape[1]):
        right = load(x, row + j)
        a += right * peek(x, row + i)
        b += right * peek(x, row + i + 1)
        c += right * peek(x, row + i + 2)
        d += right * peek(x, row + i + 3)
    return a, b, c, d


@inline
def _store_block(matrix: Array, i: int, j: int, a: Any, b: Any, c: Any, d: Any) -> None:
    stride = matrix.shape[1]
    store(matrix, i * stride + j, a)
    store(matrix, (i + 1) * stride + j, b)
    store(matrix, (i + 2) * stride + j, c)
    store(matrix, (i + 3) * stride + j, d)


@inline
def _dot(x: Array, x_row: int, y: Array, y_row: int, first: int, last: int) -> float:
    sums = splat(0.0)
    for j in range(first - first % LANES, last, LANES):
        sums += load(x, x_row * x.shape[1] + j) * load(y, y_row * y.shape[1] + j)
    return total(sums)


@inline
def _add_row(x: Array, row: int, factor: float, y: Array, first: int, last: int) -> None:
    """y[0] += factor · x[row], on the whole vectors that cover first..last-1."""
    for j in range(first - first % LANES, last, LANES):
        store(y, j, load(y, j) + load(x, row * x.shape[1] + j) * factor)


@helper
def _sample_gram(x: Array, pairs: Array, n: int, gram: Array) -> None:
    """The upper triangle of JJᵀ = Σ (HᵀH) ⊙ (DᵀD)."""
    for j in range(0, n, LANES):
        for i in range(0, min(j + LANES, n), 4):
            a = b = c = d = splat(0.0)
            for pair in range(len(pairs)):
                h = _block(x, pairs[pair, 0], pairs[pair, 1], i, j)
                e = _block(x, pairs[pair, 1], pairs[pair, 2], i, j)
                a, b, c, d = a + h[0] * e[0], b + h[1] * e[1], c + h[2] * e[2], d + h[3] * e[3]
            _store_block(gram, i, j, a, b, c, d)


@helper
def _add_parameter_gram(jacobian: Array, rows: int, size: int, gram: Array) -> None:
    """Adds the upper triangle of JᵀJ, for the first rows of J."""
    stride = gram.shape[1]
    for j in range(0, size, LANES):
        for i in range(0, min(j + LANES, size), 4):
            a, b, c, d = _block(jacobian, 0, rows, i, j)
            at = i * stride + j
            a, b = load(gram, at) + a, load(gram, at + stride) + b
            c, d = load(gram, at + 2 * stride) + c, load(gram, at + 3 * stride) + d
            _store_block(gram, i, j, a, b, c, d)


@helper
def _cholesky(u: Array, size: int) -> None:
    """Overwrite the upper triangle of A with U, UᵀU = A. A pivot that is not positive gives NaN."""
    stride = u.shape[1]
    for i in range(0, size, 4):
        start = i - i % LANES
        for j in range(start, size, LANES):
            a, b, c, d = _block(u, 0, i, i, j)
            at = i * stride + j
            a, b = load(u, at) - a, load(u, at + stride) - b
            c, d = load(u, at + 2 * stride) - c, load(u, at + 3 * stride) - d
            _store_block(u, i, j, a, b, c, d)
        # Factor the 4×4 block on the diagonal; p, q, r and s are its inverse pivots.
        one = np.float32(1)
        p = one / np.sqrt(u[i, i])
        pq, pr, ps = u[i, i + 1] * p, u[i, i + 2] * p, u[i, i + 3] * p
        q = one / np.sqrt(u[i + 1, i + 1] - pq * pq)
        qr, qs = (u[i + 1, i + 2] - pq * pr) * q, (u[i + 1, i + 3] - pq * ps) * q
        r = one / np.sqrt(u[i + 2, i + 2] - pr * pr - qr * qr)
        rs = (u[i + 2, i + 3] - pr * ps - qr * qs) * r
        s = one / np.sqrt(u[i + 3, i + 3] - ps * ps - qs * qs - rs * rs)
        for j in range(start, size, LANES):
            at = i * stride + j
            a = load(u, at) * p
            b = (load(u, at + stride) - a * pq) * q
            c = (load(u, at + 2 * stride) - a * pr - b * qr) * r
            d = (load(u, at + 3 * stride) - a * ps - b * qs - c * rs) * s
            _store_block(u, i, j, a, b, c, d)


@inline
def _clear(x: Array) -> None:
    size = x.shape[0] * x.shape[1]
    for at in range(0, size, LANES):
        write(x, at, size - at, splat(0.0))


@helper
def _substitute(u: Array, size: int, right: Array, work: Array) -> None:
    """work[0] = (UᵀU)⁻¹ right[0]. Destroys `right` and the rest of `work`."""
    _clear(work)  # so the dot products below ignore whatever lies left of the diagonal
    for i in range(size):
        work[1, i] = right[0, i] / u[i, i]
        _add_row(u, i, -work[1, i], right, i, size)
    for i in range(size - 1, -1, -1):
        work[0, i] = (work[1, i] - _dot(u, i, work, 0, i, size)) / u[i, i]


@helper
def _transpose_apply(x: Array, pairs: Array, n: int, dual: Array, work: Array, out: Array) -> None:
    """out = Jᵀ dual[0]. Destroys work[2]."""
    at = 0
    for pair in range(len(pairs)):
        for h in range(pairs[pair, 0], pairs[pair, 1]):
            for j in range(0, n, LANES):
                store(work, 2 * work.shape[1] + j, load(x, h * x.shape[1] + j) * load(dual, j))
            for d in range(pairs[pair, 1], pairs[pair, 2]):
                out[at] = _dot(x, d, work, 2, 0, n)
                at += 1


@helper
def _fill_jacobian(x: Array, pairs: Array, start: int, rows: int, jacobian: Array) -> None:
    """Some rows of J, from `start`. Row s is the outer products H[:, s] ⊗ D[:, s], side by side."""
    column, stride = 0, jacobian.shape[1]
    for pair in range(len(pairs)):
        for h in range(pairs[pair, 0], pairs[pair, 1]):
            for d in range(pairs[pair, 1], pairs[pair, 2]):
                left, right = h * x.shape[1] + start, d * x.shape[1] + start
                for s in range(rows):
                    poke(jacobian, s * stride + column, peek(x, left + s) * peek(x, right + s))
                column += 1


@inline
def copy_rows(source: Array, target: Array) -> None:
    rows, n = source.shape
    for row in range(rows):
        for j in range(0, n, LANES):
            store(target, row * target.shape[1] + j, read(source, row * n + j, n - j))


@macro
def factorize(x: Array, pairs: Array, n: int, damping: float, jacobian: Array, u: Array) -> None:
    """The Cholesky factor of JᵀJ + shift·I if `jacobian` has rows to fill, else of JJᵀ + shift·I.

    x stacks every H and D. A line (a, b, c) of `pairs` says that H is rows a..b-1 and D is rows
    b..c-1. u has three spare rows.
    """
    size = len(u) - 3
    if len(jacobian):
        _clear(u)
        for start in range(0, n, len(jacobian)):
            rows = min(len(jacobian), n - start)
            _fill_jacobian(x, pairs, start, rows, jacobian)
            _add_parameter_gram(jacobian, rows, size, u)
    else:
        _sample_gram(x, pairs, n, u)
    trace = np.float32(0)
    for i in range(size):
        trace += u[i, i]
    for i in range(size):
        u[i, i] += damping * trace / np.float32(size)
    for i in range(size, -(-size // 4) * 4):
        u[i, i] = 1
    _cholesky(u, size)


@macro
def solve(x: Array, pairs: Array, n: int, u: Array, error: Array, work: Array, out: Array) -> None:
    """The step for the residual error[0], which is destroyed. `work` is three rows of n."""
    size = len(u) - 3
    if size < n:
        _transpose_apply(x, pairs, n, error, work, out)
        for i in range(size):
            error[0, i] = out[i]
        _substitute(u, size, error, work)
        for i in range(size):
            out[i] = work[0, i]
    else:
        _substitute(u, size, error, work)
        _transpose_apply(x, pairs, n, work, work, out)


@kernel
def factorize_each(factors: Array, damping: Array, u: Array, pairs: Array) -> None:
    """factors [networks, rows, n] give u [networks, size + 3, stride], which starts as zeros."""
    n, size = factors.shape[2], u.shape[1] - 3
    x, jacobian = scratch(factors.shape[1], n), scratch(BAND if size < n else 0, size)
    for network in range(len(u)):
        copy_rows(factors[network], x)
        factorize(x, pairs, n, damping[network], jacobian, u[network])


@kernel
def solve_each(factors: Array, u: Array, residual: Array, out: Array, pairs: Array) -> None:
    """residual [networks, 1, n] gives out [networks, parameters]."""
    n = factors.shape[2]
    x, error, work = scratch(factors.shape[1], n), scratch(1, n), scratch(3, n)
    for network in range(len(u)):
        copy_rows(factors[network], x)
        copy_rows(residual[network], error)
        solve(x, pairs, n, u[network], error, work, out[network])
