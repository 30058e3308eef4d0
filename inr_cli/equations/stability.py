"""Small disturbances of an evolution: how fast they grow and swing, and where errors end up.

Near a solution, the equations are M·(highest derivatives in time) + B·z = residual, for the state
z of all lower ones. So a disturbance of the state follows z′ = A·z + M⁻¹·residual.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.equations.places import Place, Points
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.tree import Symbol, evaluate
from inr_cli.equations.units import Scaling, constant_values, guessed_values, point_values
from inr_cli.equations.window import Solved

_PROBES = 64
_QUANTILE = 0.9  # not the largest, as a coefficient such as 1/t has none
_SUBSTEPS = 256  # of a window, along which an error is carried
_SMALLEST_SHARE = 1e-2  # of its scale: an unknown that stays below this is taken for 0


class Rates(NamedTuple):
    """Per unit of time."""

    growth: float = 0.0
    decay: float = 0.0
    swing: float = 0.0


def is_explicit(problem: Problem) -> bool:
    """Whether each unknown has a derivative in time, unlike a pressure."""
    time, count = problem.domain.time, len(problem.unknowns)
    if time is None or len(problem.equations) != count:
        return False
    return all(problem.order(k, time) for k in range(count))


def _system(
    problem: Problem, values: dict[Symbol, Tensor], like: Tensor, waves: Sequence[float]
) -> Tensor:
    """[A | M⁻¹·residual] as [points, states, states + 1], for a disturbance exp(i·waves·x)."""
    time = problem.domain.time
    assert time is not None
    states = problem.continuous(time)
    tops = [
        Symbol("unknown", k, (time,) * problem.order(k, time)) for k in range(len(problem.unknowns))
    ]
    columns = {(s.which, len(s.stream)): k for k, s in enumerate([*tops, *states])}
    terms = torch.zeros(len(like), len(tops), len(columns) + 1, dtype=torch.complex128)
    for row, equation in enumerate(problem.equations):
        residual, *slopes = evaluate([equation.residual, *equation.slopes], values, like)
        terms[:, row, -1] = -residual
        for s, slope in zip(equation.unknowns, slopes, strict=True):
            factor = math.prod(1j * waves[axis] for axis in s.stream if axis != time)
            terms[:, row, columns[s.which, s.stream.count(time)]] += slope * factor
    highest = -torch.linalg.solve_ex(*terms.tensor_split([len(tops)], 2)).result
    lower = torch.eye(len(states), len(states) + 1).expand(len(like), -1, -1)
    # A state's derivative is the next state, or a highest derivative.
    following = [columns[s.which, len(s.stream) + 1] for s in states]
    return torch.cat([highest, lower], 1)[:, following].nan_to_num(0, 0, 0)


def rates(problem: Problem, units: Scaling) -> Rates:
    """Around the mean of the start, for flat disturbances and those of the typical frequency."""
    if not is_explicit(problem):
        return Rates()
    points = Place().sample(problem.domain, _PROBES, 0)
    unknowns = {symbol for equation in problem.equations for symbol in equation.unknowns}
    values = (
        point_values(points) | guessed_values(problem) | constant_values(unknowns, units.offset)
    )
    typical = [f / half for f, half in zip(units.frequency, units.half, strict=True)]
    systems = [_system(problem, values, points.x[0], k) for k in ([0.0] * len(typical), typical)]
    roots = torch.cat([torch.linalg.eigvals(system[..., :-1]) for system in systems], 1)
    parts = roots.real, -roots.real, roots.imag.abs()
    return Rates(*(max(0.0, float(part.amax(1).quantile(_QUANTILE))) for part in parts))


def propagated_errors(solution: list[Solved]) -> Tensor:
    """For an ODE: the error [windows, unknowns] that the residuals have caused by each window,
    relative to the unknown's largest value. A small residual can grow into a large error."""
    problem = solution[0].window.problem
    states = problem.continuous(0)
    plain = [k for k, symbol in enumerate(states) if not symbol.stream]
    error, errors, peaks = torch.zeros(len(states), dtype=torch.float64), [], []
    for solved in solution:
        path, peak = _carried(solved, error + _start_error(solved, states), states)
        error = path[-1]
        errors.append(path[:, plain].abs().amax(0))
        peaks.append(peak)
    return (torch.stack(errors) / torch.stack(peaks).amax(0)).nan_to_num(math.inf, math.inf)


def _carried(solved: Solved, error: Tensor, states: list[Symbol]) -> tuple[Tensor, Tensor]:
    """The error [steps, states] through a window, and each unknown's largest value."""
    problem, units = solved.window.problem, solved.window.units
    middles = (torch.arange(_SUBSTEPS, dtype=torch.float64)[None] + 0.5) / _SUBSTEPS
    points = Points.at(problem.domain.from_unit(middles))
    system = _system(problem, solved.on_host(points, problem.equations), points.x[0], [0.0]).real
    sizes = torch.tensor([*map(units.typical, states), 1], dtype=torch.float64)
    balanced = torch.nn.functional.pad(system, (0, 0, 0, 1)) * sizes / sizes[:, None]
    state, path = torch.cat([error, sizes[-1:]]) / sizes, []
    for step in torch.linalg.matrix_exp(balanced * (2 * units.half[0] / _SUBSTEPS)):
        state = step @ state
        path.append(state[:-1] * sizes[:-1])
    values = solved.values(points.x, [symbol for symbol in states if not symbol.stream])
    peak = torch.stack(list(values.values())).abs().amax(1)
    return torch.stack(path), peak.maximum(_SMALLEST_SHARE * peak.new_tensor(units.scale))


def _start_error(solved: Solved, states: list[Symbol]) -> Tensor:
    """The change of the state that explains the residuals of a window's conditions."""
    problem, units = solved.window.problem, solved.window.units
    equations: list[Equation] = [e for part in problem.conditions for e in part.equations]
    points = Place({0: problem.domain.low[0]}).sample(problem.domain, 1, 0)
    values, rows = solved.on_host(points, equations), []
    for equation in equations:
        residual, *slopes = evaluate([equation.residual, *equation.slopes], values, points.x[0])
        slope = dict(zip(equation.unknowns, map(float, slopes), strict=True))
        row = [*(slope.get(s, 0.0) * units.typical(s) for s in states), float(residual)]
        rows.append([value / units.size(equation) for value in row])
    table = torch.tensor(rows, dtype=torch.float64).nan_to_num(0, 0, 0)
    sizes = table.new_tensor([units.typical(symbol) for symbol in states])
    return torch.linalg.pinv(table[:, :-1]) @ table[:, -1] * sizes
