"""A problem's residuals at a set of points, and their Jacobian by a network's weights."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from inr_cli.equations.places import Points
from inr_cli.equations.problem import Equation
from inr_cli.equations.tree import Node, evaluate, walk
from inr_cli.equations.window import Window, size_of
from inr_cli.fields.derivatives import Linearization, carry
from inr_cli.fields.jets import Jet, closure
from inr_cli.fields.network import Network
from inr_cli.kernels.compute import even_slices

# Points times neurons in a lane, on a CPU. With fewer, threads only wait for Python's lock; more
# would leave the cache.
_LANE_VALUES = (16_000, 64_000)
Value = TypeVar("Value")


class Sample(NamedTuple):
    """A constraint's points. The loss is Σ (root_weight·residual)², with each in its own unit."""

    points: Points
    root_weight: Tensor

    def take(self, which: Tensor | slice) -> "Sample":
        return Sample(self.points.take(which), self.root_weight[which])

    def weighted(self, factor: float | Tensor) -> "Sample":
        return Sample(self.points, self.root_weight * factor)


class _Group:
    """Equations at some points. What does not depend on the unknowns is evaluated only once."""

    def __init__(self, window: Window, equations: tuple[Equation, ...], sample: Sample) -> None:
        self.equations, self.points, self.like = equations, sample.points, sample.root_weight
        self.weights = [sample.root_weight / window.units.size(equation) for equation in equations]
        self.unknowns = {symbol for equation in equations for symbol in equation.unknowns}
        roots = [root for equation in equations for root in (equation.residual, *equation.slopes)]
        symbols = {symbol for equation in equations for symbol in equation.residual.symbols}
        trained = {symbol for symbol in symbols if symbol.kind in ("unknown", "parameter")}
        fixed = [node for node in walk(roots) if not node.symbols & trained]
        self.fixed: dict[Node, Tensor] = {}
        evaluate(fixed, window.known_values(self.points, symbols), self.like, self.fixed)


class _Slopes(NamedTuple):
    """The derivatives of a lane's residuals."""

    by_output: Tensor  # [equations, streams, unknowns, points]
    by_scalar: Tensor  # [equations, points, constants]


