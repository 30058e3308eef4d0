"""What a solver may ask of a term.

Every loss is a sum, Σ weight·|residual|² or Σ weight·cost, with no ½ and no mean.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from inr_cli.fields.field import Bank, Field
from inr_cli.kernels.compute import Compute
from inr_cli.loop import State
from inr_cli.solvers.dense import LeastSquares
from inr_cli.solvers.descent import Objective


@dataclass
class Standardized:
    """A field in training. Its networks give values of size 1: signal = offset + scale·output."""

    field: Field
    offset: Tensor  # [networks, channels]
    scale: Tensor
    support: Tensor | None = None  # [*shape]; the signal is 0 where this is false

    def by_bank(self, values: Tensor) -> tuple[Tensor, ...]:
        """[networks, channels, ...] as one part for each bank."""
        return torch.split(values, [bank.network.outputs for bank in self.field.banks], 1)

    def folded(self, banks: list[Bank]) -> Field:
        """The field of these weights, with the offset and the scale inside its read-outs."""
        parts = zip(banks, self.by_bank(self.scale), self.by_bank(self.offset), strict=True)
        banks = [Bank(b.network, b.network.rescaled(b.theta, *units)) for b, *units in parts]
        return replace(self.field, banks=banks)


class Term:
    """Descent applies to every smooth term. The flags say which Levenberg-Marquardt solvers do."""

    separable: ClassVar[bool] = False  # by tile
    dense: ClassVar[bool] = False  # has `least_squares`
    smooth: ClassVar[bool] = True  # or else it has `prox` and no gradient, and suits only pixels

    def objective(
        self, field: Standardized, batch: int | None, seed: int, compute: Compute
    ) -> Objective | None:
        """For descent on the weights; or None, to be evaluated by `on_grid`."""
        return None

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        """The loss and its gradient by the rendered grid [channels, *shape]. With a step, it may
        be an estimate from one of `subsets` parts of the data."""
        raise NotImplementedError

    def state(self) -> State:
        """The live tensors of any unknowns of its own, for checkpoints."""
        return {}

    @property
    def subsets(self) -> int:
        return 1

    def least_squares(self, field: Standardized, compute: Compute) -> LeastSquares:
        raise NotImplementedError

    def lipschitz(self, like: Tensor) -> float:
        """A bound on the slope of `on_grid`'s gradient, for grids like this one."""
        raise NotImplementedError

    def prox(self, like: Tensor, rate: float) -> Callable[[Tensor], Tensor]:
        """From a grid y to the x with the least rate·loss(x) + ½‖x - y‖²."""
        raise NotImplementedError
