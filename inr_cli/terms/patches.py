"""A sampled signal as tiles for the Levenberg-Marquardt learner."""

import math
from functools import cached_property

import torch
from torch import Tensor

from inr_cli.fields.filters import lobes_for
from inr_cli.fields.layout import Layout, mesh, unravel
from inr_cli.solvers.marquardt import TileSamples
from inr_cli.terms.prediction import continued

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
        self.context = lobes_for(len(self.shape))  # the samples that an interpolation reaches
        self._planes = planes
        self._known = None if weights is None else _windows(weights[None], layout, 0)[0]
        # A sample counts for a tile as much as the tile counts in the blend.
        shares = (axis.shares(torch.arange(axis.count)[:, None]) for axis in layout.axes)
        self._shares = [along.float().to(self.device) for along in shares]
        local = [axis.local(0, axis.centres())[None] for axis in layout.axes]
        self._x = torch.stack(mesh(local), 1).float().to(self.device)
        self._kept: TileSamples | None = None
        every = torch.arange(math.prod(self._counts), device=self.device)
        self.chunks = every.split(max(1, _AT_ONCE // self.size))
        moments = torch.cat([self._moments(tiles) for tiles in self.chunks], 1)
        self.mean, self.spread, self.mass = moments.unflatten(1, (len(planes), -1))
        self.small = len(every) * self.size <= _KEPT
        if self.small:
            self._kept = self.samples(every)

    @cached_property
    def _windows(self) -> Tensor:
        if len(self.shape) > 1:
            return _windows(self._planes, self.layout, self.context)
        (axis,) = self.layout.axes
        reach = axis.overlap + self.context
        line = continued(self._planes, reach, reach + axis.count * axis.tile - axis.length)
        return line.unfold(1, axis.tile + 2 * reach, axis.tile)

    def blend(self, shares: list[Tensor], tiles: Tensor) -> Tensor:
        """[tiles, points]: the product of each axis's shares [its tiles, its points]."""
        index = unravel(tiles, self._counts)[1:]
        first, *others = mesh([along[k] for along, k in zip(shares, index, strict=True)])
        return math.prod(others, start=first)

    def shares(self, tiles: Tensor) -> Tensor:
        return self.blend(self._shares, tiles)

    def weight(self, tiles: Tensor) -> Tensor:
        weight = self.shares(tiles)
        if self._known is None:
            return weight
        known = weight * self._known[tuple(unravel(tiles, self._counts)[1:])].flatten(1)
        return torch.where(known.sum(1, keepdim=True) > 0, known, weight * _FAINTEST / self.size)

    def _patch(self, tiles: Tensor, context: int = 0) -> Tensor:
        """[tiles, *shape], with `context` more samples on each side."""
        windows = self._windows
        for axis, length in enumerate(self.shape, -len(self.shape)):
            windows = windows.narrow(axis, self.context - context, length + 2 * context)
        return windows[tuple(unravel(tiles, self._counts))]

    def _moments(self, tiles: Tensor) -> Tensor:
        """The mean, the standard deviation and the mass, as [3, tiles]."""
        y, weight = self._patch(tiles).flatten(1), self.weight(tiles)
        mass = weight.sum(1, keepdim=True)
        pivot = y[:, self.size // 2, None]  # subtracted first, so a flat tile is exactly flat
        mean = pivot + ((y - pivot) * weight).sum(1, keepdim=True) / mass
        variance = ((y - mean).square() * weight).sum(1, keepdim=True) / mass
        return torch.cat([mean, variance.sqrt(), mass], 1).T

    def _standardised(self, patch: Tensor, tiles: Tensor) -> Tensor:
        centred = patch.flatten(1) - self.mean.flatten()[tiles, None]
        return (centred / self.spread.flatten()[tiles, None].clamp(min=1e-30)).view(patch.shape)

    def samples(self, tiles: Tensor) -> TileSamples:
        if self._kept:
            x, y, root_weight = self._kept
            return TileSamples(x, y.index_select(0, tiles), root_weight.index_select(0, tiles))
        y = self._standardised(self._patch(tiles), tiles).flatten(1)
        return TileSamples(self._x, y[:, None], self.weight(tiles).sqrt()[:, None])

    def surroundings(self, tiles: Tensor) -> Tensor:
        """The standardised samples [tiles, *shape], with `context` more on each side."""
        return self._standardised(self._patch(tiles, self.context), tiles)

    def cosine_power(self, tiles: Tensor) -> Tensor:
        """The squared DCT-II coefficients [tiles, *sides], which sum to each tile's squared error
        about its mean."""
        y = self.samples(tiles).y.view(-1, *self.shape)
        if len(self.shape) == 1:  # a window fades out, so its ends should not ring
            y = y * self.shares(tiles).sqrt()
        else:  # the overlap counts for little
            for dim, axis in enumerate(self.layout.axes, 1):
                y = y.narrow(dim, axis.overlap, axis.tile)
        for length in y.shape[1:]:
            k = torch.arange(length, device=self.device)
            basis = ((k[:, None] + 0.5) * k * (math.pi / length)).cos()
            y = y.movedim(1, -1) @ (basis / basis.norm(dim=0))
        power = y.flatten(1).square()
        power[:, 0] = 0
        total = (self.spread.square() * self.mass).flatten()[tiles, None]
        return (power * (total / power.sum(1, keepdim=True).clamp(min=1e-30))).view(y.shape)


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
