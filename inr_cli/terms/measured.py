"""Measurements through a user's operator: Σ weight·loss(A(x), b), with gradients by autograd."""

from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.loop import State
from inr_cli.operators.user import UserOperator
from inr_cli.solvers.optimizers import Moments
from inr_cli.terms.base import Term
from inr_cli.terms.losses import Loss, l2

_BETAS = (0.8, 0.95)
_HALF_RATE = 20  # the step at which the rate of the operator's parameters has halved


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class Calibration:
    """Adam on the operator's own parameters, in place. A step is a share of each one's size."""

    def __init__(self, parameters: State, rate: float, held: State) -> None:
        """`held` has, for some of them, a unit vector along which they must not move."""
        self.parameters, self.rate, self.held = parameters, rate, held
        self.values = {name: _real(tensor.detach()) for name, tensor in parameters.items()}
        self.sizes = {name: size_of(tensor) for name, tensor in self.values.items()}
        self.moments = {name: Moments(x.shape, x, _BETAS) for name, x in self.values.items()}

    def update(self, grads: list[Tensor], step: int) -> None:
        rate = self.rate / (1 + step / _HALF_RATE)
        for (name, value), grad in zip(self.values.items(), grads, strict=True):
            size = self.sizes[name]
            direction = self.moments[name].direction(self._free(name, _real(grad) * size), step + 1)
            value.sub_(self._free(name, direction), alpha=rate * size)

    def _free(self, name: str, change: Tensor) -> Tensor:
        if name not in self.held:
            return change
        along = _real(self.held[name])
        return change - along * (along * change).sum()

    def state(self) -> State:
        """The live tensors."""
        state = dict(self.values)
        for name, moments in self.moments.items():
            state |= {f"{name}:{key}": tensor for key, tensor in moments.state().items()}
        return state


def size_of(tensor: Tensor) -> float:
    """Its RMS, or 1 if it is zero."""
    peak = float(tensor.abs().max()) if tensor.numel() else 0.0
    return peak * float((tensor / peak).abs().square().mean().sqrt()) if peak else 1.0


@dataclass
class Measured(Term):
    """The operator is given offset + unit·grid, and its result is taken in units of `scale`."""

    operator: UserOperator
    weights: Tensor  # of the data's shape; 0 leaves a value out
    scale: float
    offset: Tensor | float = 0.0  # [channels, 1, ...]
    unit: float = 1.0
    loss: Loss = l2
    calibration: Calibration | None = None  # it takes a step with each of the grid's

    def __post_init__(self) -> None:
        self.data = self.operator.measured.nan_to_num() / self.scale

    def predicted(self, grid: Tensor) -> Tensor:
        return self.operator(self.offset + self.unit * grid) / self.scale

    def value(self, grid: Tensor) -> Tensor:
        predicted = self.predicted(grid)
        return (self.loss(predicted, self.data.to(predicted.dtype)) * self.weights).sum()

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        calibration = None if step is None else self.calibration
        unknowns = [grid.detach().requires_grad_()]
        unknowns += calibration.parameters.values() if calibration else ()
        with torch.enable_grad(), self.operator.code.blamed("failed in its gradient"):
            loss = self.value(unknowns[0])
            by_grid, *others = torch.autograd.grad(loss, unknowns, materialize_grads=True)
        if calibration and step is not None:
            calibration.update(others, step)
        return loss.detach(), by_grid

    def state(self) -> State:
        return self.calibration.state() if self.calibration else {}
