# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations, so only its compile-time constants have one.
"""Triton kernels for the activations. They mirror `kernels/cpu/layers.py`, whose comments derive
the gradients. Offsets are 64-bit, since a chunk can hold more than 2³¹ values."""

import triton
import triton.language as tl

from inr_cli.kernels.reference import ROOT_EPSILON, WAVES

SINE, SPDER = tl.constexpr(WAVES.index("sine")), tl.constexpr(WAVES.index("spder"))
EPSILON = tl.constexpr(ROOT_EPSILON)


@triton.jit
def _arctan(u):
    """The CPU kernels' polynomial: Triton's interpreter has no libdevice, and so no `atan`."""
    size = tl.abs(u)
    x = tl.where(size < 1.0, size, 1.0 / tl.maximum(size, 1.0))
    s = x * x
    high = ((s * -4.355317964e-3 + 2.303981958e-2) * s - 5.777313859e-2) * s + 9.794202326e-2
    angle = (((high * s - 0.1397657015) * s + 0.1996270184) * s - 0.3333165889) * s * x + x
    angle = tl.where(size < 1.0, angle, 1.5707963267948966 - angle)
    return tl.where(u < 0, -angle, angle)


@triton.jit
def _wave(u, KIND: tl.constexpr):
    """The value and the derivative."""
    return _from_sine(u, tl.sin(u), tl.cos(u), KIND)


@triton.jit
def _from_sine(u, value, slope, KIND: tl.constexpr):
    if KIND == SPDER:
        root = tl.sqrt_rn(tl.abs(u) + EPSILON)
        slope = slope * root + tl.where(u < 0, -0.5, 0.5) * value / root
        value = value * root
    elif KIND != SINE:
        angle = _arctan(u)
        slope = slope * angle + value / (1.0 + u * u)
        value = value * angle
    return value, slope


@triton.jit
def _row_and_samples(n, BLOCK: tl.constexpr):
    """The grid is flat, as only its first axis may exceed 65,535: a row, and a block within it."""
    program, blocks = tl.program_id(0).to(tl.int64), (n + BLOCK - 1) // BLOCK
    return program // blocks, program % blocks * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def wave_forward(u, out, n, KIND: tl.constexpr, BLOCK: tl.constexpr):
    _, s = _row_and_samples(n, BLOCK)
    value, _slope = _wave(tl.load(u + s, s < n, 0.0), KIND)
    tl.store(out + s, value, s < n)


@triton.jit
def wave_backward(u, grad, du, n, KIND: tl.constexpr, BLOCK: tl.constexpr):
    _, s = _row_and_samples(n, BLOCK)
    _value, slope = _wave(tl.load(u + s, s < n, 0.0), KIND)
    tl.store(du + s, slope * tl.load(grad + s, s < n, 0.0), s < n)


@triton.jit
def product_forward(u, v, out, n, D: tl.constexpr, KIND: tl.constexpr, BLOCK: tl.constexpr):
    neuron, s = _row_and_samples(n, BLOCK)
    result = tl.full([BLOCK], 1.0, tl.float32)
    for j in range(D):
        value, _slope = _wave(tl.load(u + (neuron * D + j) * n + s, s < n, 0.0), KIND)
        result *= 1.0 + value * tl.load(v + neuron * D + j)
    tl.store(out + neuron * n + s, result, s < n)


