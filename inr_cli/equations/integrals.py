"""Integrals and values at points, in a problem's equations.

An equation of integrals alone, such as integral(u^2) = 1, becomes one row: a sum over the places of
its integrals. Where an integral occurs in an equation that holds at points, it is a constant that
is fitted, and such a row defines it.
"""

from dataclasses import replace

from inr_cli.equations.places import Integral
from inr_cli.equations.problem import Constraint, Equation, Problem
from inr_cli.equations.tree import ZERO, Node, Symbol, leaf, partial, with_symbols
from inr_cli.errors import InputError


def is_total(residual: Node) -> bool:
    """Whether it is a number, once the integrals are known."""
    return all(s.kind in ("integral", "parameter") for s in residual.symbols)


def with_totals(problem: Problem, totals: list[Equation]) -> Problem:
    """`totals` are the equations that `is_total`."""
    constraints = [part for equation in totals for part in _rows(equation, problem.integrals)]
    fitted: dict[Symbol, Equation] = {}
    pending = [e for part in (*problem.constraints, *constraints) for e in part.equations]
    for equation in pending:  # which grows, for an integral within an integral
        for symbol in equation.residual.of_kind("integral"):
            if symbol not in fitted:
                place, integrand, text = problem.integrals[symbol.which]
                row = Equation(text, equation.where, integrand - leaf(symbol) * _PER_MEASURE)
                fitted[symbol] = row
                pending.append(row)
                constraints.append(Constraint(place, (row,), kind="total"))
    return replace(problem, constraints=(*problem.constraints, *constraints))


# At the points of a quadrature, 1 over the sum of the weights. So a number can join an integrand.
_PER_MEASURE = leaf(Symbol("measured", 0))


def _rows(equation: Equation, integrals: tuple[Integral, ...]) -> list[Constraint]:
    symbols = equation.residual.of_kind("integral")
    rest = with_symbols(equation.residual, dict.fromkeys(symbols, ZERO))
    parts = []
    for symbol in symbols:
        factor, (place, integrand, _) = partial(equation.residual, symbol), integrals[symbol.which]
        if factor.of_kind("integral"):
            raise InputError(
                f"{equation.where}: '{equation.label}' must be linear in its integrals. "
                "Multiply it out, as in integral(u^2) = 4 for sqrt(integral(u^2)) = 2."
            )
        row = replace(equation, residual=factor * integrand + rest * _PER_MEASURE)
        parts.append(Constraint(place, (row,), kind="total"))
        rest = ZERO
    return parts
