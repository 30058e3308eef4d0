"""Parts of the domain's edge that diffusion needs a condition on, and that have none."""

import torch
from torch import Tensor

from inr_cli.equations.places import Domain, Place, Points, gradient
from inr_cli.equations.problem import Problem
from inr_cli.equations.regions import edges
from inr_cli.equations.tree import at_points, evaluate
from inr_cli.equations.units import constant_values, guessed_values, point_values
from inr_cli.errors import InputError

_PROBES = 512
_NEAR = 1e-5  # of the box
_FEW = 0.02  # of an edge's points; so many may lie between two conditions that meet
_DEGENERATE = 1e-9  # of the diffusion inside


def require_conditions(problem: Problem) -> None:
    """Finite elements would insulate such a part. Here nothing would hold there at all.

    The free outflow of a system in a box is common and often harmless, so it is left alone.
    """
    domain = problem.domain
    skipped = {domain.time, *(part.periodic for part in problem.conditions)}
    walled = [axis for axis in problem.differentiated if axis not in skipped]
    space = [axis for axis in problem.differentiated if axis != domain.time]
    if problem.observations or len(space) < 2 or not _is_elliptic(problem, space):
        return
    for edge in edges(domain, walled):
        if edge.surface is None and len(problem.unknowns) > 1:
            continue
        points = edge.sample(domain, _PROBES, 0)
        is_open = _needs_one(problem, points) & ~_is_covered(problem, points.x)
        if is_open.double().mean() > _FEW:
            raise InputError(
                _message(problem, edge, points.x[:, is_open][:, 0], bool(is_open.all()))
            )


def _diffusion(problem: Problem, points: Points, direction: Tensor) -> Tensor:
    """[equations, points]: the factor of the second derivatives along a direction. It is NaN
    where any term is infinite, as on the axis of polar coordinates."""
    unknowns = {symbol for equation in problem.equations for symbol in equation.unknowns}
    values = point_values(points) | guessed_values(problem)
    values |= constant_values(unknowns, [1.0] * len(problem.unknowns))
    rows = []
    for equation in problem.equations:
        total = torch.zeros_like(points.x[0])
        for s, slope in zip(
            equation.unknowns, evaluate(equation.slopes, values, total), strict=True
        ):
            total = total + slope * (direction[[*s.stream]].prod(0) if len(s.stream) == 2 else 0)
        rows.append(total)
    return torch.stack(rows)


def _is_elliptic(problem: Problem, space: list[int]) -> bool:
    points = Place().sample(problem.domain, _PROBES, 0)
    directions = torch.eye(problem.domain.axes, dtype=torch.float64)[space, :, None]
    signs = torch.stack([_diffusion(problem, points, along).sign() for along in directions])
    return bool((signs.sum(0).abs() == len(space)).all(1).any())


def _needs_one(problem: Problem, points: Points) -> Tensor:
    """Diffusion that vanishes at an edge takes no condition there."""
    inside = Place().sample(problem.domain, points.x.shape[1], 0)
    across, typical = (_diffusion(problem, own, points.normal).abs() for own in (points, inside))
    return (across > _DEGENERATE * typical.nanmedian(1, keepdim=True).values).any(0)


def _is_covered(problem: Problem, x: Tensor) -> Tensor:
    domain, covered = problem.domain, torch.zeros_like(x[0], dtype=torch.bool)
    for part in problem.conditions:
        if part.place.dimension(domain) == domain.axes - 1:
            covered |= _lies_on(part.place, domain, x)
    return covered


def _lies_on(place: Place, domain: Domain, x: Tensor) -> Tensor:
    on = Domain(domain.low, domain.high, place.within).within_levels(x, _NEAR)
    for axis, value in place.fixed.items():
        on &= (x[axis] - value).abs() <= _NEAR * domain.lengths[axis]
    if place.surface is not None:
        slope = (gradient(place.surface, x).T * x.new_tensor(domain.lengths)).abs().sum(1)
        on &= ~(at_points([place.surface], x)[0].abs() > _NEAR * slope + 1e-14)
    return on


def _message(problem: Problem, edge: Place, point: Tensor, is_whole: bool) -> str:
    part = "the curved edge of 'domain'"
    if edge.surface is None:
        ((axis, value),) = edge.fixed.items()
        part = f"the face {problem.variables[axis]} = {value:g}"
    where = problem.describe([float(f"{value:.3g}") for value in point])
    example = f"{problem.unknowns[0]}_n = 0" if len(problem.unknowns) == 1 else "a flux of 0"
    return (
        f"{problem.equations[0].where}: no condition holds on {'' if is_whole else 'a part of '}"
        f"{part}, as at {where}, so the solution is not determined. Name that place under "
        f"'conditions'. To insulate it, give it {example}."
    )
