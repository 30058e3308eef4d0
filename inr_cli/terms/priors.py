"""Penalties on the rendered grid, whose values are about 0..1."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from inr_cli.fields.field import opponent_matrix
from inr_cli.kernels.backend import Backend, backend_for
from inr_cli.terms.base import Term

_NO_EDGE = 1e6  # no slope comes near this


def to_opponent(planes: Tensor, back: bool = False) -> Tensor:
    """The first three planes from RGB to brightness and two colour differences, or back."""
    matrix = opponent_matrix().to(planes)
    return torch.cat([torch.tensordot(matrix.T if back else matrix, planes[:3], 1), planes[3:]])


@dataclass
class NonNegative(Term):
    """Σ weight·min(x, 0)²."""

    weight: float = 1.0

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        below = grid.clamp(max=0)
        return self.weight * below.square().sum(), 2 * self.weight * below


@dataclass
class ProximalTerm(Term):
    """Σ weight·(x - estimate)² for an estimate [channels, *shape], fading out over the first steps.

    Where the data leave the signal open, the field then starts from the estimate, and not from the
    steps between its tiles. It is no part of the loss.
    """

    estimate: Tensor
    steps: int
    weight: float = 1.0

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        fade = 0.0 if step is None else max(0.0, 1 - step / self.steps)
        return grid.new_zeros(()), 2 * self.weight * fade * (grid - self.estimate)


@dataclass
class TotalVariation(Term):
    """Of each channel, over any number of axes. `kernels.reference.variation` has the formula."""

    weight: float | Tensor  # or one for each channel, [channels, 1, ...]
    edges: bool = True  # spare the edges that the grid already has, and smooth along them
    curvature: float = 0.5  # the second-order term's share
    edge: float = 0.02  # the slope per sample at which smoothing across an edge gives way
    stretch: float = 1.0  # above 1, the signal is smoother along its first axis than the others
    # For a grid that is part of a longer one: the samples before and after it on the first axis.
    neighbours: tuple[Tensor, Tensor] | None = None
    opponent: bool = False  # the first three channels are RGB, and vary as opponent colours
    kernels: Backend | None = field(default=None, repr=False)  # None: the device's own

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        kernels, first, length = self.kernels or backend_for(grid.device), 0, grid.shape[1]
        if self.neighbours:
            before, after = self.neighbours
            grid, first = torch.cat([before, grid, after], 1), before.shape[1]
        grid = to_opponent(grid) if self.opponent else grid
        options = (self.stretch, self.edge if self.edges else _NO_EDGE, self.curvature)
        cost, grad = torch.stack([kernels.variation(plane, *options) for plane in grid], 1)
        loss = (self.weight * cost.sum(tuple(range(1, cost.ndim)), keepdim=True)).sum()
        grad = self.weight * grad[:, first : first + length]
        return loss, to_opponent(grad, back=True) if self.opponent else grad
