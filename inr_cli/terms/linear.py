"""Linear measurements of the rendered grid: ‖Ax - b‖²_W."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.operators.base import ALL, Operator
from inr_cli.terms.base import Term

_POWER_ITERATIONS = 10
_POWER_MARGIN = 1.2  # so few iterations fall short of the eigenvalue


@dataclass
class Linear(Term):
    """The operator takes the whole grid [channels, *shape]. The data may be complex."""

    operator: Operator
    data: Tensor
    weigh: Callable[[Tensor], Tensor] = lambda residual: residual  # W: Hermitian, within each row
    rows_per_step: int | None = None
    # Unknowns besides the grid, such as an offset for each sensor, are fitted anew at each step:
    # this gives the part of a residual that they explain.
    nuisance: Callable[[Tensor], Tensor] | None = None
    # Measure max(x, 0), and pass the gradient straight through. With `NonNegative` that solves the
    # constrained problem exactly (Robinson's normal map), so clipping the result costs nothing.
    clipped: bool = False
    complex: bool = False  # x is: the grid's channels are its real parts, then its imaginary ones

    @property
    def subsets(self) -> int:
        return math.ceil(len(self.data) / (self.rows_per_step or len(self.data)))

    def _rows(self, step: int) -> slice:
        """A stride near the golden section keeps consecutive subsets far apart."""
        stride = round(0.38 * self.subsets)
        while math.gcd(stride, self.subsets) != 1:
            stride += 1
        return slice(step * stride % self.subsets, None, self.subsets)

    def _forward(self, grid: Tensor, rows: slice = ALL) -> Tensor:
        return self.operator.forward(torch.complex(*grid.chunk(2)) if self.complex else grid, rows)

    def _adjoint(self, data: Tensor, rows: slice = ALL) -> Tensor:
        x = self.operator.adjoint(data, rows)
        return torch.cat([x.real, x.imag]) if self.complex else x.real

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        """With r = Ax - b, the gradient is 2AᴴWr. A subset of the rows stands for them all."""
        rows = ALL if step is None else self._rows(step)
        predicted = self._forward(grid.clamp(min=0) if self.clipped else grid, rows)
        if predicted.shape != (data := self.data[rows]).shape:  # they might broadcast
            raise ValueError(
                f"The operator gives {tuple(predicted.shape)} for data of {tuple(data.shape)}."
            )
        residual = predicted - data
        if self.nuisance:
            residual = residual - self.nuisance(residual)
        by_residual = self.weigh(residual) * (2 * len(self.data) / len(residual))
        return (residual.conj() * by_residual).real.sum() / 2, self._adjoint(by_residual, rows)

    def lipschitz(self, like: Tensor) -> float:
        """The largest eigenvalue of 2AᴴWA, by power iteration."""
        x = torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like)
        for _ in range(_POWER_ITERATIONS):
            x = self._adjoint(2 * self.weigh(self._forward(x / x.norm())))
        return float(_POWER_MARGIN * x.norm())
