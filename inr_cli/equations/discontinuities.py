"""Jumps in the conditions, which a smooth network can only round off."""

from collections.abc import Iterator
from itertools import combinations

import torch
from torch import Tensor

from inr_cli.equations.interfaces import jump_levels
from inr_cli.equations.places import Place, Points
from inr_cli.equations.problem import Discontinuity, Equation, Problem
from inr_cli.equations.tree import JUMPS, Node, at_points, evaluate, walk
from inr_cli.equations.units import constant_values, guessed_values, point_values, rms

_PROBES = 256
_MOST_COMPARED = 64  # conditions, of which each two are checked where they meet
_DISAGREEMENT = 1e-2  # of the values of two conditions
_JUMP_REACH = 0.25  # in local coordinates


def jump_discount(problem: Problem, x: Tensor) -> Tensor:
    """From 0 on a jump to 1 away from it. Derivatives grow without bound towards a jump, and their
    residual there would otherwise take over the fit."""
    centres = problem.domain.to_local(torch.cat([jump.x for jump in problem.discontinuities], 1))
    distances = torch.cdist(problem.domain.to_local(x).T, centres.T).amin(1)
    return (distances / _JUMP_REACH).clamp(max=1)


def discontinuities(problem: Problem) -> tuple[Discontinuity, ...]:
    """Jumps within a condition, and between two conditions that meet."""
    return (*_jumps(problem), *_corners(problem))


def _jumps(problem: Problem) -> Iterator[Discontinuity]:
    domain = problem.domain
    for part in problem.conditions:
        for equation in part.equations:
            for level in jump_levels([equation.residual], part.place, domain):
                if part.place.surface is None:
                    x = Place(part.place.fixed, level).sample(domain, _PROBES, 0).x
                else:  # a place has one surface, so take its points that lie nearest to the other
                    x = part.place.sample(domain, 64 * _PROBES, 0).x
                    x = x[:, at_points([level], x)[0].abs().argsort()[:64]]
                if x.numel() and _is_a_jump(problem, equation, level, part.place, x):
                    where = problem.describe(x[:, 0].tolist())
                    yield Discontinuity(f"'{equation.label}' jumps at {where}", x)


def _is_a_jump(problem: Problem, equation: Equation, level: Node, place: Place, x: Tensor) -> bool:
    """Whether the condition differs on the two sides of x. x*step(x) has only a kink."""
    ones = constant_values(equation.unknowns, [1.0] * len(problem.unknowns))
    jumps = [n for n in walk([equation.residual]) if n.op in JUMPS and n.args[0] is level]

    def residual(x: Tensor, forced: float | None = None) -> Tensor:
        values = point_values(Points.at(x)) | guessed_values(problem) | ones
        known = {} if forced is None else dict.fromkeys(jumps, x.new_tensor(forced))
        return evaluate([equation.residual], values, x[0], known)[0]

    elsewhere = residual(place.sample(problem.domain, _PROBES, 0).x)
    return rms(residual(x, 1.0) - residual(x, 0.0)) > _DISAGREEMENT * rms(
        elsewhere - elsewhere.mean()
    )


def _corners(problem: Problem) -> Iterator[Discontinuity]:
    values = [
        (part.place, equation)
        for part in problem.conditions
        for equation in part.equations
        if _gives_a_value(equation) and not part.is_paired
    ]
    for (one, first), (other, second) in combinations(values[:_MOST_COMPARED], 2):
        apart = any(other.fixed.get(axis, value) != value for axis, value in one.fixed.items())
        if first is second or first.unknowns != second.unknowns or apart:
            continue
        if one.surface is not None and other.surface is not None:
            continue
        meeting = Place(
            one.fixed | other.fixed, one.surface or other.surface, one.within + other.within
        )
        if meeting.dimension(problem.domain) < 0:
            continue
        points = meeting.sample(problem.domain, _PROBES, 0)
        gap = (_value(first, points) - _value(second, points)).abs()
        both = torch.cat(
            [_value(e, p.sample(problem.domain, 64, 0)) for p, e in ((one, first), (other, second))]
        )
        wide = gap > _DISAGREEMENT * rms(both - both.mean()) + 1e-9 * (rms(both) or 1)
        if wide.any():
            where = problem.describe(points.x[:, gap.argmax()].tolist())
            text = f"'{first.label}' and '{second.label}' disagree at {where}"
            yield Discontinuity(text, points.x[:, wide])


def _gives_a_value(equation: Equation) -> bool:
    """Whether it is a Dirichlet condition."""
    symbol, *others = (s for s in equation.residual.symbols if s.kind != "variable")
    return not others and not symbol.stream and equation.slopes[0].is_known


def _value(equation: Equation, points: Points) -> Tensor:
    values = point_values(points) | {equation.unknowns[0]: points.x.new_zeros(())}
    residual, slope = evaluate([equation.residual, equation.slopes[0]], values, points.x[0])
    return -residual / slope
