"""Linear measurements of the rendered grid: ½‖Ax - b‖²_W."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from inr_cli.terms.base import Term

_POWER_ITERATIONS = 10
_POWER_MARGIN = 1.2  # so few iterations fall short of the eigenvalue


class Operator(Protocol):
    """From a grid [*shape] to measurements [rows, ...], and its exact adjoint."""

    def forward(self, grid: Tensor, rows: slice = ..., /) -> Tensor: ...

    def adjoint(self, data: Tensor, rows: slice = ..., /) -> Tensor: ...


@dataclass
class Linear(Term):
    """For a field of one channel."""

    operator: Operator
    data: Tensor
    weigh: Callable[[Tensor], Tensor] = lambda residual: residual  # W, within each row
    rows_per_step: int | None = None
    # Unknowns besides the grid, such as an offset for each sensor, are fitted anew at each step:
    # this gives the part of a residual that they explain.
    nuisance: Callable[[Tensor], Tensor] | None = None
    # Measure max(x, 0), and pass the gradient straight through. With `NonNegative` that solves the
    # constrained problem exactly (Robinson's normal map), so clipping the result costs nothing.
    clipped: bool = False

    @property
    def subsets(self) -> int:
        return math.ceil(len(self.data) / (self.rows_per_step or len(self.data)))

    def _rows(self, step: int) -> slice:
        """A stride near the golden section keeps consecutive subsets far apart."""
        stride = round(0.38 * self.subsets)
        while math.gcd(stride, self.subsets) != 1:
            stride += 1
        return slice(step * stride % self.subsets, None, self.subsets)

    def __call__(self, image: Tensor, rows: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """The loss and its gradient. A subset of the rows is scaled to stand for them all."""
        residual = self.operator.forward(image, rows) - self.data[rows]
        if self.nuisance:
            residual = residual - self.nuisance(residual)
        weighted = self.weigh(residual) * (len(self.data) / len(residual))
        return (residual * weighted).sum() / 2, self.operator.adjoint(weighted, rows)

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        image = grid[0].clamp(min=0) if self.clipped else grid[0]
        loss, grad = self(image, slice(None) if step is None else self._rows(step))
        return loss, grad[None]

    def curvature(self, like: Tensor) -> Tensor:
        """A bound on the largest eigenvalue of AᵀWA."""
        x = torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like.device)
        for _ in range(_POWER_ITERATIONS):
            x = self.operator.adjoint(self.weigh(self.operator.forward(x / x.norm())))
        return _POWER_MARGIN * x.norm()