class _Lane:
    """Groups with equally many equations, whose points pass through the network together.

    If `paired`, the second half of the groups lies opposite the first and is subtracted from it.
    """

    def __init__(self, window: Window, groups: list[_Group], paired: bool = False) -> None:
        self.window, self.groups, self.paired = window, groups, paired
        points = torch.cat([group.points.x for group in groups], 1)
        self.x = window.problem.domain.inputs(points)[None]
        self.streams = closure(symbol.stream for group in groups for symbol in group.unknowns)
        self.parts = _consecutive([len(group.like) for group in groups])
        self.sizes = [size_of(guess) for guess in window.problem.parameters.values()]
        self.equations = len(groups[0].equations)
        self.rows = self.equations * points.shape[1] // (2 if paired else 1)

    def evaluate(self, output: Jet, scalars: Tensor, slopes: _Slopes | None = None) -> Tensor:
        """The residuals, equation after equation. It fills `slopes`, if they are given."""
        residuals, constants = [], self.window.parameters(scalars)
        for group, part in zip(self.groups, self.parts, strict=True):
            values = constants | {s: self.window.quantity(output, s, part) for s in group.unknowns}
            known, own = dict(group.fixed), []
            for k, equation in enumerate(group.equations):
                weight = group.weights[k]
                own.append(weight * evaluate([equation.residual], values, weight, known)[0])
                if slopes is None:
                    continue
                by_unknown = evaluate(equation.slopes, values, weight, known)
                for s, slope in zip(equation.unknowns, by_unknown, strict=True):
                    seed = slope * weight * self.window.stretch(s)
                    slopes.by_output[k, self.streams.index(s.stream), s.which, part] = seed
                for s, node in equation.parameter_slopes.items():
                    slope = evaluate([node], values, weight, known)[0]
                    slopes.by_scalar[k, part, s.which] = slope * weight * self.sizes[s.which]
            residuals.append(torch.stack(own))
        joined = torch.cat(residuals, 1)
        return (torch.sub(*joined.chunk(2, 1)) if self.paired else joined).flatten()

    def output(self, network: Network, theta: Tensor) -> Jet:
        return carry(network, network.unpack(theta[:, : network.size]), self.x, self.streams)

    def residuals(self, network: Network, theta: Tensor) -> Tensor:
        return self.evaluate(self.output(network, theta), theta[:, network.size :])

    def linearize(self, network: Network, theta: Tensor, jacobian: Tensor) -> Tensor:
        """Fills its rows of the Jacobian, and returns the residuals."""
        weights, scalars = theta.tensor_split([network.size], 1)
        linear, points = Linearization(network, weights, self.x, self.streams), self.x.shape[2]
        slopes = _Slopes(
            theta.new_zeros(self.equations, len(self.streams), network.outputs, points),
            theta.new_zeros(self.equations, points, scalars.shape[1]),
        )
        residuals = self.evaluate(linear.output, scalars, slopes)
        for tensor in slopes:
            tensor.nan_to_num_(0, 0, 0)  # such as the slope of sqrt(max(u, 0)) where u is negative
        for seed, by_scalar, rows in zip(*slopes, jacobian.chunk(self.equations), strict=True):
            both = theta.new_empty(points, theta.shape[1]) if self.paired else rows
            linear.rows(seed, both[:, : network.size])
            both[:, network.size :] = by_scalar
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
        near: list[_Group] = []
        far: list[_Group] = []
        problem = self.window.problem
        for index, constraint in enumerate(problem.constraints):
            sample = self.samples[index]
            if index == 0 or constraint.is_paired != paired or not len(sample.root_weight):
                continue
            sides = constraint.sides(sample.points, problem.domain) if paired else [sample.points]
            for equation in constraint.equations:
                for groups, points in zip((near, far), sides, strict=False):
                    groups.append(_Group(self.window, (equation,), sample._replace(points=points)))
                self._owners.append((index, len(sample.root_weight)))
        if near:
            self.lanes.append(_Lane(self.window, near + far, paired))

    def _each(self, work: Callable[[_Lane], Value]) -> list[Value]:
        jobs = [[lane] for lane in self.lanes] if self._shared else [self.lanes]
        done = self.window.compute.each(lambda lanes: [work(lane) for lane in lanes], jobs)
        return [value for job in done for value in job]

    def residuals(self, theta: Tensor) -> Tensor:
        return torch.cat(self._each(lambda lane: lane.residuals(self.network, theta)))

    def linearize(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        jacobian = theta.new_empty(sum(lane.rows for lane in self.lanes), theta.shape[1])
        residuals = self._each(
            lambda lane: lane.linearize(self.network, theta, jacobian[self._rows[lane]])
        )
        return torch.cat(residuals), jacobian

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
            return lane.evaluate(output, theta[:, self.network.size :]), self.window.steepness(
                output
            )

        residuals, steepness = zip(*self._each(work), strict=True)
        by_constraint = self.by_constraint(torch.cat(residuals))
        return by_constraint, torch.cat(steepness)[: by_constraint[0].shape[1]]

    def by_constraint(self, rows: Tensor) -> list[Tensor]:
        """A value for each row, as [equations, points] for each constraint."""
        constraints = self.window.problem.constraints
        runs: list[list[Tensor]] = [[] for _ in constraints]
        owners, lengths = zip(*self._owners, strict=True)
        for index, run in zip(owners, rows.split(lengths), strict=True):
            runs[index].append(run)
        counts = [len(constraint.equations) for constraint in constraints]
        return [
            torch.stack([torch.cat([rows[:0], *own[k::count]]) for k in range(count)])
            for own, count in zip(runs, counts, strict=True)
        ]
