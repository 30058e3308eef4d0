"""Local terms on one network: their residuals, and the Jacobian by all its weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from inr_cli.fields.derivatives import linearization, taylor_forward
from inr_cli.fields.field import Bank
from inr_cli.fields.jets import Jet, closure
from inr_cli.fields.network import Network
from inr_cli.kernels.compute import Compute, even_slices
from inr_cli.terms.local import Derivative, LocalTerm, Side, difference

# Points times neurons in a lane, on a CPU. With fewer, threads only wait for Python's lock; more
# would leave the cache.
_LANE_VALUES = (16_000, 64_000)
Value = TypeVar("Value")


class Trained(NamedTuple):
    bank: Bank
    scalars: Tensor  # [1, constants]; see `Frame.constants`

    @property
    def theta(self) -> Tensor:
        return torch.cat([self.bank.theta, self.scalars], 1)


@dataclass(frozen=True)
class Frame:
    """From a network, which sees ±1 and gives values of about 1, to the signal's own units."""

    offset: Sequence[float]  # a channel is offset + scale·output
    scale: Sequence[float]
    lengths: Sequence[float]  # of the axes
    guesses: Sequence[float]  # of the constants

    @property
    def constant_sizes(self) -> list[float]:
        return [abs(guess) or 1.0 for guess in self.guesses]

    def constants(self, scalars: Tensor) -> Tensor:
        """From scalars [1, constants], for which 0 is a guess, and 1 its size."""
        parts = zip(self.guesses, self.constant_sizes, scalars.T, strict=True)
        return torch.cat([scalars[0, :0], *(guess + size * own for guess, size, own in parts)])

    def stretch(self, derivative: Derivative) -> float:
        channel, index = derivative
        return self.scale[channel] * math.prod(2 / self.lengths[axis] for axis in index)

    def values(
        self, output: Jet, derivatives: list[Derivative], part: slice = slice(None)
    ) -> Tensor:
        """[derivatives, points]."""
        return torch.stack(
            [
                output.streams[index][0, channel, part] * self.stretch((channel, index))
                + (0 if index else self.offset[channel])
                for channel, index in derivatives
            ]
        )

    def at(self, bank: Bank, x: Tensor, derivatives: list[Derivative]) -> Tensor:
        """For x [axes, points] in shares of each axis, on its device."""
        inputs, indices = 2 * x.to(bank.theta.device)[None] - 1, [i for _, i in derivatives]
        output = taylor_forward(bank.network, bank.network.unpack(bank.theta), inputs, indices)
        return self.values(output, derivatives).to(x.device)


class _Lane:
    """Terms with equally many equations and sides, whose points pass through the network together:
    first all their first sides, and then any second ones."""

    def __init__(self, frame: Frame, terms: list[LocalTerm]) -> None:
        self.frame, self.side_count = frame, len(terms[0].sides)
        sides = [term.sides[k] for k in range(self.side_count) for term in terms]
        self.parts = list(
            zip(sides, _consecutive([side.x.shape[1] for side in sides]), strict=True)
        )
        self.x = 2 * torch.cat([side.x for side in sides], 1)[None] - 1
        self.indices = closure(index for side in sides for _, index in side.residual.derivatives)
        roots = [[term.share.sqrt() / size for size in term.sizes] for term in terms]
        self.weight = torch.cat([torch.stack(own) for own in roots], 1)  # [equations, points]
        self.shape = tuple(self.weight.shape)  # of its rows

    def _rows(self, residuals: list[Tensor]) -> Tensor:
        return (
            difference(torch.cat(residuals, 1).tensor_split(self.side_count, 1)) * self.weight
        ).flatten()

    def output(self, network: Network, theta: Tensor) -> Jet:
        weights = network.unpack(theta[:, : network.size])
        return taylor_forward(network, weights, self.x, self.indices)

    def _values(self, output: Jet, side: Side, part: slice) -> Tensor:
        return self.frame.values(output, side.residual.derivatives, part)

    def evaluate(self, output: Jet, scalars: Tensor) -> Tensor:
        """The residuals, equation after equation."""
        constants = self.frame.constants(scalars)
        return self._rows(
            [
                side.residual(self._values(output, side, part), constants)
                for side, part in self.parts
            ]
        )

    def residuals(self, network: Network, theta: Tensor) -> Tensor:
        return self.evaluate(self.output(network, theta), theta[:, network.size :])

    def linearize(self, network: Network, theta: Tensor, jacobian: Tensor) -> Tensor:
        """Fills its rows of the Jacobian, and returns the residuals."""
        weights, scalars = theta.tensor_split([network.size], 1)
        linear, constants = (
            linearization(network, weights, self.x, self.indices),
            self.frame.constants(scalars),
        )
        weight, slopes = self.weight.repeat(1, self.side_count), []
        seeds = theta.new_zeros(len(weight), len(self.indices), network.outputs, weight.shape[1])
        for side, part in self.parts:
            slopes.append(
                side.residual.linearize(self._values(linear.output, side, part), constants)
            )
            for k, (channel, index) in enumerate(side.residual.derivatives):
                stretch = self.frame.stretch((channel, index))
                seeds[:, self.indices.index(index), channel, part] = (
                    slopes[-1].by_derivative[:, k] * stretch
                )
        by_constant = torch.cat([own.by_constant for own in slopes], 2) * weight[:, None]
        for k, size in enumerate(self.frame.constant_sizes):
            by_constant[:, k] *= size
        for k, rows in enumerate(jacobian.chunk(len(weight))):
            both = (
                theta.new_empty(weight.shape[1], theta.shape[1]) if self.side_count == 2 else rows
            )
            linear.rows(seeds[k] * weight[k], both[:, : network.size])
            both[:, network.size :] = by_constant[k].T
            if self.side_count == 2:
                torch.sub(*both.chunk(2), out=rows)
        return self._rows([own.residuals for own in slopes])


