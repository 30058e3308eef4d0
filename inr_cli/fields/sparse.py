"""A regular layout on which only some tiles have a network. The others count as zero."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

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

    @cached_property
    def rows(self) -> np.ndarray:
        """The network of each tile of the whole grid, or -1."""
        rows = np.full(math.prod(self.counts), -1, np.int32)
        rows[self.tiles] = np.arange(self.networks)
        return rows

    def corners(self, positions: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        rows = torch.from_numpy(self.rows).to(positions.device)
        for tile, new in super().corners(positions):
            row = rows[tile].long()
            yield row, new & (row >= 0)

    def seen_from(self, tile: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return super().seen_from(torch.from_numpy(self.tiles).to(tile.device)[tile], positions)
