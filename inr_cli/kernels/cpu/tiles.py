"""A whole Levenberg-Marquardt step for networks that are a `Chain`, one tile at a time in cache.

Its twin is `solvers.marquardt.plain_step`. A vector of samples passes through all the layers before
the next one starts. `shape` is (inputs, depth, width, factors, wave, normalized).
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.linalg import BAND, copy_rows, factorize, scratch, solve
from inr_cli.kernels.cpu.simd import LANES, inline, kernel, load, peek, splat, sqrt, store, total
from inr_cli.kernels.cpu.waves import wave_and_slope
from inr_cli.kernels.reference import NORM_EPSILON

Array = Any  # a contiguous float32 array, as numba sees it
Shape = tuple[int, int, int, int, int, int]

# A tape is [depth + 1, 4, rows·LANES]. For each layer it holds these, a vector for each row. The
# last row of a layer's inputs is the inverse standard deviation of the LayerNorm before it.
_INPUT, _VALUE, _SLOPE, _GRADIENT = range(4)


@inline
def _at(tape: Array, layer: int, part: int) -> int:
    return (4 * layer + part) * tape.shape[2]


@inline
def _combine(weights: Array, first: int, step: int, tape: Array, at: int, count: int) -> Any:
    """Σ_k weights[first + k·step]·(vector k from `at`), in two chains to hide the latency."""
    even = odd = splat(0.0)
    for k in range(0, count - 1, 2):
        even += load(tape, at + k * LANES) * peek(weights, first + k * step)
        odd += load(tape, at + (k + 1) * LANES) * peek(weights, first + (k + 1) * step)
    if count % 2:
        even += load(tape, at + (count - 1) * LANES) * peek(weights, first + (count - 1) * step)
    return even + odd


@inline
def _normalize(tape: Array, at: int, width: int) -> None:
    mean = variance = splat(0.0)
    share = np.float32(1) / np.float32(width)
    for i in range(width):
        mean += load(tape, at + i * LANES) * share
    for i in range(width):
        centred = load(tape, at + i * LANES) - mean
        variance += centred * centred
    inverse = 1.0 / sqrt(variance * share + NORM_EPSILON)
    for i in range(width):
        store(tape, at + i * LANES, (load(tape, at + i * LANES) - mean) * inverse)
    store(tape, at + width * LANES, inverse)


@inline
def _normalize_backward(tape: Array, output: int, gradient: int, width: int) -> None:
    """With y the output:  dh = (grad - mean(grad) - y·mean(grad·y))/σ."""
    mean = tilt = splat(0.0)
    share = np.float32(1) / np.float32(width)
    for i in range(0, width * LANES, LANES):
        mean += load(tape, gradient + i) * share
        tilt += load(tape, gradient + i) * load(tape, output + i) * share
    inverse = load(tape, output + width * LANES)
    for i in range(0, width * LANES, LANES):
        centred = load(tape, gradient + i) - mean - load(tape, output + i) * tilt
        store(tape, gradient + i, centred * inverse)


@kernel
def _forward(shape: Shape, theta: Array, x: Array, s: int, tape: Array, out: Array) -> None:
    """Fills the tape, and out[0], for the vector of samples that starts at s."""
    inputs, depth, width, factors, wave, normalized = shape
    d, fan_in, first = max(factors, 1), inputs, 0
    gamma, columns = np.float32(d**-0.5), width * d
    for k in range(inputs):
        store(tape, k * LANES, load(x, k * x.shape[1] + s))
    for layer in range(depth):
        bias, output = first + fan_in * columns, _at(tape, layer + 1, _INPUT)
        for i in range(width):
            h = splat(1.0)
            for c in range(i * d, (i + 1) * d):
                z = _combine(theta, first + c, columns, tape, _at(tape, layer, _INPUT), fan_in)
                value, slope = wave_and_slope(z + peek(theta, bias + c), wave)
                store(tape, _at(tape, layer, _VALUE) + c * LANES, value)
                store(tape, _at(tape, layer, _SLOPE) + c * LANES, slope)
                h *= value * (gamma * peek(theta, bias + columns + c)) + 1.0 if factors else value
            store(tape, output + i * LANES, h)
        if normalized:
            _normalize(tape, output, width)
        first, fan_in = bias + (2 if factors else 1) * columns, width
    # One chain: a shallow LRNN's terms alternate in sign, and two would each grow large and round.
    result = splat(0.0)
    for k in range(fan_in):
        result += load(tape, _at(tape, depth, _INPUT) + k * LANES) * peek(theta, first + k)
    store(out, s, result + peek(theta, first + fan_in))


@inline
def _store_inputs(
    tape: Array, at: int, count: int, scale: float, x: Array, row: int, s: int
) -> None:
    """A block's H: its inputs, and then 1 for the bias."""
    for k in range(count):
        store(x, (row + k) * x.shape[1] + s, load(tape, at + k * LANES) * scale)
    store(x, (row + count) * x.shape[1] + s, splat(scale))


