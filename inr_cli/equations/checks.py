"""What can be told about a problem before it is solved."""

from inr_cli.equations.edges import require_conditions
from inr_cli.equations.names import stream_name
from inr_cli.equations.places import Place
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.tree import Symbol, along, at_points, evaluate
from inr_cli.equations.units import Scaling, point_values
from inr_cli.errors import InputError

_MISFIT = 1e-6  # an exact solution's relative residual; rounding stays far below this
_POINTS = 1024


def posing_warnings(problem: Problem) -> list[str]:
    """Counts conditions against the orders of the derivatives. What is surely wrong is raised."""
    _require_equations(problem)
    require_conditions(problem)
    warnings: list[str | None] = []
    for k in range(len(problem.unknowns)):
        if not problem.observations:  # data may stand in for any condition
            warnings += [_miscount(problem, k, axis) for axis in range(problem.domain.axes)]
        warnings.append(floating(problem, k))
    if problem.parameters and not problem.observations and not _has_spare_conditions(problem):
        warnings.append(
            f"Nothing seems to determine {', '.join(problem.parameters)}. Give 'data', or one "
            "more condition for each constant."
        )
    return [warning for warning in warnings if warning]


def freedom(problem: Problem) -> int:
    """The numbers that the data must fix: the constants, and the conditions that an ODE lacks."""
    lacking = len(problem.continuous(0)) - _given(problem, 0) if problem.domain.axes == 1 else 0
    return max(len(problem.parameters) + lacking, 0)


def is_determined(problem: Problem) -> bool:
    """Whether a few numbers fix the solution, and the data are enough for them."""
    unknowns, observed = range(len(problem.unknowns)), problem.observations
    count = sum(points.x.shape[1] for points in observed.values())
    if problem.free_functions or count < freedom(problem):
        return False
    if problem.domain.axes == 1:
        return len(observed) == len(unknowns) or freedom(problem) <= len(problem.parameters)
    try:
        return not any(
            _miscount(problem, k, a) for k in unknowns for a in range(problem.domain.axes)
        )
    except InputError:  # there is no initial condition
        return False


def _require_equations(problem: Problem) -> None:
    where = problem.equations[0].where
    used = {symbol.which for equation in problem.equations for symbol in equation.unknowns}
    for k, name in enumerate(problem.unknowns):
        if k not in used:
            raise InputError(f"{where}: no equation has the unknown {name}.")
    if len(problem.equations) < len(problem.unknowns) and not problem.observations:
        raise InputError(
            f"{where}: {len(problem.unknowns)} unknowns need as many equations, and there are "
            f"{len(problem.equations)}. Add the others, or 'data' that stands in for them."
        )


def floating(problem: Problem, unknown: int) -> str | None:
    """An unknown that occurs only in derivatives, such as a pressure, needs its value somewhere.
    It needs it at every value of a variable by which it is never differentiated, such as t."""
    value, name = Symbol("unknown", unknown), problem.unknowns[unknown]
    places = [
        Place(dict.fromkeys(range(problem.domain.axes), 0)) if part.kind == "total" else part.place
        for part in problem.constraints
        if not part.is_paired and any(value in equation.unknowns for equation in part.equations)
    ]
    axes = range(problem.domain.axes)
    flat = {e.unknowns[0] for part in problem.of_kind("flat") for e in part.equations}
    tied = [a for a in axes if problem.order(unknown, a) or value._replace(stream=(a,)) in flat]
    if any(place.fixed.keys() <= set(tied) for place in places):
        return None
    free = [problem.variables[axis] for axis in axes if axis not in tied]
    x = Place().sample(problem.domain, 1, 0).x[:, 0].tolist()
    corner = x if problem.domain.levels else problem.domain.low
    place = ", ".join(f"{problem.variables[axis]} = {corner[axis]:.3g}" for axis in tied)
    if not free:
        return (
            f"A condition seems to be missing: nothing fixes {name} itself, so it is found "
            f"only up to a constant. Give its value at a point, as in '{place}: {name} = 0'."
        )
    return (
        f"A condition seems to be missing: {name} is found only up to a function of "
        f"{' and '.join(free)}. Give its value at a point for all {' and '.join(free)}, "
        f"as in '{place}: {name} = 0'."
    )


