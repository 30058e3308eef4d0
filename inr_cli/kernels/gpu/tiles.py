# mypy: disable-error-code="no-untyped-def"
"""A whole Levenberg-Marquardt step in one launch, with a program for each tile.

Its twin is `solvers.marquardt.plain_step`. A tile's Gram matrix does not fit a GPU's shared memory,
so it is factored in blocks of BLOCK², in the tile's own part of a scratch array. A barrier stands
between every write there and its reading, which may be another thread's.
"""

import triton
import triton.language as tl

from inr_cli.kernels.gpu.chains import backward, forward


@triton.jit
def _jacobian(stack, pairs, scales, p, s, size, n):
    """Jᵀ, [parameters p, samples s]. `pairs` has each parameter's row of H and of D."""
    inside, rows = (p < size)[:, None] & (s < n)[None, :], pairs + 2 * p
    h = tl.load(stack + tl.load(rows, p < size, 0)[:, None] * n + s[None, :], inside, 0.0)
    d = tl.load(stack + tl.load(rows + 1, p < size, 0)[:, None] * n + s[None, :], inside, 0.0)
    return h * d * tl.load(scales + p, p < size, 0.0)[:, None]


@triton.jit
def _gram(stack, pairs, scales, i, j, size, n, BLOCK: tl.constexpr):
    """Rows i and columns j of the smaller of JᵀJ and JJᵀ."""
    gram = tl.zeros([BLOCK, BLOCK], tl.float32)
    for first in range(0, tl.maximum(size, n), BLOCK):
        k = first + tl.arange(0, BLOCK)
        if size < n:
            left = _jacobian(stack, pairs, scales, i, k, size, n)
            right = tl.trans(_jacobian(stack, pairs, scales, j, k, size, n))
        else:
            left = tl.trans(_jacobian(stack, pairs, scales, k, i, size, n))
            right = _jacobian(stack, pairs, scales, k, j, size, n)
        gram += tl.dot(left, right, input_precision="ieee")
    return gram


@triton.jit
def _inverse_factor(a, BLOCK: tl.constexpr):
    """L⁻¹, where LLᵀ = a. A pivot that is not positive gives NaN."""
    r = tl.arange(0, BLOCK)
    inverse = tl.where(r[:, None] == r[None, :], 1.0, 0.0)
    for k in range(BLOCK):
        column = tl.sum(tl.where(r[None, :] == k, a, 0.0), 1)
        scale = 1.0 / tl.sqrt_rn(tl.sum(tl.where(r == k, column, 0.0)))
        column = tl.where(r > k, column * scale, 0.0)
        row = tl.sum(tl.where(r[:, None] == k, inverse, 0.0), 0) * scale
        a -= column[:, None] * column[None, :]
        inverse = tl.where(r[:, None] == k, row[None, :], inverse - column[:, None] * row[None, :])
    return inverse


@triton.jit
def _factorize(stack, pairs, scales, lower, damping, size, n, padded, BLOCK: tl.constexpr):
    """The Cholesky factor of the shifted Gram matrix, with the inverses of its diagonal blocks."""
    r, order = tl.arange(0, BLOCK), tl.minimum(size, n)
    squares = tl.zeros([BLOCK, BLOCK], tl.float32)
    for p in range(0, size, BLOCK):
        for s in range(0, n, BLOCK):
            part = _jacobian(stack, pairs, scales, p + r, s + r, size, n)
            squares += part * part
    shift = damping * tl.sum(squares) / order
    for j in range(0, padded, BLOCK):
        inverse = tl.zeros([BLOCK, BLOCK], tl.float32)
        for i in range(j, padded, BLOCK):
            a = _gram(stack, pairs, scales, i + r, j + r, size, n, BLOCK)
            for k in range(0, j, BLOCK):
                left = tl.load(lower + (i + r[:, None]) * padded + k + r[None, :])
                right = tl.load(lower + (j + r[None, :]) * padded + k + r[:, None])
                a -= tl.dot(left, right, input_precision="ieee")
            if i == j:
                added = tl.where(j + r < order, shift, 1.0)[:, None]
                inverse = _inverse_factor(a + tl.where(r[:, None] == r[None, :], added, 0.0), BLOCK)
                a = inverse
            else:
                a = tl.dot(a, tl.trans(inverse), input_precision="ieee")
            tl.store(lower + (i + r[:, None]) * padded + j + r[None, :], a)
        tl.debug_barrier()


@triton.jit
def _substitute(lower, vector, padded, TRANSPOSED: tl.constexpr, BLOCK: tl.constexpr):
    """vector = L⁻¹·vector, or L⁻ᵀ·vector."""
    r = tl.arange(0, BLOCK)
    for done in range(0, padded, BLOCK):
        if TRANSPOSED:
            i, first = padded - BLOCK - done, padded - done
            band, across = lower + r[None, :] * padded + i + r[:, None], padded
        else:
            i, first = done, 0
            band, across = lower + (i + r[:, None]) * padded + r[None, :], 1
        rest = tl.load(vector + i + r)
        for k in range(first, first + done, BLOCK):
            rest -= tl.sum(tl.load(band + k * across) * tl.load(vector + k + r)[None, :], 1)
        solution = tl.sum(tl.load(band + i * across) * rest[None, :], 1)
        tl.debug_barrier()
        tl.store(vector + i + r, solution)
        tl.debug_barrier()


@triton.jit
def _transpose_apply(stack, pairs, scales, vector, p, size, n, BLOCK: tl.constexpr):
    """The entries p of Jᵀ·vector."""
    sums = tl.zeros([BLOCK, BLOCK], tl.float32)
    for first in range(0, n, BLOCK):
        s = first + tl.arange(0, BLOCK)
        part = _jacobian(stack, pairs, scales, p, s, size, n)
        sums += part * tl.load(vector + s, s < n, 0.0)[None, :]
    return tl.sum(sums, 1)


