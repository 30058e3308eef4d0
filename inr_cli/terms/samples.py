"""Measured values of the field itself: Σ weight·(field - value)², or another loss."""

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
from inr_cli.terms.losses import Loss, l2
from inr_cli.terms.patches import Patches

_SCORED_AT_ONCE = 1 << 20


@dataclass
class Samples(Term):
    values: Tensor  # [channels, ...]
    weights: Tensor | None = None  # [...], or for descent [channels, ...]; None: all 1
    loss: Loss = l2  # any other needs descent. It is given values [samples, channels].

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
        if self.loss is not l2:
            return self._by_autograd(grid.detach().requires_grad_())
        error = grid - self.values
        weighted = error if self.weights is None else error * self.weights
        return (error * weighted).sum(), 2 * weighted

    @torch.enable_grad()
    def _by_autograd(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        cost = self.loss(grid.flatten(1).T, self.values.flatten(1).T).T.reshape(grid.shape)
        total = (cost if self.weights is None else cost * self.weights).sum()
        return total.detach(), torch.autograd.grad(total, grid)[0]


class PointSamples(Samples):
    """Values [channels, count] at positions [axes, count] in the layout, for a single network."""

    def __init__(self, points: Tensor, values: Tensor, weights: Tensor | None = None) -> None:
        super().__init__(values, weights)
        self.points = points

    def positions(self, index: Tensor) -> Tensor:
        return self.points[:, index]


class BlockMeans(PointSamples):
    """Each value is the field's mean over a block of `side` samples each way, about its point."""

    dense = False

    def __init__(self, points: Tensor, values: Tensor, weights: Tensor | None, side: int) -> None:
        super().__init__(points, values, weights)
        along = [torch.arange(side) - (side - 1) / 2] * len(points)
        self.offsets = torch.stack(torch.meshgrid(along, indexing="ij")).flatten(1).to(points)

    def positions(self, index: Tensor) -> Tensor:
        """Of all their samples, block by block."""
        return (self.points[:, index, None] + self.offsets[:, None]).flatten(1)

    def objective(
        self, field: Standardized, batch: int | None, seed: int, compute: Compute
    ) -> Objective | None:
        blocks = batch and math.ceil(batch / self.offsets.shape[1])
        return _BlockBatches(self, field, blocks, seed, compute)


class Minibatches:
    """Implements `Objective` and `LeastSquares`, for samples and a single network."""

    def __init__(
        self, samples: Samples, field: Standardized, batch: int | None, seed: int, compute: Compute
    ) -> None:
        self.samples, self.seed, self.compute = samples, seed, compute
        self.network, self.scale = field.field.banks[0].network, field.scale.T
        self.offset = field.offset.T
        self.y = ((samples.values.flatten(1) - self.offset) / self.scale)[None]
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
            factor = factor * self.samples.weights.reshape(-1, self.count)[:, index].sqrt()
        return x[None].to(self.y.dtype), self.y[..., index], factor

    def _batch(self, step: int) -> Tensor:
        """Each pass is a permutation that depends only on the seed and its number."""
        epoch, turn = divmod(step, self.batches)
        if self._shuffled[0] != epoch:
            generator = torch.Generator().manual_seed(self.seed * 100_003 + epoch)
            order = self.compute.upload(torch.randperm(self.count, generator=generator))
            self._shuffled = epoch, order.tensor_split(self.batches)
        return self._shuffled[1][turn]

    def _take_batch(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """It stands for all the samples."""
        x, y, factor = self._take(self._batch(step if self.batches > 1 else 0))
        return x, y, factor * math.sqrt(self.count / y.shape[2])

    def _cost(self, output: Tensor, y: Tensor, factor: Tensor) -> Tensor:
        if self.samples.loss is l2:
            return ((output - y) * factor).square().sum()
        values = ((self.offset + self.scale * each[0]).T for each in (output, y))
        return (self.samples.loss(*values).T * (factor / self.scale).square()).sum()

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        x, y, factor = self._take_batch(step)

        def error(output: Tensor, _: slice, samples: slice) -> Tensor:
            return self._cost(output, y[..., samples], factor[:, samples])

        loss, grad = backprop.gradient(banks[0], x, error, self.compute)
        return loss, [grad]

    def _predicted(self, theta: Tensor, x: Tensor) -> Tensor:
        return backprop.outputs(Bank(self.network, theta), x, self.compute)

    def _every(self) -> Tensor:
        return torch.arange(self.count, device=self.y.device)

    def loss(self, banks: list[Bank]) -> Tensor:
        parts = map(self._take, self._every().split(_SCORED_AT_ONCE))
        costs = [self._cost(self._predicted(banks[0].theta, x), *rest) for x, *rest in parts]
        return torch.stack(costs).sum()

    def residuals(self, theta: Tensor) -> Tensor:
        x, y, factor = self._take(self._every())
        return ((self._predicted(theta, x) - y) * factor).flatten()

    def linearize(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        x, _, factor = self._take(self._every())
        rows = []
        for channel in torch.eye(len(factor), device=x.device):
            seed = (factor * channel[:, None])[None]
            _, pairs = self.network.linearize(theta, x, seed, self.compute.kernels)
            rows.append(torch.cat([(h[0, :, None] * d[0]).flatten(0, 1) for h, d in pairs]).T)
        return self.residuals(theta), torch.cat(rows)


class _BlockBatches(Minibatches):
    """A chunk may cut a block in two, so the means are taken first, in a pass of their own."""

    samples: BlockMeans

    def _predicted(self, theta: Tensor, x: Tensor) -> Tensor:
        size = self.samples.offsets.shape[1]
        return super()._predicted(theta, x).unflatten(2, (-1, size)).mean(3)

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        (x, y, factor), size = self._take_batch(step), self.samples.offsets.shape[1]
        means = self._predicted(banks[0].theta, x).requires_grad_()
        loss = self._cost(means, y, factor)
        by_output = torch.autograd.grad(loss, means)[0].repeat_interleave(size, 2) / size

        def inner(output: Tensor, _: slice, samples: slice) -> Tensor:
            return (output * by_output[..., samples]).sum()

        return loss.detach(), [backprop.gradient(banks[0], x, inner, self.compute)[1]]
