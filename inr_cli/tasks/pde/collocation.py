"""A problem's residuals at a set of points, and their Jacobian by a network's weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from inr_cli.fields.derivatives import Linearization, carry
from inr_cli.fields.field import Bank
from inr_cli.fields.jets import Jet, closure
from inr_cli.fields.network import Network
from inr_cli.kernels.compute import Compute, even_slices
from inr_cli.tasks.pde.places import Domain, Points
from inr_cli.tasks.pde.problem import Equation, Problem
from inr_cli.tasks.pde.tree import Node, Symbol, evaluate, walk
from inr_cli.tasks.pde.units import Units, point_values

# Points times neurons in a lane, on a CPU. With fewer, threads only wait for Python's lock; more
# would leave the cache.
_LANE_VALUES = (16_000, 64_000)
Found = TypeVar("Found")


@dataclass(frozen=True)
class Window:
    """One time window of a problem, or all of it."""

    problem: Problem
    units: Units
    compute: Compute
    earlier: tuple[Domain, Bank] | None = None  # the window before this one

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

    def known_values(self, points: Points, symbols: set[Symbol]) -> dict[Symbol, Tensor]:
        """All that does not depend on the weights being trained."""
        values = point_values(points)
        earlier = [symbol for symbol in symbols if symbol.kind == "earlier"]
        if earlier and self.earlier:
            domain, bank = self.earlier
            weights, streams = bank.network.unpack(bank.theta), [s.stream for s in earlier]
            output = carry(bank.network, weights, domain.to_local(points.x)[None], streams)
            values |= {symbol: self.quantity(output, symbol) for symbol in earlier}
        return values


class Sample(NamedTuple):
    """A constraint's points. The loss is Σ (root_weight·residual)², with each in its own unit."""

    points: Points
    root_weight: Tensor

    def take(self, which: Tensor | slice) -> "Sample":
        return Sample(self.points.take(which), self.root_weight[which])

    def weighted(self, factor: float) -> "Sample":
        return Sample(self.points, self.root_weight * factor)


class _Group:
    """Equations at some points. What does not depend on the unknowns is evaluated only once."""

    def __init__(self, window: Window, equations: tuple[Equation, ...], sample: Sample) -> None:
        self.equations, self.points, self.like = equations, sample.points, sample.root_weight
        self.weights = [sample.root_weight / window.units.size(equation) for equation in equations]
        self.unknowns = {symbol for equation in equations for symbol in equation.unknowns}
        roots = [root for equation in equations for root in (equation.residual, *equation.slopes)]
        symbols = {symbol for equation in equations for symbol in equation.residual.symbols}
        fixed = [node for node in walk(roots) if not node.symbols & self.unknowns]
        self.fixed: dict[Node, Tensor] = {}
        evaluate(fixed, window.known_values(self.points, symbols), self.like, self.fixed)


class _Lane:
    """Groups with equally many equations, whose points pass through the network together.

    If `paired`, the second half of the groups lies opposite the first and is subtracted from it.
    """

    def __init__(self, window: Window, groups: list[_Group], paired: bool = False) -> None:
        self.window, self.groups, self.paired = window, groups, paired
        points = torch.cat([group.points.x for group in groups], 1)
        self.x = window.problem.domain.to_local(points)[None]
        self.streams = closure(symbol.stream for group in groups for symbol in group.unknowns)
        self.parts = _consecutive([len(group.like) for group in groups])
        self.equations = len(groups[0].equations)
        self.rows = self.equations * points.shape[1] // (2 if paired else 1)

    def evaluate(self, output: Jet, seeds: Tensor | None = None) -> Tensor:
        """The residuals, equation after equation. `seeds` gets their slopes by the output."""
        residuals = []
        for group, part in zip(self.groups, self.parts, strict=True):
            values = {s: self.window.quantity(output, s, part) for s in group.unknowns}
            known, own = dict(group.fixed), []
            for k, (equation, weight) in enumerate(
                zip(group.equations, group.weights, strict=True)
            ):
                own.append(weight * evaluate([equation.residual], values, weight, known)[0])
                if seeds is not None:
                    slopes = evaluate(equation.slopes, values, weight, known)
                    for s, slope in zip(equation.unknowns, slopes, strict=True):
                        seed = slope * weight * self.window.stretch(s)
                        seeds[k, self.streams.index(s.stream), s.which, part] = seed
            residuals.append(torch.stack(own))
        joined = torch.cat(residuals, 1)
        return (torch.sub(*joined.chunk(2, 1)) if self.paired else joined).flatten()

    def output(self, network: Network, theta: Tensor) -> Jet:
        return carry(network, network.unpack(theta), self.x, self.streams)

    def residuals(self, network: Network, theta: Tensor) -> Tensor:
        return self.evaluate(self.output(network, theta))

    def linearize(self, network: Network, theta: Tensor, jacobian: Tensor) -> Tensor:
        """Fills its rows of the Jacobian, and returns the residuals."""
        linear, points = Linearization(network, theta, self.x, self.streams), self.x.shape[2]
        seeds = theta.new_zeros(self.equations, len(self.streams), network.outputs, points)
        residuals = self.evaluate(linear.output, seeds)
        seeds.nan_to_num_(0, 0, 0)  # such as the slope of sqrt(max(u, 0)) where u is negative
        for seed, rows in zip(seeds, jacobian.chunk(self.equations), strict=True):
            both = theta.new_empty(points, network.size) if self.paired else rows
            linear.rows(seed, both)
            if self.paired:
                torch.sub(*both.chunk(2), out=rows)
        return residuals


