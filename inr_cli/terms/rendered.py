"""Descent through the grid: render it, take the terms' gradient by it, and pass that back."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.layout import mesh, ravel, unravel
from inr_cli.kernels.compute import Compute
from inr_cli.solvers import backprop
from inr_cli.terms.base import Standardized, Term

_CHECK_EVERY = 20  # steps, where a step sees only a subset of the data


def total(terms: Sequence[Term], grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
    """The terms' summed loss, and its gradient by the grid."""
    losses, grads = zip(*(term.on_grid(grid, step) for term in terms), strict=True)
    return reduce(torch.add, losses), reduce(torch.add, grads)


class Rendered:
    """Implements `Objective`. The terms share one pass through the networks."""

    batches = 1

    def __init__(self, terms: Sequence[Term], field: Standardized, compute: Compute) -> None:
        self.terms, self.field, self.compute = terms, field, compute
        self.check_every = _CHECK_EVERY if any(term.subsets > 1 for term in terms) else 0
        layout = field.field.layout
        self.shape = layout.shape
        tiles = unravel(torch.arange(layout.networks)[:, None], layout.counts)
        along = list(zip(layout.axes, tiles, strict=True))
        local = mesh([axis.local(0, axis.centres())[None] for axis in layout.axes])
        self.x = compute.upload(torch.stack(local, 1).float())  # [1, axes, samples]
        # For each tile's samples: their index in the grid, and the tile's share of them.
        rows = mesh([axis.indices(tile) for axis, tile in along])
        shares = mesh([axis.shares(tile) for axis, tile in along])
        self.rows = compute.upload(ravel(rows, self.shape))
        self.share = compute.upload(torch.stack(shares).prod(0).float())
        if field.support is not None:
            self.share *= field.support.flatten()[self.rows]

    def _evaluate(self, banks: list[Bank], step: int | None) -> tuple[Tensor, Tensor]:
        """The loss, and its gradient by the outputs [networks, channels, samples]."""
        outputs = torch.cat([backprop.outputs(bank, self.x, self.compute) for bank in banks], 1)
        scale = self.field.scale[..., None]
        values = (self.field.offset[..., None] + scale * outputs) * self.share[:, None]
        grid = values.new_zeros(values.shape[1], math.prod(self.shape))
        grid.index_add_(1, self.rows.flatten(), values.transpose(0, 1).flatten(1))
        grid = grid.unflatten(1, self.shape)
        loss, by_grid = total(self.terms, grid, step)
        by_value = by_grid.flatten(1)[:, self.rows].transpose(0, 1) * self.share[:, None]
        return loss, by_value * scale

    def _pull_back(self, bank: Bank, by_output: Tensor) -> Tensor:
        return backprop.pull_back(bank, self.x, by_output, self.compute)

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        loss, by_output = self._evaluate(banks, step)
        return loss, list(map(self._pull_back, banks, self.field.by_bank(by_output)))

    def loss(self, banks: list[Bank]) -> Tensor:
        return self._evaluate(banks, None)[0]
