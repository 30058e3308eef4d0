"""What can be told about a problem before it is solved, and about a solution afterwards."""

import math

from inr_cli.errors import InputError
from inr_cli.fields.field import Bank
from inr_cli.tasks.pde.collocation import Window
from inr_cli.tasks.pde.problem import Equation, Problem
from inr_cli.tasks.pde.sampling import Validation, counts
from inr_cli.tasks.pde.tree import Symbol, along, at_points, evaluate
from inr_cli.tasks.pde.units import Units, point_values

FAILED, ROUGH = 1e-2, 1e-3  # relative residuals above which a solve fails, or gets a warning
_MISFIT = 1e-6  # an exact solution's relative residual; rounding stays far below this
_POINTS = 1024


def posing_warnings(problem: Problem) -> list[str]:
    """Counts conditions against the orders of the derivatives. What is surely wrong is raised."""
    used = {symbol.which for equation in problem.equations for symbol in equation.unknowns}
    for k, name in enumerate(problem.unknowns):
        if k not in used:
            raise InputError(f"{problem.equations[0].where}: no equation has the unknown {name}.")
    if len(problem.equations) < len(problem.unknowns):
        raise InputError(
            f"{problem.equations[0].where}: {len(problem.unknowns)} unknowns need as many "
            f"equations, and there are {len(problem.equations)}. Add the others."
        )
    warnings: list[str] = []
    for k, name in enumerate(problem.unknowns):
        found = [_miscount(problem, k, axis) for axis in range(problem.domain.axes)]
        warnings += filter(None, found)
        fixing = (
            e for part in problem.constraints if part.periodic is None for e in part.equations
        )
        if not any(Symbol("unknown", k) in equation.unknowns for equation in fixing):
            corner = problem.describe(problem.domain.low)
            warnings.append(
                f"A condition seems to be missing: nothing fixes {name} itself, so it is found "
                f"only up to a constant. Give its value at a point, as in '{corner}: {name} = 0'."
            )
    return warnings


def _miscount(problem: Problem, unknown: int, axis: int) -> str | None:
    domain, order = problem.domain, problem.order(unknown, axis)
    name, variable = problem.unknowns[unknown], problem.variables[axis]
    if not order or any(part.periodic == axis for part in problem.conditions):
        return None
    # In a system, a condition on one unknown can stand in for one on another.
    alone = len(problem.unknowns) == 1
    if order == 1 and axis != domain.time and not alone:
        return None
    faces = [part for part in problem.conditions if part.place.fixed.keys() == {axis}]
    equations = [equation for part in faces for equation in part.equations]
    given = sum(any(s.which == unknown for s in equation.unknowns) for equation in equations)
    if axis == domain.time:
        if not equations or (alone and given < order):
            needed = " and ".join([name, f"{name}_{variable}"][:order])
            raise InputError(
                f"{problem.equations[0].where}: an initial condition is missing. "
                f"Give {needed} under 'conditions', at '{variable} = {domain.low[axis]:g}'."
            )
    elif domain.levels:
        walls = (part.place for part in problem.conditions if domain.time not in part.place.fixed)
        if any(wall.dimension(domain) == domain.axes - 1 for wall in walls):
            return None
        return f"A condition seems to be missing: {name} has none on the domain's boundary."
    if given < order:
        return (
            f"A condition seems to be missing: {name} has a derivative of order {order} by "
            f"{variable}, and {given} condition(s) at a fixed {variable}. "
            "The solution may not be the one that you mean."
        )
    if alone and given > 2:
        return (
            f"{name} has {given} conditions at a fixed {variable}, more than its equation needs. "
            "'boundary' includes faces that have a condition of their own."
        )
    return None


def exact_warnings(problem: Problem, units: Units) -> list[str]:
    """Each equation or condition that the exact solution does not satisfy."""
    misfits: dict[Equation, float] = {}
    for part in problem.constraints:
        points = part.place.sample(problem.domain, _POINTS, 1)
        for equation in part.equations:
            symbols = equation.unknowns
            if any(symbol.which not in problem.exact for symbol in symbols):
                continue
            nodes = [along(problem.exact[symbol.which], *symbol.stream) for symbol in symbols]
            values = at_points(nodes, points.x)
            if part.periodic is not None:  # these residuals are linear
                values = values - at_points(nodes, part.opposite(points, problem.domain).x)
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


def require_defined(window: Window, first: Bank) -> None:
    equation = Validation.of(window, first, counts(window.problem, _POINTS), 0).undefined()
    if equation:
        raise InputError(undefined_message(equation))


def undefined_message(equation: Equation) -> str:
    return (
        f"{equation.where}: '{equation.label}' is infinite or undefined at some points. A root, "
        "a logarithm or a fractional power needs a value that is not negative, also in a trial "
        "solution: write abs(u) or max(u, 0) in it. Look for a division by 0 too."
    )


def verdict(residuals: dict[Equation, float], reason: str | None) -> tuple[list[str], str | None]:
    """The warnings and the failure, from each equation's relative residual on fresh points."""
    equation, worst = max(residuals.items(), key=lambda item: (math.isnan(item[1]), item[1]))
    if not math.isfinite(worst):
        return [], undefined_message(equation)
    if worst <= ROUGH:
        return [], None
    remedy = (
        "Allow more --steps or --time."
        if reason in ("steps", "time", "interrupted")
        else "Check that the conditions agree with each other and with the equation, also at "
        "corners. If they do, raise --params, or split t with --set windows=4."
    )
    found = f"the residual of '{equation.label}' is still {worst:.2g} of the size of its terms."
    if worst > FAILED:
        return [], f"The equation was not solved: {found} {remedy}"
    return [f"The solution is rough: {found} {remedy}"], None
