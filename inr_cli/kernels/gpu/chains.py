# mypy: disable-error-code="no-untyped-def"
"""The forward and backward pass of a `Chain`, as in `kernels/cpu/chains.py`, for one network and a
block of samples s. Activations are [WIDTH, BLOCK], with zeros beyond the network's own width.

The layers are data and no constants, so all the rungs of a ladder share a few compiled kernels.
`table` has a line for each layer and one for the read-out; see `ops._tables`.
"""

import triton
import triton.language as tl

from inr_cli.kernels.gpu.layers import SPDER, _from_sine, _row_and_samples
from inr_cli.kernels.reference import NORM_EPSILON, WAVES

EPSILON, ARCTAN = tl.constexpr(NORM_EPSILON), tl.constexpr(WAVES.index("arctan"))
LINE = tl.constexpr(7)


@triton.jit
def _place(table, layer):
    """Its inputs, its first weight in θ, and the first row of its H in the stack."""
    line = table + LINE * layer
    return tl.load(line + 4), tl.load(line + 5), tl.load(line + 6)


@triton.jit
def _factor(z, own, c, live, line):
    """One factor of each neuron, and its derivatives by z and by v. c is its column, `own` points
    at the activation's parameters, and `line` at the layer's codes."""
    wave, factors, terms = tl.load(line), tl.load(line + 1), tl.load(line + 3)
    value, slope, by_v = tl.zeros_like(z), tl.zeros_like(z), tl.zeros_like(z)
    if terms > 0:
        before, term = tl.zeros_like(z), tl.zeros_like(z) + 1.0
        for k in range(terms):
            a = tl.load(own + k)
            value, slope = value + a * term, slope + a * before
            before, term = term, (z * term - before) / (k + 1)
    else:
        value, slope = tl.sin(z), tl.cos(z)
        if wave == SPDER:
            value, slope = _from_sine(z, value, slope, SPDER)
        elif wave == ARCTAN:
            value, slope = _from_sine(z, value, slope, ARCTAN)
    if factors > 0:
        gamma = 1.0 / tl.sqrt_rn(factors.to(tl.float32))
        v = gamma * tl.load(own + c, live, 0.0)[:, None]
        by_v, value, slope = gamma * value, 1.0 + v * value, v * slope
    return value, slope, by_v


@triton.jit
def _normalized(h, live, width):
    """And the inverse standard deviation."""
    centred = tl.where(live[:, None], h - tl.sum(h, 0)[None, :] / width, 0.0)
    inverse = 1.0 / tl.sqrt_rn(tl.sum(centred * centred, 0) / width + EPSILON)
    return centred * inverse[None, :], inverse


@triton.jit
def _keep_inputs(stack, row, h, fan_in, r, s, n):
    """A block's H: its inputs, and then 1 for the bias."""
    tl.store(
        stack + (row + r[:, None]) * n + s[None, :], h, (r < fan_in)[:, None] & (s < n)[None, :]
    )
    tl.store(stack + (row + fan_in) * n + s, tl.zeros(s.shape, tl.float32) + 1.0, s < n)


@triton.jit
def forward(
    theta, points, table, stack, tape, s, n, depth, width, KEEP: tl.constexpr, WIDTH: tl.constexpr
):
    """The output. If KEEP, each H goes to `stack`, and each z to the place in `tape` of its D."""
    r = tl.arange(0, WIDTH)
    live, inputs = r < width, tl.load(table + 4)
    h = tl.load(points + r[:, None] * n + s[None, :], (r < inputs)[:, None] & (s < n)[None, :], 0.0)
    for layer in range(depth):
        line = table + LINE * layer
        fan_in, first, row = _place(table, layer)
        d = tl.maximum(tl.load(line + 1), 1)
        bias, out = theta + first + fan_in * width * d, tl.zeros_like(h) + 1.0
        if KEEP:
            _keep_inputs(stack, row, h, fan_in, r, s, n)
        for j in range(d):
            c = r * d + j
            at = theta + first + r[None, :] * width * d + c[:, None]
            weight = tl.load(at, live[:, None] & (r < fan_in)[None, :], 0.0)
            z = tl.dot(weight, h, input_precision="ieee") + tl.load(bias + c, live, 0.0)[:, None]
            if KEEP:
                kept = tape + (row + fan_in + 1 + c[:, None]) * n + s[None, :]
                tl.store(kept, z, live[:, None] & (s < n)[None, :])
            value, _slope, _by_v = _factor(z, bias + width * d, c, live, line)
            out *= value
        h = tl.where(live[:, None], out, 0.0)
        if tl.load(line + 2) > 0:
            h, _inverse = _normalized(h, live, width)
    last, start, top = _place(table, depth)
    if KEEP:
        _keep_inputs(stack, top, h, last, r, s, n)
    readout = tl.load(theta + start + r, r < last, 0.0)
    return tl.sum(h * readout[:, None], 0) + tl.load(theta + start + last)


