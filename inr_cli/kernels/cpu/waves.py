"""The periodic activations on vectors. libm's functions do not vectorise, so these are minimax
polynomials, each within 6e-8 of its function."""

import math
from typing import Any

from inr_cli.kernels.cpu.simd import (
    absolute,
    flip_if_odd,
    flip_sign,
    inline,
    rint,
    sqrt,
    where_less,
)
from inr_cli.kernels.reference import ROOT_EPSILON, WAVES

SINE, SPDER = WAVES.index("sine"), WAVES.index("spder")


@inline
def _sine_cosine(u: Any) -> Any:
    # u = kπ + r. π is taken off in three parts, the first short enough that k times it is exact.
    k = rint(u * (1 / math.pi))
    r = u - k * 3.140625 - k * 9.676535846665502e-4 - k * 5.126565838509123e-12
    s = r * r
    odd = ((s * 2.599242205e-6 - 1.980624915e-4) * s + 8.333012247e-3) * s - 0.1666665689
    even = ((s * 2.318602985e-5 - 1.385557997e-3) * s + 4.166394682e-2) * s - 0.4999993085
    return flip_if_odd(odd * s * r + r, k), flip_if_odd(even * s + 1.0, k)


@inline
def _arctan(u: Any) -> Any:
    size = absolute(u)
    x = where_less(size, 1.0, size, 1.0 / size)  # arctan(t) = π/2 - arctan(1/t)
    s = x * x
    high = ((s * -4.355317964e-3 + 2.303981958e-2) * s - 5.777313859e-2) * s + 9.794202326e-2
    angle = (((high * s - 0.1397657015) * s + 0.1996270184) * s - 0.3333165889) * s * x + x
    return flip_sign(where_less(size, 1.0, angle, math.pi / 2 - angle), u)


@inline
def wave_and_slope(u: Any, kind: int) -> Any:
    """The value and the derivative; LLVM drops whichever the caller does not use."""
    sine, cosine = _sine_cosine(u)
    if kind == SINE:
        return sine, cosine
    if kind == SPDER:
        root = sqrt(absolute(u) + ROOT_EPSILON)
        return sine * root, cosine * root + flip_sign(sine * 0.5 / root, u)
    angle = _arctan(u)
    return sine * angle, cosine * angle + sine / (u * u + 1.0)
