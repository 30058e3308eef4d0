"""Smoothness between the samples: Σ weight·(field - interpolation)², at their corners.

A corner is the furthest place from the samples, and a tile's edge runs through corners. The term
sees only what the fit may see: a hidden sample's stand-in, and never its value.
"""

import math

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.filters import kaiser, lanczos
from inr_cli.fields.layout import Axis, mesh
from inr_cli.solvers.marquardt import TileSamples
from inr_cli.terms.patches import Patches

_GOLDEN_SECTION, _TURN = (math.sqrt(5) - 1) / 2, math.sqrt(2) - 1  # both spread choices evenly
_EDGE_ODDS = 2.0  # a network strays most at its edge, so corners there are chosen more often


def _corners(axis: Axis) -> Tensor:
    """The first tile's."""
    reach = max(0, axis.overlap - 1)
    return torch.arange(-reach, axis.tile + reach + 1, dtype=torch.float64)


def _shares(axis: Axis) -> Tensor:
    """[tiles, corners]: a tile's weight in the blend."""
    tile = torch.arange(axis.count)[:, None]
    position = tile * axis.tile + _corners(axis)
    share = axis.weight(tile, position) if axis.margin else torch.ones_like(position)
    return share * (position >= 0) * (position <= axis.length)


class Between:
    """Implements `TilePrior`."""

    def __init__(self, patches: Patches) -> None:
        self.patches, axes = patches, patches.layout.axes
        x = torch.stack(mesh([axis.local(0, _corners(axis))[None] for axis in axes]), 1)
        self._x = self._upload(x)
        self._odds = self._upload(torch.where(x[0].abs().amax(0) >= 1, _EDGE_ODDS, 1))
        self._shares = [self._upload(_shares(axis)) for axis in axes]
        self._kernels = self._interpolation(patches.context)
        shorter = self._interpolation(math.ceil(2 * patches.context / 3))
        self.variance = torch.cat([self._gap(shorter, tiles) for tiles in patches.chunks])
        self._ranks = torch.arange(len(self._odds), device=patches.device) * _GOLDEN_SECTION
        self._kept = None
        if patches.small:
            self._kept = torch.cat([self._targets(tiles) for tiles in patches.chunks], 1)

    def _upload(self, tensor: Tensor) -> Tensor:
        return tensor.float().to(self.patches.device)

    def _interpolation(self, lobes: int) -> list[Tensor]:
        """For each axis, [samples with their context, corners]."""
        context, axes = self.patches.context, self.patches.layout.axes
        kernel = kaiser if len(axes) == 1 else lanczos
        offsets = (np.asarray(axis.centres(context) - _corners(axis)[:, None]) for axis in axes)
        return [self._upload(torch.from_numpy(kernel(offset, lobes).T)) for offset in offsets]

    def _gap(self, other: list[Tensor], tiles: Tensor) -> Tensor:
        """The mean square by which another kernel's interpolation differs."""
        wide, share = self.patches.surroundings(tiles), self.patches.blend(self._shares, tiles)
        gap = _interpolated(wide, self._kernels) - _interpolated(wide, other)
        return (gap.square() * share).sum(1) / share.sum(1)

    def _targets(self, tiles: Tensor) -> Tensor:
        """[2, tiles, corners]: the interpolation, and the root of its weight."""
        y = _interpolated(self.patches.surroundings(tiles), self._kernels)
        return torch.stack([y, self.patches.blend(self._shares, tiles).sqrt()])

    def rows(self, tiles: Tensor, count: int, turn: int) -> TileSamples:
        rank = (self._ranks + turn * _TURN) % 1
        chosen = (rank / self._odds).argsort(stable=True)[:count]
        targets = self._targets(tiles) if self._kept is None else self._kept.index_select(1, tiles)
        y, root_weight = targets.index_select(2, chosen)[:, :, None]
        return TileSamples(self._x.index_select(2, chosen), y, root_weight)


def _interpolated(wide: Tensor, kernels: list[Tensor]) -> Tensor:
    for kernel in kernels:
        wide = wide.movedim(1, -1) @ kernel
    return wide.flatten(1)
