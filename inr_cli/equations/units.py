"""The units in which the solver sees every size near 1, so that the user's own do not matter."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from inr_cli.equations.places import Points
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.tree import Symbol, variables


@dataclass(frozen=True)
class Scaling:
    offset: list[float]  # an unknown is offset + scale·output
    scale: list[float]
    frequency: list[float]  # along each axis, in a network's coordinates
    half: tuple[float, ...]  # half the length of each axis
    residual: dict[Equation, float] = field(default_factory=dict)  # the size of its terms

    def rate(self, symbol: Symbol) -> float:
        """How much larger a derivative is than its unknown."""
        return math.prod(self.frequency[axis] / self.half[axis] for axis in symbol.stream)

    def typical(self, symbol: Symbol) -> float:
        """The size of an unknown's variation, or of one of its derivatives."""
        return self.scale[symbol.which] * self.rate(symbol)

    def size(self, equation: Equation) -> float:
        """What a residual is measured against. For a join of time windows, the quantity joined."""
        return self.residual.get(equation) or self.typical(equation.unknowns[0])


def point_values(points: Points) -> dict[Symbol, Tensor]:
    normals = {Symbol("normal", axis): row for axis, row in enumerate(points.normal)}
    measured = {Symbol("measured", k): row for k, row in enumerate(points.measured)}
    return variables(points.x) | normals | measured


def guessed_values(problem: Problem) -> dict[Symbol, Tensor]:
    guesses = torch.tensor(list(problem.constants.values()), dtype=torch.float64)
    return dict(zip(problem.constants, guesses, strict=True))


def constant_values(symbols: Iterable[Symbol], offset: list[float]) -> dict[Symbol, Tensor]:
    """Of unknowns that are the same everywhere."""
    values = torch.tensor([*offset, 0], dtype=torch.float64)
    return {symbol: values[-1 if symbol.stream else symbol.which] for symbol in symbols}


def rms(values: Tensor) -> float:
    """Of the finite values."""
    finite = values[values.isfinite()]
    return float(finite.norm()) / math.sqrt(len(finite) or 1)
