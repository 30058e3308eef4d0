"""Coefficients with which a learnable activation starts as a given function."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Chebyshev
from torch import Tensor

from inr_cli.fields.activation import Parameters
from inr_cli.fields.models.hermite import Hermite

Function = Callable[[Tensor], Tensor]
FAR = 1000  # times the reach: where an activation has met its asymptotes


class Target(NamedTuple):
    z: Tensor  # [points], evenly spaced, float64
    value: Tensor
    slope: Tensor


def sample(function: Function, reach: float) -> Target:
    with torch.inference_mode(False), torch.enable_grad():
        z = torch.linspace(-reach, reach, 400, dtype=torch.float64, requires_grad=True)
        value = function(z.clone())  # a copy, in case it works in place
        (slope,) = torch.autograd.grad(value.sum(), z)
    return Target(z.detach(), value.detach(), slope)


def _least_squares(values: Tensor, slopes: Tensor, target: Target) -> Tensor:
    """Weights for the basis [terms, points] that match the target's values and slopes together."""
    basis, wanted = torch.cat([values, slopes], 1), torch.cat([target.value, target.slope])
    lengths = basis.norm(dim=1)  # they span many decades, which the solver would take for rank
    solved = torch.linalg.lstsq(basis.T / lengths, wanted[:, None], driver="gelsd")
    return solved.solution[:, 0] / lengths


def hermite(target: Target, degree: int, dtype: torch.dtype) -> Parameters:
    """From the highest down, each coefficient is rounded to `dtype` and the rest fitted again."""
    one_each = {"a": torch.eye(degree + 1, dtype=torch.float64)[..., None]}
    values, slopes, _ = Hermite(degree).derivatives(target.z.expand(degree + 1, 1, -1), one_each)
    values, slopes = values[:, 0], slopes[:, 0]
    a = torch.zeros(degree + 1, dtype=torch.float64)
    largest = torch.finfo(dtype).max
    for k in range(degree, -1, -1):
        left = Target(target.z, target.value - a @ values, target.slope - a @ slopes)
        exact = _least_squares(values[: k + 1], slopes[: k + 1], left)[k]
        a[k] = exact.clamp(-largest, largest).to(dtype)
    return {"a": a}


def best_polynomial(target: Target, degree: int) -> Tensor:
    """The values of the same fit in Chebyshev's basis, where rounding plays no part."""
    reach = target.z[-1].item()
    basis = [Chebyshev.basis(k, [-reach, reach]) for k in range(degree + 1)]
    values = torch.from_numpy(np.stack([term(target.z.numpy()) for term in basis]))
    slopes = torch.from_numpy(np.stack([term.deriv()(target.z.numpy()) for term in basis]))
    return _least_squares(values, slopes, target) @ values


def tail_slopes(function: Function, reach: float) -> Tensor:
    """Of the lines from ∓reach to far beyond, on the left and on the right."""
    z = reach * torch.tensor([-FAR, -1, 1, FAR], dtype=torch.float64)
    return (function(z.clone()).detach().diff() / z.diff())[::2]


def fourier(target: Target, degree: int) -> Parameters:
    """The period is longer than the interval, which leaves room for the series to come round."""
    order = torch.arange(1, degree + 1, dtype=torch.float64)
    frequency = order * math.pi / (1.5 * target.z[-1])
    f, one = frequency[:, None], torch.ones_like(target.z)[None]
    cos, sin = (f * target.z).cos(), (f * target.z).sin()
    weights = _least_squares(
        torch.cat([one, cos, sin]), torch.cat([0 * one, -f * sin, f * cos]), target
    )
    constant, along_cos, along_sin = weights.split([1, degree, degree])
    amplitude = torch.hypot(along_cos, along_sin) * order.cumprod(0)
    return {
        "a": torch.cat([constant, amplitude]),
        "frequency": frequency,
        "phase": along_sin.atan2(along_cos),
    }


def _offsets(z: Tensor, value: Tensor, slopes: Tensor) -> Tensor:
    """The highest lines with these slopes that stay below the function, lifted by the mean gap."""
    tangents = (value - slopes[:, None] * z).amin(1)
    return tangents + (value - (tangents[:, None] + slopes[:, None] * z).amax(0)).mean()


def tropical(target: Target, degree: int) -> Parameters:
    """The slopes are fixed, so this is the function's convex hull."""
    unit = math.sqrt(2) / degree
    slopes = unit * torch.arange(degree + 1, dtype=torch.float64)
    return {"a": _offsets(target.z, target.value, slopes) / unit}


def rational(target: Target, degree: int) -> Parameters:
    """The function is split into two convex ones, by the sign of its curvature."""
    z, unit = target.z, math.sqrt(2) / degree
    falling = (-target.slope.diff(prepend=target.slope[:1])).clamp(min=0).cumsum(0)
    concave = torch.cat([z.new_zeros(1), torch.cumulative_trapezoid(falling, z)])
    parts = {"a": (target.value + concave, target.slope + falling), "b": (concave, falling)}
    matched: Parameters = {}
    for name, (value, slope) in parts.items():
        # Tangents are best spaced evenly in ∫√curvature.
        arc = (slope.diff(prepend=slope[:1]).clamp(min=0).sqrt() + 1e-9).cumsum(0)
        knots = torch.searchsorted(arc, torch.linspace(0, 1, degree + 1) * arc[-1])
        slopes = slope[knots.clamp(max=len(z) - 1)]
        matched |= {name: _offsets(z, value, slopes) / unit, f"{name}_slope": slopes / unit}
    return matched
