"""A whole Levenberg-Marquardt step for networks that are a `Chain`, one tile at a time in cache.

Its twin is `solvers.marquardt.plain_step`.
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.chains import SPARE, Shape, backward, forward, new_tape
from inr_cli.kernels.cpu.linalg import BAND, copy_rows, factorize, scratch, solve
from inr_cli.kernels.cpu.simd import LANES, inline, kernel, load, read, splat, store, total

Array = Any  # a contiguous array, as numba sees it


@inline
def _to_residuals(output: Array, y: Array, root_weight: Array, n: int, scored: int) -> Any:
    """In place. Returns the loss, and that of the first rows."""
    loss = part = splat(0.0)
    for s in range(0, n, LANES):
        residual = (load(y, s) - load(output, s)) * load(root_weight, s)
        store(output, s, residual)
        loss += residual * residual
        if s < scored:
            part += residual * read(output, s, scored - s)
    return total(loss), total(part)


@kernel
def marquardt_step(
    theta: Array,
    points: Array,
    y: Array,
    root_weight: Array,
    damping: Array,
    losses: Array,
    shape: Shape,
    layers: Array,
    rows: int,
    pairs: Array,
    scales: Array,
    column_scales: Array,
    scored: int,
    solves: int,
    worthwhile: float,
) -> None:
    """Replaces θ [tiles, parameters] by the best of the trials, and fills losses [tiles, 3].
    points are [tiles, inputs, n], y and root_weight [tiles, 1, n]."""
    n, parameters = points.shape[2], theta.shape[1]
    size, tape = n if n < parameters else parameters, new_tape(layers, rows)
    coordinates, wanted, weight = scratch(shape[0], n), scratch(1, n), scratch(1, n)
    x, u = scratch(pairs[-1, 2], n), scratch(size + 3, size)
    jacobian, error, work = scratch(BAND if size < n else 0, size), scratch(1, n), scratch(3, n)
    trial = scratch(1, parameters + SPARE * rows)[0, :parameters]
    step = scratch(1, parameters)[0]
    for tile in range(len(theta)):
        copy_rows(points[tile], coordinates)
        copy_rows(y[tile], wanted)
        copy_rows(root_weight[tile], weight)
        for k in range(parameters):
            trial[k] = theta[tile, k]
        for s in range(0, n, LANES):
            forward(shape, layers, trial, coordinates, s, tape, error)
            backward(shape, layers, trial, weight, s, tape, pairs, scales, x)
        losses[tile, 0], losses[tile, 2] = _to_residuals(error, wanted, weight, n, scored)
        losses[tile, 1], previous = losses[tile, 0], np.float32(np.inf)
        factorize(x, pairs, n, damping[tile], jacobian, u)
        for _ in range(solves):
            solve(x, pairs, n, u, error, work, step)
            for k in range(parameters):
                trial[k] += step[k] * column_scales[k]
            for s in range(0, n, LANES):
                forward(shape, layers, trial, coordinates, s, tape, error)
            loss, part = _to_residuals(error, wanted, weight, n, scored)
            if loss < losses[tile, 1]:
                losses[tile, 1], losses[tile, 2] = loss, part
                for k in range(parameters):
                    theta[tile, k] = trial[k]
            if not loss < worthwhile * previous:
                break
            previous = loss
