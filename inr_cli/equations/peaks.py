"""Narrow sources, which random points would miss."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.equations.places import Domain, Place, Points
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.tree import Node, at_points, evaluate, walk
from inr_cli.equations.units import rms
from inr_cli.equations.window import Solved

_PROBES = 1024
_BUMPS = ("exp", "sech", "tanh", "erf", "erfc", "step", "sign", "max", "min", "div")
_MOST_BUMPS = 24  # searched in one equation
_ZOOMS, _ZOOM = 20, 0.35  # a search shrinks its box so often, by this factor
_NARROW = 1e-3  # of the domain's volume: about one training point's share
_WIDTHS = 2.0 ** torch.arange(-24, 1, dtype=torch.float64)  # that are tried, as shares of the box
_MISSED = 0.05  # of a peak's height: with a larger residual on it, it was not resolved


class Peak(NamedTuple):
    """A term of an equation or a condition that is large only in a tiny part of its place."""

    equation: Equation
    bump: Node
    centre: Tensor  # [axes]
    widths: Tensor  # [axes], at half its height; 0 along a fixed axis

    def text(self, problem: Problem) -> str:
        relative = self.widths / self.widths.new_tensor(problem.domain.half)
        narrowest = relative.masked_fill(relative == 0, math.inf).argmin()
        step = 10 ** self.widths.clamp(min=1e-300).log10().floor() / 10  # no more digits than that
        centre = torch.where(self.widths > 0, (self.centre / step).round() * step + 0, self.centre)
        return (
            f"'{self.equation.label}' has a narrow source or peak, about "
            f"{float(self.widths[narrowest]):.1g} wide, at {problem.describe(centre.tolist())}"
        )

    def is_missed(self, solved: Solved) -> bool:
        """Whether the residual on it is a fair share of what the peak adds to the equation."""
        domain, residual = solved.window.problem.domain, self.equation.residual
        x = self.centre[:, None] + self.widths[:, None] * _cloud(domain.axes) / 2
        points = Points.at(x[:, domain.holds(x)])
        if not points.x.numel():
            return False
        values, like = solved.on_host(points, [self.equation]), points.x[0]
        actual = evaluate([residual], values, like)[0]
        background = at_points(
            [self.bump], domain.from_unit((_cloud(domain.axes) + 1) / 2)
        ).nanmedian()
        without = evaluate([residual], values, like, {self.bump: background})[0]
        return rms(actual) > _MISSED * rms(actual - without) > 0


def narrow_peaks(problem: Problem) -> list[Peak]:
    """A bump such as exp(-r²/s²) hides from random points, but its argument leads to it."""
    peaks: list[Peak] = []
    for part in (problem.constraints[0], *problem.conditions):
        if part.place.surface is not None or not part.place.dimension(problem.domain):
            continue
        for equation in part.equations:
            nodes = (node for node in walk([equation.residual]) if node.op in _BUMPS)
            bumps = [node for node in nodes if node.is_known and _guide(node).symbols]
            each = (_peak(equation, b, part.place, problem.domain) for b in bumps[:_MOST_BUMPS])
            peaks += filter(None, each)
    return peaks


def _guide(bump: Node) -> Node:
    if bump.op in ("max", "min"):
        return bump.args[0] - bump.args[1]
    return bump.args[-1]


def _peak(equation: Equation, bump: Node, place: Place, domain: Domain) -> Peak | None:
    guide, x = _guide(bump), place.sample(domain, _PROBES, 0).x
    values = at_points([bump], x)[0]
    background = values.nanmedian()
    common = (values - background).abs().nan_to_num(0, 0, 0).quantile(0.99)
    for cost in (torch.neg, torch.positive, torch.abs):  # its largest, its smallest, and its zero
        centre = _zoomed(guide, cost, x, place, domain)
        height = (at_points([bump], centre[:, None])[0, 0] - background).abs()
        if not 2 * common < height < math.inf:
            continue
        shares = _half_widths(bump, centre, background, place, domain)
        free = shares[shares > 0]
        if free.min() > _WIDTHS[2] and free.prod() < _NARROW:  # the narrowest are poles, as 1/r
            return Peak(equation, bump, centre, shares * 2 * shares.new_tensor(domain.half))
    return None


def _cloud(axes: int) -> Tensor:
    """[axes, points] in ±1."""
    return 2 * torch.quasirandom.SobolEngine(axes).draw(256, dtype=torch.float64).T - 1


def _zoomed(
    guide: Node, cost: Callable[[Tensor], Tensor], x: Tensor, place: Place, domain: Domain
) -> Tensor:
    """Where the guide's value costs least, starting from the best of x."""
    reach = [0.0 if axis in place.fixed else half for axis, half in enumerate(domain.half)]
    cloud = _cloud(domain.axes) * x.new_tensor(reach)[:, None]
    for _ in range(_ZOOMS):
        best = x[:, cost(at_points([guide], x)[0]).nan_to_num(math.inf).argmin()]
        cloud = cloud * _ZOOM
        x = best[:, None] + cloud
        x = torch.cat([best[:, None], x[:, domain.holds(x, tolerance=0)]], 1)
    return best


def _half_widths(
    bump: Node, centre: Tensor, background: Tensor, place: Place, domain: Domain
) -> Tensor:
    """Along each axis, the share of the box over which the bump keeps half its height."""
    height = (at_points([bump], centre[:, None])[0, 0] - background).abs()
    shares = torch.zeros_like(centre)
    for axis in set(range(domain.axes)) - place.fixed.keys():
        x = centre[:, None].repeat(1, 2 * len(_WIDTHS))
        x[axis] += torch.cat([_WIDTHS, -_WIDTHS]) * domain.half[axis]
        high = ((at_points([bump], x)[0] - background).abs() > height / 2) & domain.holds(x, 0)
        unbroken = high.view(2, -1).cumprod(1).sum(1).max()
        shares[axis] = _WIDTHS[(unbroken - 1).clamp(min=0)]
    return shares
