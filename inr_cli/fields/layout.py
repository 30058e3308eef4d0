"""Which part of the domain each network of a bank covers.

Positions are in samples: sample i covers [i, i + 1] and its centre is i + 0.5. A network sees its
own tile as ±1. Neighbours cross-fade within `margin` of their common edge, with weights that sum
to 1. At a margin of 0.5 the fade lies wholly between two sample centres.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Axis:
    length: int
    tile: int
    margin: float

    @classmethod
    def cut(cls, length: int, tile: int, margin: float) -> Self:
        """Equal tiles of at most `tile` samples, which overhang the end as little as possible."""
        count = -(-length // tile)
        tile = -(-length // count)
        return cls(length, tile, min(margin, tile / 2) if count > 1 else 0.0)

    @property
    def count(self) -> int:
        return -(-self.length // self.tile)

    @property
    def overlap(self) -> int:
        """The samples beyond each edge of a tile that it has a share in."""
        return max(0, math.ceil(self.margin - 0.5))

    def centres(self, beyond: int = 0) -> Tensor:
        """The positions of the first tile's samples, with its overlap and `beyond` more."""
        reach = self.overlap + beyond
        return torch.arange(-reach, self.tile + reach, dtype=torch.float64) + 0.5

    def indices(self, tile: Tensor) -> Tensor:
        """[tiles, samples] for tiles [tiles, 1]. Samples beyond the axis repeat its ends."""
        return (tile * self.tile + self.centres()).long().clamp(0, self.length - 1)

    def shares(self, tile: Tensor) -> Tensor:
        """A tile's weight in the blend at each of its samples, and 0 beyond the axis."""
        position = tile * self.tile + self.centres()
        return self.weight(tile, position) * (position > 0) * (position < self.length)

    def local(self, tile: Tensor | int, position: Tensor) -> Tensor:
        return 2 * (position / self.tile - tile) - 1

    def weight(self, tile: Tensor, position: Tensor) -> Tensor:
        rising = torch.where(tile > 0, self._fade(position - tile * self.tile), 1)
        falling = self._fade(position - (tile + 1) * self.tile)
        return rising - torch.where(tile < self.count - 1, falling, 0)

    def _fade(self, distance: Tensor) -> Tensor:
        if self.margin == 0:
            return (distance >= 0).to(distance.dtype)
        t = (distance / (2 * self.margin) + 0.5).clamp(0, 1)
        return t * t * (3 - 2 * t)

    def tiles_at(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """The first and the last tile with a share in each position. They differ by at most 1."""
        low = ((position - self.margin) / self.tile).floor()
        high = torch.maximum(low, ((position + self.margin) / self.tile).ceil() - 1)
        return low.clamp(0, self.count - 1).long(), high.clamp(0, self.count - 1).long()


class Blend(NamedTuple):
    """An entry for each network that has a share in a point."""

    point: Tensor
    tile: Tensor
    x: Tensor  # [entries, inputs], in the tile's own coordinates
    weight: Tensor


@dataclass(frozen=True)
class Layout:
    """Networks are numbered in row-major order of their tiles."""

    axes: tuple[Axis, ...]

    @classmethod
    def cut(cls, shape: tuple[int, ...], tile: int | None, margin: float = 0.5) -> Self:
        """With no tile, one network covers everything."""
        return cls(tuple(Axis.cut(length, tile or length, margin) for length in shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)

    @property
    def networks(self) -> int:
        return math.prod(self.counts)

    @property
    def tile_samples(self) -> int:
        """With those that a tile shares with its neighbours."""
        return math.prod(axis.tile + 2 * axis.overlap for axis in self.axes)

    def corners(self, positions: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The tiles that share positions [points, axes], as 2^axes pairs: a tile for each point,
        and whether it is new for that point. Only a point in a margin has several."""
        spans = [axis.tiles_at(positions[:, k]) for k, axis in enumerate(self.axes)]
        sides = [(0, 1) if axis.margin else (0,) for axis in self.axes]
        for corner in itertools.product(*sides):
            new = torch.ones_like(spans[0][0], dtype=torch.bool)
            for (low, high), side in zip(spans, corner, strict=True):
                new = new & (high > low) if side else new
            tiles = [span[side] for span, side in zip(spans, corner, strict=True)]
            yield ravel(tiles, self.counts), new

    def seen_from(self, tile: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Positions [..., axes] in their tiles' coordinates, and those tiles' weights [...]."""
        along = list(zip(self.axes, unravel(tile, self.counts), positions.unbind(-1), strict=True))
        first, *others = (axis.weight(index, position) for axis, index, position in along)
        local = [axis.local(index, position) for axis, index, position in along]
        return torch.stack(local, -1), math.prod(others, start=first)

    def blend(self, positions: Tensor) -> Blend:
        """As `corners` and `seen_from`, in few operations. Only a point in a margin is repeated."""
        numbers = [(a.tile, a.count - 1, a.margin / a.tile) for a in self.axes]
        side, last, margin = positions.new_tensor(numbers).T[..., None]
        along = positions.T / side  # [axes, points], in tiles
        low = torch.minimum((along - margin).floor().clamp(min=0), last)
        along, strides = along - low, [math.prod(self.counts[k + 1 :]) for k in range(len(numbers))]
        first = (low * low.new_tensor(strides)[:, None]).sum(0).long()
        t = ((along - 1) / (2 * margin + (margin == 0)) + 0.5).clamp(0, 1)
        upper, weight = t * t * (3 - 2 * t) * (low < last), torch.ones_like(t[:1])
        for axis, share in zip(self.axes, upper.split(1), strict=True):
            if axis.margin:
                weight = torch.cat([weight * (1 - share), weight * share])
        sides = [(0, 1) if axis.margin else (0,) for axis in reversed(self.axes)]
        steps = np.array(list(itertools.product(*sides)))[:, ::-1]  # [corners, axes]
        tile, weight = self._present(first + first.new_tensor(steps @ strides)[:, None], weight)
        corner, point = (weight != 0).nonzero().unbind(1)
        x = along.T.index_select(0, point) - along.new_tensor(steps.copy()).index_select(0, corner)
        index = corner * positions.shape[0] + point
        tile, weight = (each.flatten().index_select(0, index) for each in (tile, weight))
        return Blend(point, tile, 2 * x - 1, weight)

    def _present(self, tile: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The networks of these tiles of the grid, and their weights."""
        return tile, weight


def ravel(indices: list[Tensor], shape: tuple[int, ...]) -> Tensor:
    flat = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = flat * size + index
    return flat


def unravel(index: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """As `torch.unravel_index`, without its copy from the host."""
    return [index // math.prod(shape[k + 1 :]) % size for k, size in enumerate(shape)]


def mesh(per_axis: list[Tensor]) -> list[Tensor]:
    """Tensors [tiles, n_k], one an axis, spread over their grid: each becomes [tiles, Π n_k]."""
    sizes = [tensor.shape[1] for tensor in per_axis]
    shapes = [[size if j == k else 1 for j, size in enumerate(sizes)] for k in range(len(sizes))]
    return [
        tensor.view(-1, *shape).expand(-1, *sizes).flatten(1)
        for tensor, shape in zip(per_axis, shapes, strict=True)
    ]
