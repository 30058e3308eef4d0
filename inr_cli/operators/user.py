"""A user's `torch.nn.Module` as an operator. It need not be linear: autograd gives its adjoint."""

import inspect
import math
import operator
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout

import torch
from torch import Tensor

from inr_cli.formats import limits
from inr_cli.plugins.loading import Code, described, portable, single_precision

MOST_AXES = 4
_MOST_CHANNELS = 4  # a last axis this short, after two others, is no coordinate


def wanted_arrays(code: Code) -> list[str]:
    """The names of its constructor's arguments after the first."""
    return list(inspect.signature(code.module_class()).parameters)[1:]


class UserOperator:
    """From planes [channels, *shape] to what is measured. A complex grid's planes are its real
    parts, and then its imaginary ones."""

    def __init__(
        self, code: Code, data: Tensor, others: Mapping[str, Tensor], device: torch.device
    ) -> None:
        self.code, kind = code, code.module_class()
        with code.running(), code.blamed("cannot be made from the data"):
            self.module = portable(kind(data.clone(), **others))
        self.complex = bool(getattr(self.module, "complex", False))
        self.grid_shape = self._shape()
        short = len(self.grid_shape) > 2 and self.grid_shape[-1] <= _MOST_CHANNELS
        self.has_channels = bool(getattr(self.module, "channels", short))
        self.shape = self.grid_shape[:-1] if self.has_channels else self.grid_shape
        if not 1 <= len(self.shape) <= MOST_AXES:
            raise code.refuse(f"has the shape {self.grid_shape}. A grid has 1 to 4 axes.")
        self.channels = math.prod(self.grid_shape[len(self.shape) :]) * (1 + self.complex)
        self.measured = self._tensor("measured", data).to(device)
        self.guess = None
        if getattr(self.module, "guess", None) is not None:
            self.guess = self.planes(self._tensor("guess", data, self.grid_shape)).to(device)
        self.module.to(device)
        self.parameters: dict[str, Tensor] = {
            n: p for n, p in self.module.named_parameters() if p.requires_grad
        }

    def _shape(self) -> tuple[int, ...]:
        given = getattr(self.module, "shape", None)
        try:
            shape = tuple(map(operator.index, [given] if isinstance(given, int) else given or ()))
        except TypeError:
            shape = ()
        if not shape or min(shape) < 1:
            raise self.code.refuse(
                f"has the shape {given!r}. Set self.shape to that of the unknown grid."
            )
        limits.check("The grid", math.prod(shape), limits.RENDERED_VALUES, "values", "Shrink it.")
        return shape

    def _tensor(self, name: str, default: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
        with self.code.blamed(f"has a '{name}' that is no tensor"):
            tensor = torch.as_tensor(getattr(self.module, name, default)).detach()
        if shape and tensor.shape != shape:
            raise self.code.refuse(f"has a {name} of {described(tensor)}. Give it {shape}.")
        return single_precision(tensor) if tensor.is_complex() else tensor.float()

    def grid(self, planes: Tensor) -> Tensor:
        """As the module takes it."""
        planes = torch.complex(*planes.chunk(2)) if self.complex else planes
        return planes.movedim(0, -1) if self.has_channels else planes[0]

    def planes(self, grid: Tensor) -> Tensor:
        planes = grid.movedim(-1, 0) if self.has_channels else grid[None]
        if not self.complex:
            return planes.real
        return torch.cat(torch.view_as_real(planes.to(torch.complex64)).unbind(-1))

    def __call__(self, planes: Tensor) -> Tensor:
        grid = self.grid(planes).clone(memory_format=torch.contiguous_format)
        with self.code.blamed(), redirect_stdout(sys.stderr):
            predicted = self.module(grid)
        if not isinstance(predicted, Tensor) or predicted.shape != self.measured.shape:
            raise self.code.refuse(
                f"returned {described(predicted)} for data of {described(self.measured)}. Return "
                "the data's shape, or set self.measured to the part that it predicts."
            )
        if self.measured.is_complex() and not predicted.is_complex():
            raise self.code.refuse("returned real values for complex data. Return complex ones.")
        if grid.requires_grad and not predicted.requires_grad:
            raise self.code.refuse("has no gradient. Write it in differentiable torch operations.")
        return single_precision(predicted)
