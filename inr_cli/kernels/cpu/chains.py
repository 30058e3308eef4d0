"""The forward and backward pass of a `Chain`. A vector of samples passes through all the layers
before the next one starts.

`shape` is (inputs, width), and `layers` [depth, 4] has each layer's `codes`.
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.linalg import copy_rows, scratch
from inr_cli.kernels.cpu.simd import (
    LANES,
    helper,
    inline,
    kernel,
    load,
    peek,
    splat,
    sqrt,
    store,
    write,
)
from inr_cli.kernels.cpu.waves import wave_and_slope
from inr_cli.kernels.reference import NORM_EPSILON

Array = Any  # a contiguous array, as numba sees it
Shape = tuple[int, int]

# A tape has four rows for each layer and for the read-out, with a vector for each of its neurons.
# After a layer's inputs comes the inverse standard deviation of the LayerNorm before it.
_INPUT, _VALUE, _SLOPE, _GRADIENT = range(4)
SPARE = 4  # `_map` works on four columns at a time, so it passes the end of θ and of a tape's row


@inline
def _at(tape: Array, layer: int, part: int) -> int:
    return (4 * layer + part) * tape.shape[1]


@inline
def _map(
    weights: Array, first: int, steps: Shape, tape: Array, source: int, target: int, size: Shape
) -> None:
    """Vector j from `target` = Σ_k weights[first + (k, j)·steps]·(vector k from `source`), for
    (k, j) below `size`."""
    down, across = steps
    for j in range(0, size[1], 4):
        a = b = c = d = splat(0.0)
        for k in range(size[0]):
            h, at = load(tape, source + k * LANES), first + k * down + j * across
            a, b = a + h * peek(weights, at), b + h * peek(weights, at + across)
            c, d = c + h * peek(weights, at + 2 * across), d + h * peek(weights, at + 3 * across)
        store(tape, target + j * LANES, a)
        store(tape, target + (j + 1) * LANES, b)
        store(tape, target + (j + 2) * LANES, c)
        store(tape, target + (j + 3) * LANES, d)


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


@inline
def _hermite(z: Any, theta: Array, first: int, terms: int) -> Any:
    """With T_k = He_k/k!:  Σ a_k·T_k and its derivative Σ a_k·T_(k-1)."""
    before, term, value, slope = splat(0.0), splat(1.0), splat(peek(theta, first)), splat(0.0)
    for k in range(1, terms):
        slope += term * peek(theta, first + k)
        before, term = term, (z * term - before) * (np.float32(1) / np.float32(k))
        value += term * peek(theta, first + k)
    return value, slope


@helper
def forward(
    shape: Shape, layers: Array, theta: Array, x: Array, s: int, tape: Array, out: Array
) -> None:
    """Fills the tape, and out[0], for the vector of samples that starts at s."""
    (fan_in, width), first = shape, 0
    for k in range(fan_in):
        store(tape, k * LANES, load(x, k * x.shape[1] + s))
    for layer in range(len(layers)):
        wave, factors, terms = layers[layer, 0], layers[layer, 1], layers[layer, 3]
        d = factors if factors else 1
        gamma, columns = np.float32(1) / np.sqrt(np.float32(d)), width * d
        values, slopes = _at(tape, layer, _VALUE), _at(tape, layer, _SLOPE)
        _map(theta, first, (columns, 1), tape, _at(tape, layer, _INPUT), values, (fan_in, columns))
        bias, output = first + fan_in * columns, _at(tape, layer + 1, _INPUT)
        own = bias + columns  # the activation's parameters
        for i in range(width):
            h = splat(1.0)
            for c in range(i * d, (i + 1) * d):
                z = load(tape, values + c * LANES) + peek(theta, bias + c)
                value, slope = _hermite(z, theta, own, terms) if terms else wave_and_slope(z, wave)
                store(tape, values + c * LANES, z if terms else value)
                store(tape, slopes + c * LANES, slope)
                h *= value * (gamma * peek(theta, own + c)) + 1.0 if factors else value
            store(tape, output + i * LANES, h)
        if layers[layer, 2]:
            _normalize(tape, output, width)
        first, fan_in = own + (columns if factors else terms), width
    # One chain: a shallow LRNN's terms alternate in sign, and two would each grow large and round.
    result, last = splat(0.0), _at(tape, len(layers), _INPUT)
    for k in range(fan_in):
        result += load(tape, last + k * LANES) * peek(theta, first + k)
    store(out, s, result + peek(theta, first + fan_in))


@inline
def _store_inputs(tape: Array, at: int, count: int, scale: float, x: Array, to: int) -> None:
    """A block's H: its inputs, and then 1 for the bias."""
    for k in range(count):
        store(x, to + k * x.shape[1], load(tape, at + k * LANES) * scale)
    store(x, to + count * x.shape[1], splat(scale))


