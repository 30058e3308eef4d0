"""A field as an ordinary torch module."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from inr_cli.fields.field import Bank, Field


def _banks(field: Field | None) -> Iterator[Bank]:
    while field:
        yield from field.banks
        field = field.coarse


class FieldModule(nn.Module):
    """Points [N, coordinates] to values [N, outputs], in plain torch, with a copy of the weights.

    It is differentiable twice in its points and once in its parameters.
    """

    def __init__(
        self,
        field: Field,
        function: Callable[[Field, Tensor], Tensor],
        limits: tuple[float, float] | None = None,
    ) -> None:
        super().__init__()
        self.limits = limits
        self.field, self.function = field.to(torch.device("meta")), function  # only its structure
        self.weights = nn.ParameterList(bank.theta.detach().clone() for bank in _banks(field))
        for k, bank in enumerate(_banks(field)):
            self.register_buffer(f"tiles{k}", bank.tiles)
            shared = None if bank.hidden is None else nn.Parameter(bank.hidden.detach().clone())
            self.register_parameter(f"hidden{k}", shared)

    def _with_weights(self, field: Field, first: int = 0) -> Field:
        banks = [
            Bank(
                bank.network,
                self.weights[k],
                getattr(self, f"tiles{k}"),
                getattr(self, f"hidden{k}"),
            )
            for k, bank in enumerate(field.banks, first)
        ]
        coarse = field.coarse and self._with_weights(field.coarse, first + len(banks))
        return replace(field, banks=banks, coarse=coarse)

    def forward(self, points: Tensor) -> Tensor:
        # A position within a tile is a small difference of large numbers. mps has no float64.
        precise = points if points.device.type == "mps" else points.double()
        values = self.function(self._with_weights(self.field), precise)
        if self.limits is None:
            return values
        # Gradients ignore the clipping, or a value that overshoots could never be trained back.
        return values + (values.clamp(*self.limits) - values).detach()


def derivative(module: nn.Module, points: Tensor, axis: int, order: int) -> Tensor:
    """[N, outputs]: the first or second derivative of each output by one coordinate."""
    points, columns = points.detach().requires_grad_(), []
    with torch.enable_grad():
        for column in module(points).unbind(1):
            for _ in range(order):
                if not column.requires_grad:  # a constant, as the slope of a plane is
                    column = torch.zeros_like(column)
                    continue
                (slopes,) = torch.autograd.grad(
                    column.sum(), points, create_graph=True, materialize_grads=True
                )
                column = slopes[:, axis]
            columns.append(column.detach())
    return torch.stack(columns, 1)
