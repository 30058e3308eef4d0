"""Fused activations, forward and backward. Vectors run along the samples, the last axis.

Every kernel works on a range of its arrays' first axis, so that threads can share one call.
A backward kernel recomputes what it needs from the layer's input: nothing else is stored.
"""

from typing import Any

import numpy as np

from inr_cli.kernels.cpu.linalg import scratch
from inr_cli.kernels.cpu.simd import (
    LANES,
    inline,
    kernel,
    load,
    read,
    splat,
    sqrt,
    store,
    total,
    write,
)
from inr_cli.kernels.cpu.waves import wave_and_slope
from inr_cli.kernels.reference import NORM_EPSILON

Array = Any  # a contiguous float32 array, as numba sees it


@kernel
def wave_forward(u: Array, out: Array, kind: int) -> None:
    for at in range(0, u.size, LANES):
        write(out, at, u.size - at, wave_and_slope(read(u, at, u.size - at), kind)[0])


@kernel
def wave_backward(u: Array, grad: Array, du: Array, kind: int) -> None:
    for at in range(0, u.size, LANES):
        left = u.size - at
        write(du, at, left, read(grad, at, left) * wave_and_slope(read(u, at, left), kind)[1])


@kernel
def product_forward(u: Array, v: Array, out: Array, kind: int) -> None:
    """u [neurons, d, n] and v [neurons, d] give out [neurons, n]. u is read in memory order, as
    the hardware cannot prefetch d rows at once."""
    neurons, d, n = u.shape
    for neuron in range(neurons):
        for j in range(d):
            weight = splat(v[neuron, j])
            for s in range(0, n, LANES):
                value = wave_and_slope(read(u, (neuron * d + j) * n + s, n - s), kind)[0]
                before = read(out, neuron * n + s, n - s) if j else splat(1.0)
                write(out, neuron * n + s, n - s, before * (value * weight + 1.0))


@kernel
def product_backward(u: Array, v: Array, grad: Array, du: Array, dv: Array, kind: int) -> None:
    """With o_j = grad·Π_(k≠j) factor_k:  du_j = o_j·v_j·σ'(u_j)  and  dv_j = o_j·σ(u_j).

    o_j comes from prefix and suffix products, because a factor can be zero.
    dv is [neurons, d, n], or [neurons, d, 1] for its sum over the samples.
    """
    neurons, d, n = u.shape
    values, slopes, prefixes, suffix = (
        scratch(d, n),
        scratch(d, n),
        scratch(d + 1, n),
        scratch(1, n),
    )
    stride, summed = values.shape[1], dv.shape[2] == 1
    for neuron in range(neurons):
        for s in range(0, n, LANES):
            store(prefixes, s, read(grad, neuron * n + s, n - s))
            store(suffix, s, splat(1.0))
        for j in range(d):
            weight, row, own = splat(v[neuron, j]), (neuron * d + j) * n, j * stride
            for s in range(0, n, LANES):
                value, slope = wave_and_slope(read(u, row + s, n - s), kind)
                store(values, own + s, value)
                store(slopes, own + s, slope * weight)
                store(prefixes, own + stride + s, load(prefixes, own + s) * (value * weight + 1.0))
        for j in range(d - 1, -1, -1):
            weight, row, own = splat(v[neuron, j]), (neuron * d + j) * n, j * stride
            sums = splat(0.0)
            for s in range(0, n, LANES):
                value, others = load(values, own + s), load(prefixes, own + s) * load(suffix, s)
                write(du, row + s, n - s, others * load(slopes, own + s))
                store(suffix, s, load(suffix, s) * (value * weight + 1.0))
                sums += others * value
                if not summed:
                    write(dv, row + s, n - s, others * value)
            if summed:
                dv[neuron, j, 0] = total(sums)


@kernel
def hermite_forward(z: Array, a: Array, out: Array) -> None:
    """z [networks, width, n] and a [networks, degree + 1]."""
    size = z.shape[1] * z.shape[2]
    for network in range(len(z)):
        for s in range(0, size, LANES):
            x = read(z, network * size + s, size - s)
            before, term, result = splat(0.0), splat(1.0), splat(a[network, 0])
            for k in range(1, a.shape[1]):
                before, term = term, (x * term - before) * (np.float32(1) / np.float32(k))
                result += term * a[network, k]
            write(out, network * size + s, size - s, result)


@kernel
def hermite_backward(z: Array, a: Array, grad: Array, dz: Array, da: Array) -> None:
    """With T_k = He_k/k!:  dz = grad·Σ a_k·T_(k-1)  and  da_k = Σ_neurons grad·T_k."""
    networks, width, n = z.shape
    terms = a.shape[1]
    sums = np.empty(terms * LANES, np.float32)
    for network in range(networks):
        for s in range(0, n, LANES):
            sums[:] = 0
            for at in range(network * width * n + s, (network + 1) * width * n, n):
                x, term = read(z, at, n - s), read(grad, at, n - s)
                before = slope = splat(0.0)
                store(sums, 0, load(sums, 0) + term)
                for k in range(1, terms):
                    slope += term * a[network, k]
                    before, term = term, (x * term - before) * (np.float32(1) / np.float32(k))
                    store(sums, k * LANES, load(sums, k * LANES) + term)
                write(dz, at, n - s, slope)
            for k in range(terms):
                write(da, (network * terms + k) * n + s, n - s, load(sums, k * LANES))


@inline
def _moments(h: Array, first: int, last: int, n: int, left: int) -> Any:
    """The mean and the inverse standard deviation over the features."""
    mean = variance = splat(0.0)
    share = np.float32(1) / np.float32(h.shape[1])
    for at in range(first, last, n):
        mean += read(h, at, left)
    mean *= share
    for at in range(first, last, n):
        centred = read(h, at, left) - mean
        variance += centred * centred
    return mean, 1.0 / sqrt(variance * share + NORM_EPSILON)


@kernel
def normalize_forward(h: Array, out: Array) -> None:
    networks, width, n = h.shape
    for network in range(networks):
        for s in range(0, n, LANES):
            first, last = network * width * n + s, (network + 1) * width * n
            mean, scale = _moments(h, first, last, n, n - s)
            for at in range(first, last, n):
                write(out, at, n - s, (read(h, at, n - s) - mean) * scale)


@kernel
def normalize_backward(h: Array, grad: Array, dh: Array) -> None:
    """With y the output:  dh = (grad - mean(grad) - y·mean(grad·y))/σ."""
    networks, width, n = h.shape
    for network in range(networks):
        for s in range(0, n, LANES):
            first, last = network * width * n + s, (network + 1) * width * n
            mean, scale = _moments(h, first, last, n, n - s)
            grad_mean = tilt = splat(0.0)
            for at in range(first, last, n):
                grad_mean += read(grad, at, n - s)
                tilt += read(grad, at, n - s) * (read(h, at, n - s) - mean)
            grad_mean, tilt = grad_mean / width, tilt * scale * scale / width
            for at in range(first, last, n):
                centred = read(h, at, n - s) - mean
                write(dh, at, n - s, (read(grad, at, n - s) - grad_mean - centred * tilt) * scale)
