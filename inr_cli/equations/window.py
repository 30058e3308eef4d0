"""A time window of a problem, in the solver's units, and its solution."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from inr_cli.equations.places import Points
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.tree import Symbol, at_points
from inr_cli.equations.units import Scaling, point_values
from inr_cli.terms.collocation import Frame, Trained
from inr_cli.terms.local import Derivative


@dataclass(frozen=True)
class Window:
    """One time window of a problem, or all of it."""

    problem: Problem
    units: Scaling
    earlier: "Solved | None" = None  # the window before this one

    @cached_property
    def frame(self) -> Frame:
        guesses = list(self.problem.constants.values())
        return Frame(self.units.offset, self.units.scale, self.problem.domain.lengths, guesses)

    def known_values(self, points: Points, symbols: Iterable[Symbol]) -> dict[Symbol, Tensor]:
        """All that does not depend on what is being trained."""
        return point_values(points) | (self.earlier.left(points, symbols) if self.earlier else {})

    def solved_by(self, trained: Trained) -> "Solved":
        constants = self.frame.constants(trained.scalars).cpu()
        return Solved(self, partial(self.frame.at, trained.bank), constants)


@dataclass(frozen=True)
class Solved:
    window: Window
    # From positions in the window's domain to [derivatives, points].
    function: Callable[[Tensor, list[Derivative]], Tensor]
    constants: Tensor

    def values(self, x: Tensor, symbols: list[Symbol]) -> dict[Symbol, Tensor]:
        """Unknowns and their derivatives."""
        positions = self.window.problem.domain.positions(x)
        values = self.function(positions, [(s.which, s.stream) for s in symbols])
        return dict(zip(symbols, values, strict=True))

    def left(self, points: Points, symbols: Iterable[Symbol]) -> dict[Symbol, Tensor]:
        """Those of the symbols that the next window starts from."""
        earlier = [symbol for symbol in symbols if symbol.kind == "earlier"]
        return self.values(points.x, earlier) if earlier else {}

    def on_host(self, points: Points, equations: Iterable[Equation]) -> dict[Symbol, Tensor]:
        """The values of all the equations' symbols, at points on the host."""
        symbols = {symbol for equation in equations for symbol in equation.residual.symbols}
        unknowns = self.values(points.x, [s for s in symbols if s.kind == "unknown"])
        constants = dict(zip(self.window.problem.constants, self.constants, strict=True))
        return self.window.known_values(points, symbols) | unknowns | constants


def first_guess(window: Window, x: Tensor, bump: float = 0.0) -> Tensor:
    """[unknowns, points] at positions x: the spec's guess, or else the unknown's offset plus a bump
    of this height, in units of its scale. The bump is lopsided, so that it has no symmetry."""
    problem, shares = window.problem, x[: window.problem.domain.axes]
    offset, scale = x.new_tensor([window.units.offset, window.units.scale])[..., None]
    values = offset + scale * bump * (0.1 + (torch.pi * shares).sin() * (0.8 + 0.4 * shares)).prod(
        0
    )
    values[[*problem.guess]] = at_points(
        [*problem.guess.values()], problem.domain.from_unit(shares)
    )
    return values