@triton.jit
def product_backward(
    u, v, grad, du, dv, n,
    D: tl.constexpr, SUMMED: tl.constexpr, KIND: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """`du` holds the prefix products between the two passes. If SUMMED, dv is [neurons, D, blocks]
    of partial sums, which unlike atomic additions give the same result every time."""
    neuron, s = _row_and_samples(n, BLOCK)
    running = tl.load(grad + neuron * n + s, s < n, 0.0)
    for j in range(D):
        at = (neuron * D + j) * n + s
        tl.store(du + at, running, s < n)
        value, _slope = _wave(tl.load(u + at, s < n, 0.0), KIND)
        running *= 1.0 + value * tl.load(v + neuron * D + j)
    tl.debug_barrier()
    running, blocks = tl.full([BLOCK], 1.0, tl.float32), (n + BLOCK - 1) // BLOCK
    for back in range(D):
        row = neuron * D + D - 1 - back
        value, slope = _wave(tl.load(u + row * n + s, s < n, 0.0), KIND)
        others, weight = running * tl.load(du + row * n + s, s < n, 0.0), tl.load(v + row)
        tl.store(du + row * n + s, others * weight * slope, s < n)
        if SUMMED:
            tl.store(dv + row * blocks + tl.program_id(0) % blocks, tl.sum(others * value))
        else:
            tl.store(dv + row * n + s, others * value, s < n)
        running *= 1.0 + value * weight


@triton.jit
def product_layer_forward(
    h, weight, v, out, n, width,
    INPUTS: tl.constexpr, D: tl.constexpr, KIND: tl.constexpr,
    NEURONS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Projects and multiplies in registers, so the r × d pre-activations never reach memory.

    `weight` is [networks, D, INPUTS + 1, width], so that a load runs along the neurons.
    """
    row, s = _row_and_samples(n, BLOCK)
    groups = (width + NEURONS - 1) // NEURONS
    network, r = row // groups, row % groups * NEURONS + tl.arange(0, NEURONS)
    result = tl.full([NEURONS, BLOCK], 1.0, tl.float32)
    for j in range(D):
        columns = weight + (network * D + j) * (INPUTS + 1) * width + r
        bias = tl.load(columns + INPUTS * width, r < width, 0.0)
        u = tl.zeros([NEURONS, BLOCK], tl.float32) + bias[:, None]
        for first in range(0, INPUTS, 16):
            k = first + tl.arange(0, 16)
            a = tl.load(
                columns[:, None] + k[None, :] * width,
                (r < width)[:, None] & (k < INPUTS)[None, :],
                0.0,
            )
            b = tl.load(
                h + (network * INPUTS + k[:, None]) * n + s[None, :],
                (k < INPUTS)[:, None] & (s < n)[None, :],
                0.0,
            )
            u = tl.dot(a, b, u, input_precision="ieee")  # the default, TF32, has 10 bits
        value, _slope = _wave(u, KIND)
        result *= 1.0 + value * tl.load(v + (network * width + r) * D + j, r < width, 0.0)[:, None]
    inside = (r < width)[:, None] & (s < n)[None, :]
    tl.store(out + (network * width + r[:, None]) * n + s[None, :], result, inside)


@triton.jit
def hermite_forward(z, a, out, n, TERMS: tl.constexpr, BLOCK: tl.constexpr):
    """Here n counts all the values of one network."""
    network, s = _row_and_samples(n, BLOCK)
    x = tl.load(z + network * n + s, s < n, 0.0)
    before, term = tl.zeros([BLOCK], tl.float32), tl.full([BLOCK], 1.0, tl.float32)
    result = term * tl.load(a + network * TERMS)
    for k in tl.static_range(1, TERMS):
        before, term = term, (x * term - before) * (1.0 / k)
        result += term * tl.load(a + network * TERMS + k)
    tl.store(out + network * n + s, result, s < n)


@triton.jit
def hermite_backward(
    z, a, grad, dz, da, n,
    WIDTH: tl.constexpr, TERMS: tl.constexpr, PADDED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    network, s = _row_and_samples(n, BLOCK)
    order = tl.arange(0, PADDED)[:, None]
    sums = tl.zeros([PADDED, BLOCK], tl.float32)
    for neuron in range(WIDTH):
        at = (network * WIDTH + neuron) * n + s
        x, term = tl.load(z + at, s < n, 0.0), tl.load(grad + at, s < n, 0.0)
        before, slope = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        sums += tl.where(order == 0, term[None, :], 0.0)
        for k in tl.static_range(1, TERMS):
            slope += term * tl.load(a + network * TERMS + k)
            before, term = term, (x * term - before) * (1.0 / k)
            sums += tl.where(order == k, term[None, :], 0.0)
        tl.store(dz + at, slope, s < n)
    tl.store(
        da + (network * TERMS + order) * n + s[None, :], sums, (order < TERMS) & (s < n)[None, :]
    )