@inline
def _by_coefficients(tape: Array, layer: int, width: int, terms: int, x: Array, to: int) -> None:
    """A Hermite layer's D:  da_k = Σ_neurons grad·T_k."""
    for k in range(terms):
        store(x, to + k * x.shape[1], splat(0.0))
    for i in range(0, width * LANES, LANES):
        z, before = load(tape, _at(tape, layer, _VALUE) + i), splat(0.0)
        term = load(tape, _at(tape, layer + 1, _GRADIENT) + i)
        for k in range(terms):
            store(x, to + k * x.shape[1], load(x, to + k * x.shape[1]) + term)
            before, term = term, (z * term - before) * (np.float32(1) / np.float32(k + 1))


@helper
def backward(
    shape: Shape,
    layers: Array,
    theta: Array,
    seed: Array,
    s: int,
    tape: Array,
    pairs: Array,
    scales: Array,
    x: Array,
) -> None:
    """Fills the columns of x from s with each block's H·scale and D; see `linalg.factorize`."""
    (inputs, width), depth, block, stride = shape, len(layers), len(pairs) - 1, x.shape[1]
    fan_in = width if depth else inputs
    first = len(theta) - fan_in - 1
    _store_inputs(
        tape, _at(tape, depth, _INPUT), fan_in, scales[block], x, pairs[block, 0] * stride + s
    )
    store(x, pairs[block, 1] * stride + s, load(seed, s))
    for i in range(fan_in):
        store(tape, _at(tape, depth, _GRADIENT) + i * LANES, load(seed, s) * peek(theta, first + i))
    for layer in range(depth - 1, -1, -1):
        factors, terms = layers[layer, 1], layers[layer, 3]
        d, fan_in = factors if factors else 1, width if layer else inputs
        gamma, columns = np.float32(1) / np.sqrt(np.float32(d)), width * d
        values, slopes = _at(tape, layer, _VALUE), _at(tape, layer, _SLOPE)
        gradient, by_own = _at(tape, layer + 1, _GRADIENT), pairs[block - 1, 1] * stride + s
        if layers[layer, 2]:
            _normalize_backward(tape, _at(tape, layer + 1, _INPUT), gradient, width)
        if factors or terms:
            block, first = block - 1, first - (columns if factors else terms)
            store(x, pairs[block, 0] * stride + s, splat(scales[block]))
        if terms:
            _by_coefficients(tape, layer, width, terms, x, by_own)
        for i in range(width):
            for c in range(i * d, (i + 1) * d):
                others = load(tape, gradient + i * LANES)
                if factors:  # ∂h/∂v_c = γ·σ(z_c)·Π_(k≠c) factor_k, and likewise by z_c
                    for k in range(i * d, (i + 1) * d):
                        if k != c:
                            v = gamma * peek(theta, first + k)
                            others *= load(tape, values + k * LANES) * v + 1.0
                    store(x, by_own + c * stride, others * load(tape, values + c * LANES) * gamma)
                    others *= gamma * peek(theta, first + c)
                delta = others * load(tape, slopes + c * LANES)
                store(tape, slopes + c * LANES, delta)
                store(x, (pairs[block - 1, 1] + c) * stride + s, delta)
        block, first = block - 1, first - (fan_in + 1) * columns
        at, to = _at(tape, layer, _INPUT), pairs[block, 0] * stride + s
        _store_inputs(tape, at, fan_in, scales[block], x, to)
        if layer:
            at = _at(tape, layer, _GRADIENT)
            _map(theta, first, (1, columns), tape, slopes, at, (columns, fan_in))


@helper
def new_tape(layers: Array, rows: int) -> Array:
    return scratch(4 * (len(layers) + 1), (rows + SPARE) * LANES)


@kernel
def evaluate(
    theta: Array, points: Array, out: Array, shape: Shape, layers: Array, rows: int
) -> None:
    """θ [networks, parameters] and points [networks, inputs, n] give out [networks, 1, n]."""
    n, tape = points.shape[2], new_tape(layers, rows)
    x, result = scratch(shape[0], n), scratch(1, n)
    weights = scratch(1, theta.shape[1] + SPARE * rows)[0, : theta.shape[1]]
    for network in range(len(theta)):
        copy_rows(points[network], x)
        for k in range(len(weights)):
            weights[k] = theta[network, k]
        for s in range(0, n, LANES):
            forward(shape, layers, weights, x, s, tape, result)
            write(out, network * n + s, n - s, load(result, s))
