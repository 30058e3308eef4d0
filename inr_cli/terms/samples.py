"""Measured values of the field itself: Σ weight·(field - value)²."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.layout import Layout, unravel
from inr_cli.kernels.compute import Compute
from inr_cli.solvers import backprop
from inr_cli.solvers.descent import Objective
from inr_cli.terms.base import Standardized, Term
from inr_cli.terms.patches import Patches

_SCORED_AT_ONCE = 1 << 20


@dataclass
class Samples(Term):
    values: Tensor  # [channels, ...]
    weights: Tensor | None = None  # [...]; None: all 1

    dense = True

    def positions(self, index: Tensor) -> Tensor:
        """[axes, samples] in the layout, for flat indices of the values."""
        raise NotImplementedError

    def patches(self, layout: Layout) -> Patches:
        """If it is `separable`."""
        return Patches(self.values, layout, self.weights)

    def objective(
        self, field: Standardized, batch: int | None, seed: int, compute: Compute
    ) -> Objective | None:
        return Minibatches(self, field, batch, seed, compute)

    def least_squares(self, field: Standardized, compute: Compute) -> "Minibatches":
        return Minibatches(self, field, None, 0, compute)


class GridSamples(Samples):
    """Values [channels, *shape] at the layout's sample centres."""

    separable = True

    def part(self, index: tuple[slice, ...]) -> Tensor:
        """[channels, ...]: the values at an index of the grid."""
        return self.values[:, *index]

    def positions(self, index: Tensor) -> Tensor:
        return torch.stack(unravel(index, self.values.shape[1:])) + 0.5

    def objective(
        self, field: Standardized, batch: int | None, seed: int, compute: Compute
    ) -> Objective | None:
        """Tiles are quicker to render whole."""
        single = field.field.layout.networks == 1 and len(field.field.banks) == 1
        return super().objective(field, batch, seed, compute) if single else None

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        error = grid - self.values
        weighted = error if self.weights is None else error * self.weights
        return (error * weighted).sum(), 2 * weighted


class PointSamples(Samples):
    """Values [channels, count] at positions [axes, count] in the layout, for a single network."""

    def __init__(self, points: Tensor, values: Tensor, weights: Tensor | None = None) -> None:
        super().__init__(values, weights)
        self.points = points

    def positions(self, index: Tensor) -> Tensor:
        return self.points[:, index]


class Minibatches:
    """Implements `Objective` and `LeastSquares`, for samples and a single network."""

    def __init__(
        self, samples: Samples, field: Standardized, batch: int | None, seed: int, compute: Compute
    ) -> None:
        self.samples, self.seed, self.compute = samples, seed, compute
        self.network, self.scale = field.field.banks[0].network, field.scale.T
        self.y = ((samples.values.flatten(1) - field.offset.T) / self.scale)[None]
        self.half = compute.upload(torch.tensor(field.field.layout.shape)[:, None] / 2)
        self.count = self.y.shape[2]
        self.batches = math.ceil(self.count / (batch or self.count))  # in a pass
        self.check_every = self.batches if self.batches > 1 else 0
        self._shuffled: tuple[int, tuple[Tensor, ...]] = (-1, ())

    def _take(self, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Coordinates in ±1, standardised values, and the factor that makes errors residuals."""
        x = (self.samples.positions(index) - self.half) / self.half
        factor = self.scale.expand(-1, len(index))
        if self.samples.weights is not None:
            factor = factor * self.samples.weights.flatten()[index].sqrt()
        return x[None].to(self.y.dtype), self.y[..., index], factor

    def _batch(self, step: int) -> Tensor:
        """Each pass is a permutation that depends only on the seed and its number."""
        epoch, turn = divmod(step, self.batches)
        if self._shuffled[0] != epoch:
            generator = torch.Generator().manual_seed(self.seed * 100_003 + epoch)
            order = self.compute.upload(torch.randperm(self.count, generator=generator))
            self._shuffled = epoch, order.tensor_split(self.batches)
        return self._shuffled[1][turn]

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        x, y, factor = self._take(self._batch(step if self.batches > 1 else 0))
        factor = factor * math.sqrt(self.count / x.shape[2])  # the batch stands for all

        def error(output: Tensor, _: slice, samples: slice) -> Tensor:
            return ((output - y[..., samples]) * factor[:, samples]).square().sum()

        loss, grad = backprop.gradient(banks[0], x, error, self.compute)
        return loss, [grad]

    def _errors(self, theta: Tensor, index: Tensor) -> Tensor:
        x, y, factor = self._take(index)
        return (backprop.outputs(Bank(self.network, theta), x, self.compute) - y) * factor

    def _every(self) -> Tensor:
        return torch.arange(self.count, device=self.y.device)

    def loss(self, banks: list[Bank]) -> Tensor:
        parts = self._every().split(_SCORED_AT_ONCE)
        return torch.stack([self._errors(banks[0].theta, p).square().sum() for p in parts]).sum()

    def residuals(self, theta: Tensor) -> Tensor:
        return self._errors(theta, self._every()).flatten()

    def linearize(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        x, _, factor = self._take(self._every())
        rows = []
        for channel in torch.eye(len(factor), device=x.device):
            seed = (factor * channel[:, None])[None]
            _, pairs = self.network.linearize(theta, x, seed, self.compute.kernels)
            rows.append(torch.cat([(h[0, :, None] * d[0]).flatten(0, 1) for h, d in pairs]).T)
        return self.residuals(theta), torch.cat(rows)
