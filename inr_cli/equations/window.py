"""A time window of a problem, in the solver's units, and its solution."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.equations.places import Points
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.tree import Symbol
from inr_cli.equations.units import Units, point_values
from inr_cli.fields.derivatives import carry
from inr_cli.fields.field import Bank
from inr_cli.fields.jets import Jet
from inr_cli.kernels.compute import Compute


@dataclass(frozen=True)
class Window:
    """One time window of a problem, or all of it."""

    problem: Problem
    units: Units
    compute: Compute
    earlier: "Solved | None" = None  # the window before this one

    def parameters(self, scalars: Tensor) -> dict[Symbol, Tensor]:
        """The fitted constants, from scalars [1, constants]: 0 is a guess, and 1 its size."""
        guesses = enumerate(self.problem.parameters.values())
        return {
            Symbol("parameter", k): guess + size_of(guess) * scalars[0, k] for k, guess in guesses
        }

    def stretch(self, symbol: Symbol) -> float:
        """From a derivative of the network's output to that of the unknown."""
        half = self.problem.domain.half
        return self.units.scale[symbol.which] / math.prod(half[axis] for axis in symbol.stream)

    def quantity(self, output: Jet, symbol: Symbol, part: slice = slice(None)) -> Tensor:
        value = output.streams[symbol.stream][0, symbol.which, part] * self.stretch(symbol)
        return value if symbol.stream else value + self.units.offset[symbol.which]

    def steepness(self, output: Jet) -> Tensor:
        """How far the derivatives at each point exceed their typical size. It is at least 1."""
        total = torch.ones_like(output.value[0, 0])
        for stream, tensor in list(output.streams.items())[1:]:
            typical = math.prod(self.units.frequency[axis] for axis in stream)
            total = total + (tensor[0] / typical).square().sum(0)
        return total.sqrt()

    def known_values(self, points: Points, symbols: Iterable[Symbol]) -> dict[Symbol, Tensor]:
        """All that does not depend on what is being trained."""
        return point_values(points) | (self.earlier.left(points, symbols) if self.earlier else {})


def size_of(guess: float) -> float:
    return abs(guess) or 1.0


@dataclass(frozen=True)
class Solved:
    """A window with its weights."""

    window: Window
    bank: Bank
    scalars: Tensor  # [1, constants]

    @staticmethod
    def start(window: Window, bank: Bank) -> "Solved":
        """With each constant at its first guess."""
        return Solved(window, bank, bank.theta.new_zeros(1, len(window.problem.parameters)))

    @property
    def theta(self) -> Tensor:
        return torch.cat([self.bank.theta, self.scalars], 1)

    def in_units(self, new: Units) -> Bank:
        """The weights that give the same unknowns in other units."""
        old, network, theta = self.window.units, self.bank.network, self.bank.theta
        scale, offset = theta.new_tensor([[old.scale], [old.offset]])
        new_scale, new_offset = theta.new_tensor([[new.scale], [new.offset]])
        return Bank(
            network, network.rescaled(theta, scale / new_scale, (offset - new_offset) / new_scale)
        )

    def values(self, x: Tensor, symbols: list[Symbol]) -> dict[Symbol, Tensor]:
        """Unknowns and their derivatives, on the device of x."""
        network, theta = self.bank.network, self.bank.theta
        inputs = self.window.problem.domain.inputs(x.to(theta.device))[None]
        output = carry(network, network.unpack(theta), inputs, [s.stream for s in symbols])
        return {symbol: self.window.quantity(output, symbol).to(x.device) for symbol in symbols}

    def left(self, points: Points, symbols: Iterable[Symbol]) -> dict[Symbol, Tensor]:
        """Those of the symbols that the next window starts from."""
        earlier = [symbol for symbol in symbols if symbol.kind == "earlier"]
        return self.values(points.x, earlier) if earlier else {}

    def on_host(self, points: Points, equations: Iterable[Equation]) -> dict[Symbol, Tensor]:
        """The values of all the equations' symbols, at points on the host."""
        symbols = {symbol for equation in equations for symbol in equation.residual.symbols}
        unknowns = self.values(points.x, [s for s in symbols if s.kind == "unknown"])
        constants = self.window.parameters(self.scalars.cpu())
        return self.window.known_values(points, symbols) | unknowns | constants
