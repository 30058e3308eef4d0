"""Mean squared error as an objective for SOAP and Adam."""

import math

import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.layout import unravel
from inr_cli.kernels.compute import Compute
from inr_cli.solvers import backprop
from inr_cli.tasks.sampled.patches import Patches

_SCORED_AT_ONCE = 1 << 20


class SingleRegression:
    """One network for planes [channels, *shape]. Its target is (planes - offset)/scale."""

    def __init__(
        self,
        planes: Tensor,
        offset: Tensor,
        scale: Tensor,
        batch: int | None,
        seed: int,
        on: Compute,
    ) -> None:
        self.shape, self.seed, self.compute, self.scale = planes.shape[1:], seed, on, scale
        self.y = ((planes.flatten(1) - offset[:, None]) / scale)[None]
        self.count = self.y.shape[2]
        self.batches = math.ceil(self.count / (batch or self.count))  # in a pass
        self.check_every = self.batches if self.batches > 1 else 0
        self._shuffled: tuple[int, tuple[Tensor, ...]] = (-1, ())

    def _coordinates(self, index: Tensor) -> Tensor:
        along = zip(unravel(index, self.shape), self.shape, strict=True)
        return torch.stack([(2 * i + 1 - length) / length for i, length in along])[None]

    def _batch(self, step: int) -> Tensor:
        """Each pass is a permutation that depends only on the seed and its number."""
        epoch, turn = divmod(step, self.batches)
        if self._shuffled[0] != epoch:
            generator = torch.Generator().manual_seed(self.seed * 100_003 + epoch)
            order = self.compute.upload(torch.randperm(self.count, generator=generator))
            self._shuffled = epoch, order.tensor_split(self.batches)
        return self._shuffled[1][turn]

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        index = self._batch(step if self.batches > 1 else 0)
        y = self.y[..., index]

        def error(output: Tensor, _: slice, samples: slice) -> Tensor:
            return (output - y[..., samples]).square().sum() / y.numel()

        loss, grad = backprop.gradient(banks[0], self._coordinates(index), error, self.compute)
        return loss * self.scale**2, [grad]

    def loss(self, banks: list[Bank]) -> Tensor:
        total = self.y.new_zeros(())
        for index in torch.arange(self.count, device=self.y.device).split(_SCORED_AT_ONCE):
            output = backprop.outputs(banks[0], self._coordinates(index), self.compute)
            total += (output - self.y[..., index]).square().sum()
        return total * self.scale**2 / self.y.numel()


class TileRegression:
    """Every tile of every plane, in full at each step."""

    check_every = 0
    batches = 1

    def __init__(self, patches: Patches, compute: Compute) -> None:
        self.patches, self.compute = patches, compute
        self.tiles = torch.arange(len(patches.mass), device=patches.device)

    def _gradient(self, k: int, bank: Bank) -> tuple[Tensor, Tensor]:
        patches = self.patches

        def error(output: Tensor, tiles: slice, samples: slice) -> Tensor:
            _, y, root_weight = patches.samples(k, self.tiles[tiles])
            weight = root_weight[..., samples] * patches.spread[k, tiles, None, None]
            return ((output - y[..., samples]) * weight).square().sum()

        return backprop.gradient(bank, patches.samples(k, self.tiles[:1]).x, error, self.compute)

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        losses, grads = zip(*(self._gradient(*pair) for pair in enumerate(banks)), strict=True)
        return torch.stack(losses).mean() / self.patches.mass.sum(), list(grads)

    def loss(self, banks: list[Bank]) -> Tensor:
        return self.gradients(banks, 0)[0]
