"""Penalties on the rendered grid, whose values are about 0..1."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from inr_cli.kernels.backend import Backend, backend_for
from inr_cli.terms.base import Term

_NO_EDGE = 1e6  # no slope comes near this


class NonNegative(Term):
    """½Σ min(x, 0)², which is as steep as a measurement."""

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        below = grid.clamp(max=0)
        return below.square().sum() / 2, below


@dataclass
class ProximalTerm(Term):
    """A pull towards an estimate [channels, *shape] that fades out over the first steps.

    Where the data leave the signal open, the field then starts from the estimate, and not from the
    steps between its tiles. It is no part of the loss.
    """

    estimate: Tensor
    steps: int

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        weight = 0.0 if step is None else max(0.0, 1 - step / self.steps)
        return grid.new_zeros(()), weight * (grid - self.estimate)


@dataclass
class TotalVariation(Term):
    """Of each channel, over any number of axes. `kernels.reference.variation` has the formula."""

    weight: float
    edges: bool = True  # spare the edges that the grid already has, and smooth along them
    curvature: float = 0.5  # the second-order term's share
    edge: float = 0.02  # the slope per sample at which smoothing across an edge gives way
    stretch: float = 1.0  # above 1, the signal is smoother along its first axis than the others
    # For a grid that is part of a longer one: the samples before and after it on the first axis.
    neighbours: tuple[Tensor, Tensor] | None = None
    kernels: Backend | None = field(default=None, repr=False)  # None: the device's own

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        kernels, first, length = self.kernels or backend_for(grid.device), 0, grid.shape[1]
        if self.neighbours:
            before, after = self.neighbours
            grid, first = torch.cat([before, grid, after], 1), before.shape[1]
        options = (self.stretch, self.edge if self.edges else _NO_EDGE, self.curvature)
        cost, grad = torch.stack([kernels.variation(plane, *options) for plane in grid], 1)
        return self.weight * cost.sum(), self.weight * grad[:, first : first + length]
