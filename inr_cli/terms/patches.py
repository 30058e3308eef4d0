"""A sampled signal as tiles for the Levenberg-Marquardt learner."""

import math
from functools import cached_property

import torch
from torch import Tensor

from inr_cli.fields.layout import Axis, Layout, mesh, unravel
from inr_cli.solvers.marquardt import TileSamples

_LOBES = 3  # of the Lanczos kernel that interpolates between the samples
_AUDIO_CONTEXT = 32  # samples on each side of a window that its first weights take into account
_VOLUME_CONTEXT = 1  # more would multiply the samples that each step has to gather
_SHIFT = 0.4  # samples
_SHIFT_SIGNS = ((1, 1), (-1, -1), (1, -1), (-1, 1))  # along even and odd axes
_RING_WEIGHT = 0.5  # the least along one axis
_AT_ONCE = 1 << 19  # samples
_KEPT = 1 << 22  # a signal of up to so many samples keeps them standardised
_FAINTEST = 1e-3  # the weight of a tile with no known sample, against one known sample's


class Patches:
    """Implements `TileData` for planes [channels, *shape], with weights [*shape] or all equal.

    A value of weight 0 still needs a plausible stand-in, for interpolation and initial weights.
    """

    def __init__(self, planes: Tensor, layout: Layout, weights: Tensor | None = None) -> None:
        self.layout, self.device = layout, planes.device
        self.shape = tuple(axis.tile + 2 * axis.overlap for axis in layout.axes)
        self.size, self._counts = math.prod(self.shape), (len(planes), *layout.counts)
        self.context = {1: _AUDIO_CONTEXT, 2: _LOBES}.get(len(self.shape), _VOLUME_CONTEXT)
        self._planes = planes
        self._known = None if weights is None else _windows(weights[None], layout, 0)[0]
        self._shares = [self._axis_shares(axis).to(self.device) for axis in layout.axes]
        self._grids: dict[tuple[int, int], tuple[Tensor, list[Tensor]]] = {}
        self._kept: TileSamples | None = None
        every = torch.arange(math.prod(self._counts), device=self.device)
        self.chunks = every.split(max(1, _AT_ONCE // self.size))
        moments = torch.cat([self._moments(tiles) for tiles in self.chunks], 1)
        self.mean, self.spread, self.mass = moments.unflatten(1, (len(planes), -1))
        if len(every) * self.size <= _KEPT:
            self._kept = self.samples(every)

    @cached_property
    def _windows(self) -> Tensor:
        return _windows(self._planes, self.layout, self.context)

    def _axis_shares(self, axis: Axis) -> Tensor:
        """[tiles, samples]. A sample counts for a tile as much as the tile counts in the blend.

        A picture's ring counts for more: a lone dot there would be too faint to pull the fit.
        """
        least = _RING_WEIGHT if len(self.shape) == 2 else 0.0
        return axis.shares(torch.arange(axis.count)[:, None], least).float()

    def _grid(self, signs: tuple[int, int]) -> tuple[Tensor, list[Tensor]]:
        """A shifted grid's coordinates, and for each axis the matrix that interpolates onto it."""
        if signs not in self._grids:
            local, matrices = [], []
            for k, axis in enumerate(self.layout.axes):
                position = axis.centres() + signs[k % 2] * _SHIFT
                local.append(axis.local(0, position)[None])
                if any(signs):
                    offset = position - axis.centres(self.context)[:, None]
                    kernel = offset.sinc() * (offset / _LOBES).sinc() * (offset.abs() < _LOBES)
                    matrices.append((kernel / kernel.sum(0)).float().to(self.device))
            self._grids[signs] = torch.stack(mesh(local), 1).float().to(self.device), matrices
        return self._grids[signs]

    def _weight(self, tiles: Tensor, masked: bool = True) -> Tensor:
        index = unravel(tiles, self._counts)[1:]
        first, *others = mesh([shares[k] for shares, k in zip(self._shares, index, strict=True)])
        weight = math.prod(others, start=first)
        if self._known is None or not masked:
            return weight
        known = weight * self._known[tuple(index)].flatten(1)
        return torch.where(known.sum(1, keepdim=True) > 0, known, weight * _FAINTEST / self.size)

    def _patch(self, tiles: Tensor) -> Tensor:
        return self._windows[tuple(unravel(tiles, self._counts))]

    def _inner(self, patch: Tensor) -> Tensor:
        return patch[(slice(None), *(slice(self.context, -self.context) for _ in self.shape))]

    def _moments(self, tiles: Tensor) -> Tensor:
        """The mean, the standard deviation and the mass, as [3, tiles]."""
        y, weight = self._inner(self._patch(tiles)).flatten(1), self._weight(tiles)
        mass = weight.sum(1, keepdim=True)
        pivot = y[:, self.size // 2, None]  # subtracted first, so a flat tile is exactly flat
        mean = pivot + ((y - pivot) * weight).sum(1, keepdim=True) / mass
        variance = ((y - mean).square() * weight).sum(1, keepdim=True) / mass
        return torch.cat([mean, variance.sqrt(), mass], 1).T

    def _standardised(self, y: Tensor, tiles: Tensor) -> Tensor:
        centred = y.flatten(1) - self.mean.flatten()[tiles, None]
        return centred / self.spread.flatten()[tiles, None].clamp(min=1e-30)

    def samples(self, tiles: Tensor, shift: int | None = None) -> TileSamples:
        if shift is None and self._kept:
            x, y, root_weight = self._kept
            return TileSamples(x, y.index_select(0, tiles), root_weight.index_select(0, tiles))
        x, matrices = self._grid((0, 0) if shift is None else _SHIFT_SIGNS[shift % 4])
        y = self._patch(tiles)
        for matrix in matrices:
            y = y.movedim(1, -1) @ matrix
        y = self._standardised(y if matrices else self._inner(y), tiles)
        return TileSamples(x, y[:, None], self._weight(tiles, shift is None).sqrt()[:, None])

    def surroundings(self, tiles: Tensor) -> Tensor:
        """The standardised samples with `context` more on each side, flattened."""
        return self._standardised(self._patch(tiles), tiles)

    def cosine_power(self, tiles: Tensor) -> Tensor:
        """The squared DCT-II coefficients [tiles, size], which sum to each tile's squared error
        about its mean."""
        y = self.samples(tiles).y.view(-1, *self.shape)
        if len(self.shape) == 1:  # a window fades out, so its ends should not ring
            y = y * self._weight(tiles, masked=False).sqrt()
        for length in self.shape:
            k = torch.arange(length, device=self.device)
            basis = ((k[:, None] + 0.5) * k * (math.pi / length)).cos()
            y = y.movedim(1, -1) @ (basis / basis.norm(dim=0))
        power = y.flatten(1).square()
        power[:, 0] = 0
        total = (self.spread.square() * self.mass).flatten()[tiles, None]
        return power * (total / power.sum(1, keepdim=True).clamp(min=1e-30))


def _windows(planes: Tensor, layout: Layout, context: int) -> Tensor:
    """A view [channels, *counts, *window] of the tiles with their surroundings. Edges repeat."""
    windows = planes
    for k, axis in enumerate(layout.axes):  # torch's own padding stops at three axes
        reach = axis.overlap + context
        index = torch.arange(-reach, axis.count * axis.tile + reach, device=planes.device)
        windows = windows.index_select(1 + k, index.clamp(0, axis.length - 1))
    for k, axis in enumerate(layout.axes):
        windows = windows.unfold(1 + k, axis.tile + 2 * (axis.overlap + context), axis.tile)
    return windows