class _Total(_Lane):
    """Terms whose residuals add up to one row."""

    def __init__(self, frame: Frame, terms: list[LocalTerm]) -> None:
        super().__init__(frame, terms)
        self.weight = torch.cat([term.share / term.sizes[0] for term in terms])[None]
        self.shape = (1, 1)

    def _rows(self, residuals: list[Tensor]) -> Tensor:
        return super()._rows(residuals).sum(0, keepdim=True)

    def linearize(self, network: Network, theta: Tensor, jacobian: Tensor) -> Tensor:
        rows = theta.new_empty(self.weight.numel(), theta.shape[1])
        residual = super().linearize(network, theta, rows)
        torch.sum(rows, 0, keepdim=True, out=jacobian)
        return residual


def _consecutive(lengths: list[int]) -> list[slice]:
    return [slice(end - n, end) for n, end in zip(lengths, accumulate(lengths), strict=True)]


def _part(term: LocalTerm, points: slice) -> LocalTerm:
    sides = (
        Side(x[:, points], tile[points], residual.take(points)) for x, tile, residual in term.sides
    )
    return replace(term, sides=tuple(sides), share=term.share[points])


class Collocation:
    """Implements `LeastSquares`. The loss is the sum of each equation's mean square, over its size.
    The first term has the most points."""

    def __init__(
        self, terms: list[LocalTerm], network: Network, frame: Frame, compute: Compute
    ) -> None:
        self.terms, self.network, self.frame, self.compute = terms, network, frame, compute
        count, (fewest, most) = len(terms[0].share), _LANE_VALUES
        values = count * network.width
        lanes = min(count, max(min(compute.threads, values // fewest), -(-values // most)))
        self._is_shared = lanes > 1
        parts = even_slices(count, lanes if compute.device.type == "cpu" else 1)
        groups = [{0: _part(terms[0], part)} for part in parts]
        alike: dict[object, dict[int, LocalTerm]] = {}
        for k, term in enumerate(terms[1:], 1):
            key = term.names if term.kind == "total" else (len(term.names), len(term.sides))
            alike.setdefault(key, {})[k] = term
        self._groups = groups + list(alike.values())
        self.lanes = [
            (_Total if terms[min(group)].kind == "total" else _Lane)(frame, list(group.values()))
            for group in self._groups
        ]
        self._rows = _consecutive([math.prod(lane.shape) for lane in self.lanes])

    def _each(self, work: Callable[[_Lane], Value]) -> list[Value]:
        jobs = [[lane] for lane in self.lanes] if self._is_shared else [self.lanes]
        done = self.compute.each(lambda lanes: [work(lane) for lane in lanes], jobs)
        return [value for job in done for value in job]

    def residuals(self, theta: Tensor) -> Tensor:
        return torch.cat(self._each(lambda lane: lane.residuals(self.network, theta)))

    def linearize(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        jacobian = theta.new_empty(self._rows[-1].stop, theta.shape[1])
        rows = {lane: jacobian[part] for lane, part in zip(self.lanes, self._rows, strict=True)}
        residuals = self._each(lambda lane: lane.linearize(self.network, theta, rows[lane]))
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

    def inspect(self, theta: Tensor) -> tuple[list[Tensor], Jet]:
        """Each term's residuals [equations, points], and the network's output at the first's."""

        def work(lane: _Lane) -> tuple[Tensor, Jet]:
            output = lane.output(self.network, theta)
            return lane.evaluate(output, theta[:, self.network.size :]), output

        residuals, outputs = zip(*self._each(work), strict=True)
        first = [jet for jet, group in zip(outputs, self._groups, strict=True) if 0 in group]
        joined = {
            index: torch.cat([jet.streams[index] for jet in first], 2) for index in first[0].streams
        }
        return self.by_term(torch.cat(residuals)), Jet(joined)

    def by_term(self, rows: Tensor) -> list[Tensor]:
        """A value for each row, as [equations, points] for each term. A total is one point, in
        the first of its terms."""
        parts: list[list[Tensor]] = [[] for _ in self.terms]
        for group, lane, own in zip(self._groups, self.lanes, self._rows, strict=True):
            counts = [len(term.share) for term in group.values()]
            ends = list(accumulate(counts))[:-1]
            for k, part in zip(
                group, rows[own].view(lane.shape).tensor_split(ends, 1), strict=True
            ):
                parts[k].append(part)
        return [torch.cat(own, 1) for own in parts]