@triton.jit
def _move(
    stack, pairs, scales, lower, residual, vector, trial, size, n, padded, BLOCK: tl.constexpr
):
    """Adds the step for `residual` to `trial`."""
    r = tl.arange(0, BLOCK)
    for i in range(0, padded, BLOCK):
        if size < n:
            right = _transpose_apply(stack, pairs, scales, residual, i + r, size, n, BLOCK)
        else:
            right = tl.load(residual + i + r, i + r < n, 0.0)
        tl.store(vector + i + r, right)
    tl.debug_barrier()
    _substitute(lower, vector, padded, False, BLOCK)
    _substitute(lower, vector, padded, True, BLOCK)
    for first in range(0, size, BLOCK):
        p = first + r
        if size < n:
            step = tl.load(vector + p)
        else:
            step = _transpose_apply(stack, pairs, scales, vector, p, size, n, BLOCK)
        moved = tl.load(trial + p, p < size, 0.0) + step * tl.load(scales + p, p < size, 0.0)
        tl.debug_barrier()
        tl.store(trial + p, moved, p < size)
    tl.debug_barrier()


@triton.jit
def _residuals(
    theta, points, y, root_weight, table, stack, tape, residual, n, scored, depth, width,
    KEEP: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Returns the loss, and that of the first rows. If KEEP, it also fills the stack."""
    loss, part = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for first in range(0, n, BLOCK):
        s = first + tl.arange(0, BLOCK)
        output = forward(theta, points, table, stack, tape, s, n, depth, width, KEEP, WIDTH)
        weight = tl.load(root_weight + s, s < n, 0.0)
        error = tl.where(s < n, (tl.load(y + s, s < n, 0.0) - output) * weight, 0.0)
        tl.store(residual + s, error, s < n)
        loss += error * error
        part += tl.where(s < scored, error * error, 0.0)
        if KEEP:
            tl.debug_barrier()
            backward(theta, weight, table, stack, tape, s, n, depth, width, WIDTH)
    tl.debug_barrier()
    return tl.sum(loss), tl.sum(part)


@triton.jit
def _copy(source, target, size, BLOCK: tl.constexpr):
    for first in range(0, size, BLOCK):
        p = first + tl.arange(0, BLOCK)
        tl.store(target + p, tl.load(source + p, p < size, 0.0), p < size)
    tl.debug_barrier()


_SIZES = ["n", "size", "stride", "depth", "width", "rows", "padded", "room", "scored", "solves"]


@triton.jit(do_not_specialize=_SIZES)
def marquardt_step(
    theta, points, y, root_weight, damping, table, pairs, scales, scratch, best, losses,
    n, size, stride, depth, width, rows, padded, room, scored, solves, worthwhile,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The stack has `rows`, the Gram matrix is `padded` to whole blocks, and a tile has `room` in
    the scratch. See `chains.evaluate` and the CPU's kernel for the rest."""
    tile = tl.program_id(0).to(tl.int64)
    points, y, root_weight = points + tile * stride, y + tile * n, root_weight + tile * n
    lower, best = scratch + tile * room, best + tile * size
    vector = lower + padded * padded
    stack = vector + padded
    tape = stack + rows * n
    residual = tape + rows * n
    trial = residual + n
    _copy(theta + tile * size, best, size, BLOCK)
    _copy(best, trial, size, BLOCK)
    before, own = _residuals(
        trial, points, y, root_weight, table, stack, tape, residual, n, scored, depth, width,
        True, WIDTH, BLOCK,
    )  # fmt: skip
    _factorize(stack, pairs, scales, lower, tl.load(damping + tile), size, n, padded, BLOCK)
    least, previous, left = before, before * 0.0 + float("inf"), solves
    while left > 0:
        _move(stack, pairs, scales, lower, residual, vector, trial, size, n, padded, BLOCK)
        loss, part = _residuals(
            trial, points, y, root_weight, table, stack, tape, residual, n, scored, depth, width,
            False, WIDTH, BLOCK,
        )  # fmt: skip
        if loss < least:
            least, own = loss, part
            _copy(trial, best, size, BLOCK)
        left = tl.where(loss < worthwhile * previous, left - 1, 0)
        previous = loss
    tl.store(losses + 3 * tile, before)
    tl.store(losses + 3 * tile + 1, least)
    tl.store(losses + 3 * tile + 2, own)


@triton.jit(do_not_specialize=_SIZES[:6])
def gradient(
    theta, points, seed, table, pairs, ones, scratch, out, n, size, stride, depth, width, rows,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Of Σ seed·output by θ, for descent. It is the sum of J's rows, whose scales are `ones`."""
    tile, r = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    theta, points, seed = theta + tile * size, points + tile * stride, seed + tile * n
    stack = scratch + tile * 2 * rows * n
    tape = stack + rows * n
    for first in range(0, n, BLOCK):
        s = first + r
        forward(theta, points, table, stack, tape, s, n, depth, width, True, WIDTH)
        tl.debug_barrier()
        backward(
            theta, tl.load(seed + s, s < n, 0.0), table, stack, tape, s, n, depth, width, WIDTH
        )
    tl.debug_barrier()
    for p in range(0, size, BLOCK):
        sums = tl.zeros([BLOCK, BLOCK], tl.float32)
        for start in range(0, n, BLOCK):
            sums += _jacobian(stack, pairs, ones, p + r, start + r, size, n)
        tl.store(out + tile * size + p + r, tl.sum(sums, 1), p + r < size)