def _given(problem: Problem, axis: int, unknown: int | None = None) -> int:
    """The conditions on an unknown, or on any, that hold where only this variable is fixed."""
    count = 0
    for part in problem.conditions:
        surface = part.place.surface
        involved = part.place.fixed.keys() | {s.which for s in (surface.symbols if surface else ())}
        if involved != {axis} or part.periodic is not None:
            continue
        x = problem.domain.to_local(part.place.sample(problem.domain, _POINTS, 0).x)[axis]
        faces = len(x.round(decimals=6).unique())  # abs(x) = 1 is two
        own = (e for e in part.equations if any(unknown in (None, s.which) for s in e.unknowns))
        count += faces * len(list(own))
    return count


def _has_spare_conditions(problem: Problem) -> bool:
    if problem.domain.axes > 1:  # they cannot be counted; the standard errors will tell
        return True
    totals = len({part.equations[0].label for part in problem.of_kind("total")})
    return _given(problem, 0) + totals >= len(problem.continuous(0)) + len(problem.constants)


def _miscount(problem: Problem, unknown: int, axis: int) -> str | None:
    domain, order = problem.domain, problem.order(unknown, axis)
    name, variable = problem.unknowns[unknown], problem.variables[axis]
    if not order or any(part.periodic == axis for part in problem.conditions):
        return None
    alone = len(problem.unknowns) == 1
    if order == 1 and axis != domain.time and not alone and domain.axes > 1:
        return None
    given, in_all = _given(problem, axis, unknown), _given(problem, axis)
    if axis == domain.time:
        if not in_all or (alone and given < order):
            needed = (stream_name(name, (axis,) * k, problem.variables) for k in range(order))
            raise InputError(
                f"{problem.equations[0].where}: an initial condition is missing. Give "
                f"{' and '.join(needed)} under 'conditions', "
                f"at '{variable} = {domain.low[axis]:g}'."
            )
    elif domain.levels:
        walls = (part.place for part in problem.conditions if domain.time not in part.place.fixed)
        if any(wall.dimension(domain) == domain.axes - 1 for wall in walls):
            return None
        return f"A condition seems to be missing: {name} has none on the domain's boundary."
    # In a system, a condition on one unknown can stand in for one on another.
    if given < order and in_all < len(problem.continuous(axis)) and not _has_oblique(problem, axis):
        return (
            f"A condition seems to be missing: {name} has a derivative of order {order} by "
            f"{variable}, and {given} condition(s) at a fixed {variable}. "
            "The solution may not be the one that you mean."
        )
    parted = any(part.place.within for part in problem.conditions)
    if alone and not parted and given > max(order, 2) + len(problem.parameters):
        return (
            f"{name} has {given} conditions at a fixed {variable}, more than its equation needs. "
            "'boundary' includes faces that have a condition of their own."
        )
    return None


def _has_oblique(problem: Problem, axis: int) -> bool:
    """Whether a condition holds on a curve that may stand for faces of this axis."""
    surfaces = (part.place.surface for part in problem.conditions if part.place.surface)
    return any(Symbol("variable", axis) in s.symbols and len(s.symbols) > 1 for s in surfaces)


def exact_warnings(problem: Problem, units: Scaling) -> list[str]:
    """Each equation or condition that the exact solution does not satisfy."""
    misfits: dict[Equation, float] = {}
    for part in (problem.constraints[0], *problem.conditions):
        points = part.place.sample(problem.domain, _POINTS, 1)
        for equation in part.equations:
            symbols = equation.unknowns
            if equation.parameter_slopes or any(s.which not in problem.exact for s in symbols):
                continue
            nodes = [along(problem.exact[symbol.which], *symbol.stream) for symbol in symbols]
            values = at_points(nodes, points.x)
            if part.periodic is not None:  # these residuals are linear
                values = values - at_points(nodes, part.sides(points, problem.domain)[1].x)
            known = point_values(points) | dict(zip(symbols, values, strict=True))
            residual = evaluate([equation.residual], known, points.x[0])[0].nan_to_num(0, 0, 0)
            misfit = float(residual.square().mean().sqrt()) / units.residual[equation]
            misfits[equation] = max(misfit, misfits.get(equation, 0))
    return [
        f"{equation.where}: the exact solution does not satisfy '{equation.label}' (relative "
        f"residual {misfit:.2g}). Check both; the errors are measured against that solution."
        for equation, misfit in misfits.items()
        if misfit > _MISFIT
    ]


def undefined_message(problem: Problem, label: str) -> str:
    equation = next((e for e in problem.all_equations if e.label == label), problem.equations[0])
    guesses = " Check the first guesses." if equation.parameter_slopes else ""
    return (
        f"{equation.where}: '{equation.label}' is infinite or undefined at some points. A root, "
        "a logarithm or a fractional power needs a value that is not negative, also in a trial "
        f"solution: write abs(u) or max(u, 0) in it. Look for a division by 0 too.{guesses}"
    )
