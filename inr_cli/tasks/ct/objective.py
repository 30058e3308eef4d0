"""The network's loss: render, take the gradient by the picture, and pass it back through."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.fields.field import Bank
from inr_cli.fields.layout import Layout, mesh
from inr_cli.kernels.compute import Compute
from inr_cli.solvers import backprop
from inr_cli.tasks.ct.misfit import Misfit
from inr_cli.tasks.ct.priors import total_variation
from inr_cli.tasks.ct.settings import CtSettings

_NEGATIVE_PENALTY = 1.0  # as steep as the measurement loss


def to_tiles(image: Tensor, layout: Layout) -> Tensor:
    """[size, size] to [tiles, 1, samples]. The overhang is zero."""
    tile, count = layout.axes[0].tile, layout.axes[0].count
    image = pad(image, (0, tile * count - len(image)) * 2)
    return image.view(count, tile, count, tile).transpose(1, 2).reshape(count * count, 1, -1)


def from_tiles(tiles: Tensor, layout: Layout) -> Tensor:
    size, tile, count = layout.axes[0].length, layout.axes[0].tile, layout.axes[0].count
    image = tiles.view(count, count, tile, tile).transpose(1, 2).reshape(count * tile, -1)
    return image[:size, :size]


class Reconstruction:
    """Implements `Objective`. The picture is offset + scale·output, each tile with its own two."""

    def __init__(
        self,
        misfit: Misfit,
        layout: Layout,
        levels: tuple[Tensor, Tensor],
        weight: float,
        settings: CtSettings,
        compute: Compute,
    ) -> None:
        self.misfit, self.layout, self.compute = misfit, layout, compute
        self.weight, self.prior = weight, settings.prior
        self.offset, self.scale = (level[:, None, None] for level in levels)
        self.support = torch.from_numpy(misfit.projector.geometry.support()).to(compute.device)
        centres = torch.arange(layout.axes[0].tile, device=compute.device) + 0.5
        self.x = torch.stack(mesh([layout.axes[0].local(0, centres)[None]] * 2), 1)
        self.subsets = math.ceil(len(misfit.sinogram) / settings.views_per_step)
        self.check_every = 20 if self.subsets > 1 else 0
        # A stride near the golden section, so that consecutive subsets are far apart.
        first = round(0.38 * self.subsets)
        self.stride = next(
            k for k in range(first, first + self.subsets + 1) if math.gcd(k, self.subsets) == 1
        )

    def _by_picture(self, bank: Bank, views: slice) -> tuple[Tensor, Tensor]:
        tiles = self.offset + self.scale * backprop.outputs(bank, self.x, self.compute)
        image = (from_tiles(tiles, self.layout) * self.support).requires_grad_()
        loss, grad = self.misfit(image.detach(), views)
        penalty = (
            self.weight * total_variation(image, self.prior) if self.weight else 0 * image[0, 0]
        )
        if self.prior.non_negative:
            penalty = penalty + _NEGATIVE_PENALTY / 2 * image.clamp(max=0).square().sum()
        grad = (grad + torch.autograd.grad(penalty, image)[0]) * self.support
        return (loss + penalty.detach()) / image.numel(), grad

    def gradients(self, banks: list[Bank], step: int) -> tuple[Tensor, list[Tensor]]:
        views = slice(step * self.stride % self.subsets, None, self.subsets)
        loss, grad = self._by_picture(banks[0], views)
        seed = to_tiles(grad, self.layout) * self.scale

        def pull(output: Tensor, tiles: slice, samples: slice) -> Tensor:
            return (output * seed[tiles, :, samples]).sum()

        return loss, [backprop.gradient(banks[0], self.x, pull, self.compute)[1]]

    def loss(self, banks: list[Bank]) -> Tensor:
        return self._by_picture(banks[0], slice(None))[0]
