"""What must hold where a coefficient or a source jumps.

Differentiating a jump gives a delta function, which no collocation point ever meets. An equation
holds across an interface only if those delta functions cancel: for diff(k*u_x, x) = f, the flux
k·u_x must be the same on both sides. That flux holds u_x, so by the same argument u must be too.
"""

from collections.abc import Mapping
from dataclasses import replace

from inr_cli.equations.places import Domain, Place
from inr_cli.equations.problem import Constraint, Equation, Problem
from inr_cli.equations.tree import (
    JUMPS,
    ONE,
    ZERO,
    Node,
    Symbol,
    along,
    at_points,
    leaf,
    partial,
    substitute,
    variable,
    walk,
    with_symbols,
)
from inr_cli.errors import InputError

MOST_INTERFACES = 64
_GAP = 1e-9  # in local coordinates: the two sides are compared this far from an interface
_PROBES = 1 << 14

Fluxes = Mapping[Node, tuple[Node, int]]  # see `Scope.fluxes`


def jump_levels(roots: list[Node], place: Place, domain: Domain) -> list[Node]:
    """The distinct expressions of the variables at whose zeros the roots jump, within a place."""
    arguments = [node.args[0] for node in walk(roots) if node.op in JUMPS and node.is_known]
    if not arguments:
        return []
    x, distinct = place.sample(domain, _PROBES, 0).x, {}
    for level in arguments:
        values = at_points([level], x)[0]
        beyond = values > 0
        if beyond.any() and (values < 0).any():
            distinct[(beyond ^ beyond[0]).numpy().tobytes()] = level
    return list(distinct.values())


def with_interfaces(problem: Problem, fluxes: Fluxes) -> Problem:
    domain = problem.domain
    roots = [equation.residual for equation in problem.equations]
    for root in roots:  # a derivative has lost its jump, so what was differentiated is added
        roots += [fluxes[n][0] for n in walk([root]) if n in fluxes and fluxes[n][0] not in roots]
    levels = jump_levels(roots, Place(), domain)
    if len(levels) > MOST_INTERFACES:
        raise InputError(
            f"The equations jump at {len(levels)} places, and the limit is {MOST_INTERFACES}."
        )
    constraints: list[Constraint] = []
    kept: list[Node] = []
    for level in levels:
        place, across = Place(surface=level), _step_across(level, domain)
        equations = [
            Equation(f"across jump {len(kept) + 1}: {label}", equation.where, flux)
            for equation in problem.equations
            for label, flux in _continuous(equation, level, across, fluxes)
        ]
        if not place.sample(domain, 1, 0).x.numel():
            continue
        kept.append(level)
        if equations:
            constraints.append(Constraint(place, tuple(equations), None, "interface", across))
    return replace(
        problem,
        domain=replace(domain, interfaces=tuple(kept)),
        constraints=(*problem.constraints, *constraints),
    )


def _step_across(level: Node, domain: Domain) -> tuple[Node, ...]:
    local = [along(level, axis) * half for axis, half in enumerate(domain.half)]
    length = sum((slope * slope for slope in local), ZERO) ** 0.5
    return tuple(s / length * (_GAP * half) for s, half in zip(local, domain.half, strict=True))


def _continuous(
    equation: Equation, level: Node, across: tuple[Node, ...], fluxes: Fluxes
) -> list[tuple[str, Node]]:
    """The equation's flux, that flux's own flux, and so on down to the unknowns."""
    # A factor outside a derivative takes no part in the jump, so both sides use its near value.
    near = {Symbol("variable", k): variable(k) - step * 3 for k, step in enumerate(across)}
    expression = equation.residual
    continuous: list[tuple[str, Node]] = []
    while True:
        terms = (
            with_symbols(factor, near) * along(level, axis) * inner
            for factor, inner, axis in _outermost_derivatives(expression, fluxes)
        )
        expression = sum(terms, ZERO)
        if not expression.of_kind("unknown"):
            return continuous
        order = max(len(symbol.stream) for symbol in expression.of_kind("unknown"))
        continuous.append((f"order {order} of {equation.label}", expression))


def _outermost_derivatives(expression: Node, fluxes: Fluxes) -> list[tuple[Node, Node, int]]:
    """The terms factor·∂(inner)/∂(axis) that can hold a delta function."""
    places = {node: Symbol("placeholder", k) for k, node in enumerate(fluxes)}
    outer = substitute(expression, lambda node: leaf(places[node]) if node in places else None)
    terms = []
    for node, symbol in places.items():
        if symbol in outer.symbols:
            factor = partial(outer, symbol)
            if _has_derivatives(factor):
                raise InputError(
                    "The derivative of a jump multiplies a derivative, which has no value there. "
                    "Write the term in conservation form, as in diff(k*u_x, x)."
                )
            terms.append((factor, *fluxes[node]))
    for symbol in outer.of_kind("unknown"):
        own = (s for s in expression.of_kind("unknown") if s.which == symbol.which)
        if symbol.stream and len(symbol.stream) == max(len(s.stream) for s in own):
            factor, inner = partial(outer, symbol), symbol._replace(stream=symbol.stream[:-1])
            terms.append(
                (ONE if _has_derivatives(factor) else factor, leaf(inner), symbol.stream[-1])
            )
    return terms


def _has_derivatives(node: Node) -> bool:
    return any(symbol.stream or symbol.kind == "placeholder" for symbol in node.symbols)
