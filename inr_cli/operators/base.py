"""What a term may ask of an operator."""

from typing import Protocol

from torch import Tensor

ALL = slice(None)


class Operator(Protocol):
    """From a grid to data [rows, ...], of which `rows` picks some. Both may be complex."""

    def forward(self, grid: Tensor, rows: slice = ALL, /) -> Tensor: ...

    def adjoint(self, data: Tensor, rows: slice = ALL, /) -> Tensor:
        """The conjugate transpose: ⟨Ax, y⟩ = ⟨x, Aᴴy⟩."""


class OneChannel:
    """An operator on a plain grid [*shape], as one on [1, *shape]."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator

    def forward(self, grid: Tensor, rows: slice = ALL) -> Tensor:
        (plane,) = grid
        return self.operator.forward(plane, rows)

    def adjoint(self, data: Tensor, rows: slice = ALL) -> Tensor:
        return self.operator.adjoint(data, rows)[None]