@kernel
def _backward(
    shape: Shape,
    theta: Array,
    seed: Array,
    s: int,
    tape: Array,
    pairs: Array,
    scales: Array,
    x: Array,
) -> None:
    """Fills the columns of x from s with each block's H·scale and D; see `linalg.factorize`."""
    inputs, depth, width, factors, _, normalized = shape
    d, fan_in, block, stride = (
        max(factors, 1),
        width if depth else inputs,
        len(pairs) - 1,
        x.shape[1],
    )
    gamma, columns, first = np.float32(d**-0.5), width * d, len(theta) - fan_in - 1
    _store_inputs(tape, _at(tape, depth, _INPUT), fan_in, scales[block], x, pairs[block, 0], s)
    store(x, pairs[block, 1] * stride + s, load(seed, s))
    for i in range(fan_in):
        store(tape, _at(tape, depth, _GRADIENT) + i * LANES, load(seed, s) * peek(theta, first + i))
    for layer in range(depth - 1, -1, -1):
        gradient, fan_in = _at(tape, layer + 1, _GRADIENT), width if layer else inputs
        values, slopes = _at(tape, layer, _VALUE), _at(tape, layer, _SLOPE)
        if normalized:
            _normalize_backward(tape, _at(tape, layer + 1, _INPUT), gradient, width)
        if factors:
            block, first = block - 1, first - columns
            _store_inputs(tape, 0, 0, scales[block], x, pairs[block, 0], s)
        for i in range(width):
            for c in range(i * d, (i + 1) * d):
                others = load(tape, gradient + i * LANES)
                if factors:  # ∂h/∂v_c = γ·σ(z_c)·Π_(k≠c) factor_k, and likewise by z_c
                    for k in range(i * d, (i + 1) * d):
                        if k != c:
                            v = gamma * peek(theta, first + k)
                            others *= load(tape, values + k * LANES) * v + 1.0
                    by_v = others * load(tape, values + c * LANES) * gamma
                    store(x, (pairs[block, 1] + c) * stride + s, by_v)
                    others *= gamma * peek(theta, first + c)
                delta = others * load(tape, slopes + c * LANES)
                store(tape, slopes + c * LANES, delta)
                store(x, (pairs[block - 1, 1] + c) * stride + s, delta)
        block, first = block - 1, first - (fan_in + 1) * columns
        _store_inputs(tape, _at(tape, layer, _INPUT), fan_in, scales[block], x, pairs[block, 0], s)
        for k in range(fan_in if layer else 0):
            by_input = _combine(theta, first + k * columns, 1, tape, slopes, columns)
            store(tape, _at(tape, layer, _GRADIENT) + k * LANES, by_input)


@inline
def _to_residuals(output: Array, y: Array, root_weight: Array, n: int) -> float:
    """In place. Returns the loss."""
    loss = splat(0.0)
    for s in range(0, n, LANES):
        residual = (load(y, s) - load(output, s)) * load(root_weight, s)
        store(output, s, residual)
        loss += residual * residual
    return total(loss)


@kernel
def marquardt_step(
    theta: Array,
    points: Array,
    y: Array,
    root_weight: Array,
    damping: Array,
    losses: Array,
    shape: Shape,
    pairs: Array,
    scales: Array,
    column_scales: Array,
    solves: int,
    worthwhile: float,
) -> None:
    """Replaces θ [tiles, parameters] by the best of the trials, and fills losses [tiles, 2] with
    the loss before and after. points are [tiles, inputs, n], y and root_weight [tiles, 1, n]."""
    inputs, depth, width, factors = shape[:4]
    n, parameters = points.shape[2], theta.shape[1]
    size, rows = min(n, parameters), max(inputs, width * max(factors, 1)) + 1
    tape = scratch(1, 4 * (depth + 1) * rows * LANES)[0, :-16].reshape(depth + 1, 4, rows * LANES)
    coordinates, wanted, weight, error = (
        scratch(inputs, n),
        scratch(1, n),
        scratch(1, n),
        scratch(1, n),
    )
    x, u, jacobian = (
        scratch(pairs[-1, 2], n),
        scratch(size + 3, size),
        scratch(BAND if size < n else 0, size),
    )
    trial, step = np.empty(parameters, np.float32), np.empty(parameters, np.float32)
    for tile in range(len(theta)):
        copy_rows(points[tile], coordinates)
        copy_rows(y[tile], wanted)
        copy_rows(root_weight[tile], weight)
        for k in range(parameters):
            trial[k] = theta[tile, k]
        for s in range(0, n, LANES):
            _forward(shape, trial, coordinates, s, tape, error)
            if solves:
                _backward(shape, trial, weight, s, tape, pairs, scales, x)
        losses[tile, 0] = losses[tile, 1] = _to_residuals(error, wanted, weight, n)
        if solves:
            factorize(x, pairs, n, damping[tile], jacobian, u)
        previous = np.float32(np.inf)
        for _ in range(solves):
            solve(x, pairs, n, u, error, step)
            for k in range(parameters):
                trial[k] += step[k] * column_scales[k]
            for s in range(0, n, LANES):
                _forward(shape, trial, coordinates, s, tape, error)
            loss = _to_residuals(error, wanted, weight, n)
            if loss < losses[tile, 1]:
                losses[tile, 1] = loss
                for k in range(parameters):
                    theta[tile, k] = trial[k]
            if not loss < worthwhile * previous:
                break
            previous = loss