def _consecutive(lengths: list[int]) -> list[slice]:
    return [slice(end - n, end) for n, end in zip(lengths, accumulate(lengths), strict=True)]


class Collocation:
    """Implements `LeastSquares`, for one sample of each of the problem's constraints."""

    def __init__(self, window: Window, network: Network, samples: list[Sample]) -> None:
        self.window, self.network, self.samples = window, network, samples
        self.lanes: list[_Lane] = []
        self._owners: list[tuple[int, int]] = []  # of each run of rows: (constraint, its length)
        self._add_interior()
        self._add_conditions(paired=False)
        self._add_conditions(paired=True)
        rows = _consecutive([lane.rows for lane in self.lanes])
        self._rows = dict(zip(self.lanes, rows, strict=True))

    def _add_interior(self) -> None:
        compute, equations = self.window.compute, self.window.problem.equations
        count, (fewest, most) = len(self.samples[0].root_weight), _LANE_VALUES
        values = count * self.network.width
        lanes = min(count, max(min(compute.threads, values // fewest), -(-values // most)))
        self._shared = lanes > 1
        for part in even_slices(count, lanes if compute.device.type == "cpu" else 1):
            group = _Group(self.window, equations, self.samples[0].take(part))
            self.lanes.append(_Lane(self.window, [group]))
            self._owners += [(0, len(group.like))] * len(equations)

    def _add_conditions(self, paired: bool) -> None:
        """Each equation gets its own copy of its points, so one backward pass serves them all."""
        near, far, problem = [], [], self.window.problem
        for index, (constraint, sample) in enumerate(
            zip(problem.constraints, self.samples, strict=True)
        ):
            if (
                index == 0
                or (constraint.periodic is not None) != paired
                or not len(sample.root_weight)
            ):
                continue
            for equation in constraint.equations:
                near.append(_Group(self.window, (equation,), sample))
                if paired:
                    opposite = sample._replace(
                        points=constraint.opposite(sample.points, problem.domain)
                    )
                    far.append(_Group(self.window, (equation,), opposite))
                self._owners.append((index, len(sample.root_weight)))
        if near:
            self.lanes.append(_Lane(self.window, near + far, paired))

    def _each(self, work: Callable[[_Lane], Found]) -> list[Found]:
        jobs = [[lane] for lane in self.lanes] if self._shared else [self.lanes]
        done = self.window.compute.each(lambda lanes: [work(lane) for lane in lanes], jobs)
        return [found for job in done for found in job]

    def residuals(self, theta: Tensor) -> Tensor:
        return torch.cat(self._each(lambda lane: lane.residuals(self.network, theta)))

    def linearize(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        jacobian = theta.new_empty(sum(lane.rows for lane in self.lanes), self.network.size)
        found = self._each(
            lambda lane: lane.linearize(self.network, theta, jacobian[self._rows[lane]])
        )
        return torch.cat(found), jacobian

    def gradient(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and its gradient by θ."""

        def work(lane: _Lane) -> tuple[Tensor, Tensor]:
            own = theta.detach().requires_grad_()
            with torch.enable_grad():
                loss = lane.residuals(self.network, own).square().sum()
            return loss.detach(), torch.autograd.grad(loss, own)[0]

        losses, gradients = zip(*self._each(work), strict=True)
        return torch.stack(losses).sum(), torch.stack(gradients).sum(0)

    def inspect(self, theta: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each constraint's residuals [equations, points], and the steepness inside."""

        def work(lane: _Lane) -> tuple[Tensor, Tensor]:
            output = lane.output(self.network, theta)
            return lane.evaluate(output), self.window.steepness(output)

        residuals, steepness = zip(*self._each(work), strict=True)
        runs = torch.cat(residuals).split([length for _, length in self._owners])
        result = []
        for index, constraint in enumerate(self.window.problem.constraints):
            own = [run for run, (k, _) in zip(runs, self._owners, strict=True) if k == index]
            count, none = len(constraint.equations), theta.new_zeros(0)
            result.append(torch.stack([torch.cat([none, *own[k::count]]) for k in range(count)]))
        return result, torch.cat(steepness)[: result[0].shape[1]]
