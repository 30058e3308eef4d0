"""A sampled signal as tiles for the Levenberg-Marquardt learner."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from inr_cli.fields.layout import Axis, Layout, mesh, unravel
from inr_cli.solvers.marquardt import TileSamples

_LOBES = 3  # of the Lanczos kernel that makes the guides
_AUDIO_CONTEXT = 32  # samples on each side of a window that its first weights take into account
_GUIDE_SHIFT = 0.4  # samples
_GUIDE_SIGNS = ((1, 1), (-1, -1), (1, -1), (-1, 1))
_RING_WEIGHT = 0.5  # the least along one axis


class Patches:
    """Implements `TileData` for planes [banks, *shape]. Each plane has a bank of its own."""

    def __init__(self, planes: Tensor, layout: Layout) -> None:
        self.layout, self.device = layout, planes.device
        self.shape = tuple(axis.tile + 2 * axis.overlap for axis in layout.axes)
        self.size = math.prod(self.shape)
        self.context = _AUDIO_CONTEXT if len(self.shape) == 1 else _LOBES
        self._windows = _windows(planes, layout, self.context)
        self._weights = [self._axis_weights(axis).to(self.device) for axis in layout.axes]
        self._grids = {signs: self._grid(signs) for signs in ((0, 0), *_GUIDE_SIGNS)}
        every = torch.arange(layout.networks, device=self.device).split(max(1, 2**20 // self.size))
        self.mass = torch.cat([self._weight(tiles).sum(1) for tiles in every])
        moments = [torch.cat([self._moments(b, t) for t in every], 1) for b in range(len(planes))]
        self.mean, self.spread = torch.stack(moments, 1)

    def _axis_weights(self, axis: Axis) -> Tensor:
        """[tiles, samples]. A sample counts for a tile as much as the tile counts in the blend.

        A picture's ring counts for more: a lone dot there would be too faint to pull the fit.
        """
        least = _RING_WEIGHT if len(self.shape) == 2 else 0.0
        return axis.shares(torch.arange(axis.count)[:, None], least).float()

    def _grid(self, signs: tuple[int, int]) -> tuple[Tensor, list[Tensor]]:
        """A shifted grid's coordinates, and for each axis the matrix that interpolates onto it."""
        local, matrices = [], []
        for axis, sign in zip(self.layout.axes, signs, strict=False):
            position = axis.centres() + sign * _GUIDE_SHIFT
            local.append(axis.local(0, position)[None])
            if sign:
                distance = position - axis.centres(self.context)[:, None]
                kernel = distance.sinc() * (distance / _LOBES).sinc() * (distance.abs() < _LOBES)
                matrices.append((kernel / kernel.sum(0)).float().to(self.device))
        return torch.stack(mesh(local), 1).float().to(self.device), matrices

    def _weight(self, tiles: Tensor) -> Tensor:
        along = zip(self._weights, unravel(tiles, self.layout.counts), strict=True)
        first, *others = mesh([weights[index] for weights, index in along])
        return math.prod(others, start=first)

    def _patch(self, bank: int, tiles: Tensor) -> Tensor:
        return self._windows[bank][tuple(unravel(tiles, self.layout.counts))]

    def _inner(self, patch: Tensor) -> Tensor:
        return patch[(slice(None), *(slice(self.context, -self.context) for _ in self.shape))]

    def _moments(self, bank: int, tiles: Tensor) -> Tensor:
        y, weight = self._inner(self._patch(bank, tiles)).flatten(1), self._weight(tiles)
        weight = weight / weight.sum(1, keepdim=True)
        level = y[:, self.size // 2, None]  # subtracted first, so a flat tile is exactly flat
        mean = level + ((y - level) * weight).sum(1, keepdim=True)
        return torch.stack([mean[:, 0], ((y - mean).square() * weight).sum(1).sqrt()])

    def _standardised(self, y: Tensor, bank: int, tiles: Tensor) -> Tensor:
        centred = y.flatten(1) - self.mean[bank, tiles, None]
        return centred / self.spread[bank, tiles, None].clamp(min=1e-30)

    def samples(self, bank: int, tiles: Tensor, guide: int | None = None) -> TileSamples:
        x, matrices = self._grids[(0, 0) if guide is None else _GUIDE_SIGNS[guide % 4]]
        y = self._patch(bank, tiles)
        for matrix in matrices:
            y = y.movedim(1, -1) @ matrix
        y = self._standardised(y if matrices else self._inner(y), bank, tiles)
        return TileSamples(x, y[:, None], self._weight(tiles).sqrt()[:, None])

    def surroundings(self, bank: int, tiles: Tensor) -> Tensor:
        """The standardised samples with `context` more on each side, flattened."""
        return self._standardised(self._patch(bank, tiles), bank, tiles)


def _windows(planes: Tensor, layout: Layout, context: int) -> Tensor:
    """A view [banks, *counts, *window] of every tile with its surroundings. Edges are repeated."""
    padding = []
    for axis in reversed(layout.axes):
        reach = axis.overlap + context
        padding += [reach, reach + axis.count * axis.tile - axis.length]
    windows = pad(planes[None], padding, mode="replicate")[0]
    for k, axis in enumerate(layout.axes):
        windows = windows.unfold(1 + k, axis.tile + 2 * (axis.overlap + context), axis.tile)
    return windows
