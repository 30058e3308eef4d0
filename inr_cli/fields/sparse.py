"""A regular layout on which only some tiles have a network. The others count as zero."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.layout import Layout

MOST_CELLS = 1 << 24  # tiles of the whole grid


@dataclass(frozen=True, eq=False)
class SparseLayout(Layout):
    """For a level that corrects a coarser one. Towards a missing tile it fades out smoothly."""

    tiles: np.ndarray  # [networks]: each one's tile in the whole grid

    @property
    def networks(self) -> int:
        return len(self.tiles)

    def _rows(self, device: torch.device) -> Tensor:
        """The network of each tile of the whole grid, or -1."""
        tiles = torch.tensor(self.tiles, device=device)
        rows = tiles.new_full((math.prod(self.counts),), -1)
        return rows.scatter(0, tiles, torch.arange(self.networks, device=device))

    def _present(self, tile: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        row = self._rows(tile.device)[tile.clamp(max=math.prod(self.counts) - 1)]
        return row, weight * (row >= 0)

    def corners(self, positions: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        rows = self._rows(positions.device)
        for tile, new in super().corners(positions):
            row = rows[tile]
            yield row, new & (row >= 0)

    def seen_from(self, tile: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return super().seen_from(torch.tensor(self.tiles, device=tile.device)[tile], positions)