@triton.jit
def _others(kept, own, line, r, live, inside, n, d, skipped):
    """The product of a neuron's factors but one. `kept` points at the z of column 0."""
    product = tl.zeros(inside.shape, tl.float32) + 1.0
    for k in range(d):
        if k != skipped:
            z = tl.load(kept + (r * d + k)[:, None] * n, inside, 0.0)
            value, _slope, _by_v = _factor(z, own, r * d + k, live, line)
            product *= value
    return tl.where(live[:, None], product, 0.0)


@triton.jit
def backward(theta, seed, table, stack, tape, s, n, depth, width, WIDTH: tl.constexpr):
    """Each D goes to `stack`, as does the H of an activation's parameters, which is 1."""
    r = tl.arange(0, WIDTH)
    live = r < width
    inside = live[:, None] & (s < n)[None, :]
    last, start, top = _place(table, depth)
    tl.store(stack + (top + last + 1) * n + s, seed, s < n)
    grad = tl.load(theta + start + r, r < last, 0.0)[:, None] * seed[None, :]
    for back in range(depth):
        line = table + LINE * (depth - 1 - back)
        fan_in, first, row = _place(table, depth - 1 - back)
        factors, terms = tl.load(line + 1), tl.load(line + 3)
        d = tl.maximum(factors, 1)
        own, deltas = theta + first + (fan_in + 1) * width * d, (row + fan_in + 1) * n + s
        kept, ones = tape + deltas[None, :], stack + deltas + width * d * n
        if tl.load(line + 2) > 0:
            y, inverse = _normalized(
                _others(kept, own, line, r, live, inside, n, d, d), live, width
            )
            centred = grad - (tl.sum(grad, 0)[None, :] + y * tl.sum(grad * y, 0)[None, :]) / width
            grad = tl.where(live[:, None], centred * inverse[None, :], 0.0)
        if factors + terms > 0:
            tl.store(ones, tl.zeros_like(seed) + 1.0, s < n)
        by_inputs = tl.zeros_like(grad)
        for j in range(d):
            c = r * d + j
            z = tl.load(kept + c[:, None] * n, inside, 0.0)
            _value, slope, by_v = _factor(z, own, c, live, line)
            others = grad * _others(kept, own, line, r, live, inside, n, d, j)
            tl.store(stack + deltas[None, :] + c[:, None] * n, others * slope, inside)
            if factors > 0:
                tl.store(ones[None, :] + (1 + c[:, None]) * n, others * by_v, inside)
            before, term = tl.zeros_like(z), grad
            for k in range(terms):
                tl.store(ones + (1 + k) * n, tl.sum(term, 0), s < n)
                before, term = term, (z * term - before) / (k + 1)
            at = theta + first + r[:, None] * width * d + c[None, :]
            weight = tl.load(at, (r < fan_in)[:, None] & live[None, :], 0.0)
            by_inputs += tl.dot(weight, others * slope, input_precision="ieee")
        grad = by_inputs


@triton.jit(do_not_specialize=["n", "size", "stride", "depth", "width"])
def evaluate(
    theta, points, table, out, n, size, stride, depth, width,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """θ has `size` columns, and `stride` leads from one network's points to the next one's."""
    network, s = _row_and_samples(n, BLOCK)
    weights, own = theta + network * size, points + network * stride
    value = forward(weights, own, table, out, out, s, n, depth, width, False, WIDTH)
    tl.store(out + network * n + s, value, s < n)
