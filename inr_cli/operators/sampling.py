"""Operators that keep a part of a grid [channels, *shape]. A row of their data is a channel."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from inr_cli.operators.base import ALL, Operator


class Sampling(Operator, Protocol):
    def null_space(self, grid: Tensor) -> Tensor:
        """The orthogonal projection onto the grids that measure zero."""


@dataclass
class Mask:
    """The grid, with zeros where it is `missing` [channels, *shape]."""

    missing: Tensor

    def forward(self, grid: Tensor, rows: slice = ALL) -> Tensor:
        return grid[rows].masked_fill(self.missing[rows], 0)

    def adjoint(self, data: Tensor, rows: slice = ALL) -> Tensor:
        return self.forward(_among_zeros(data, rows, len(self.missing)))

    def null_space(self, grid: Tensor) -> Tensor:
        return grid * self.missing


@dataclass
class Downsampling:
    """A picture's means over factor × factor pixels."""

    factor: int
    channels: int

    def forward(self, grid: Tensor, rows: slice = ALL) -> Tensor:
        return avg_pool2d(grid[rows], self.factor)

    def adjoint(self, data: Tensor, rows: slice = ALL) -> Tensor:
        return self.pseudo_inverse(_among_zeros(data, rows, self.channels)) / self.factor**2

    def pseudo_inverse(self, data: Tensor) -> Tensor:
        """Each mean, over its whole block."""
        return interpolate(data[None], scale_factor=self.factor)[0]

    def null_space(self, grid: Tensor) -> Tensor:
        return grid - self.pseudo_inverse(self.forward(grid))


def _among_zeros(data: Tensor, rows: slice, count: int) -> Tensor:
    every = data.new_zeros(count, *data.shape[1:])
    every[rows] = data
    return every
