"""The misfit of overlapping tiles as they are rendered: Σ weight·(y - Σ_tiles share·output)².

By itself, a tile fits the signal wherever it has a share, so two tiles spend parameters on the same
samples. Against the blend, it need only supply what its neighbours leave.
"""

import math

import torch
from torch import Tensor

from inr_cli.fields.layout import mesh, ravel, unravel
from inr_cli.solvers.marquardt import TileSamples
from inr_cli.terms.patches import Patches

_LEAST = 1e-30


class Blend:
    """Implements `TileBlend`. Outputs are standardised, and [tiles, samples]."""

    def __init__(self, patches: Patches) -> None:
        self.patches, axes = patches, patches.layout.axes
        counts = (len(patches.mean), *patches.layout.counts)
        # The grid is padded, so that each tile's samples are at the same offsets from its first.
        shape = (counts[0], *(axis.count * axis.tile + 2 * axis.overlap for axis in axes))
        channel, *places = unravel(torch.arange(math.prod(counts)), counts)
        starts = [place * axis.tile for place, axis in zip(places, axes, strict=True)]
        offsets = ravel(mesh([torch.arange(side)[None] for side in patches.shape]), shape[1:])
        self._first = ravel([channel, *starts], shape)[:, None].to(patches.device)
        self._offsets, self._size = offsets.to(patches.device), math.prod(shape)
        parities = [
            place % 2 * bool(axis.overlap) for place, axis in zip(places, axes, strict=True)
        ]
        self.colours = ravel(parities, (2,) * len(axes)).numpy()
        self.residual = patches.mean.new_zeros(0)

    def clear(self) -> None:
        self.residual = self.patches.mean.new_zeros(self._size)

    def _cells(self, tiles: Tensor) -> Tensor:
        return self._first[tiles] + self._offsets

    def _at(self, cells: Tensor) -> Tensor:
        return self.residual.index_select(0, cells.flatten()).view(cells.shape)

    def _reach(self, tiles: Tensor) -> Tensor:
        """The blend's change for a unit of output."""
        return self.patches.shares(tiles) * self.patches.spread.flatten()[tiles, None]

    def add(self, tiles: Tensor, misfit: Tensor) -> None:
        change = self._reach(tiles) * misfit
        self.residual.index_add_(0, self._cells(tiles).flatten(), change.flatten())

    def samples(self, tiles: Tensor, alone: TileSamples, output: Tensor) -> TileSamples:
        y = output + self._at(self._cells(tiles)) / self._reach(tiles).clamp(min=_LEAST)
        root_weight = alone.root_weight * self.patches.shares(tiles).sqrt()[:, None]
        return TileSamples(alone.x, y[:, None], root_weight)

    def errors(self) -> Tensor:
        parts = (
            (self._at(self._cells(tiles)).square() * self.patches.weight(tiles)).sum(1)
            for tiles in self.patches.chunks
        )
        return torch.cat(list(parts))
