"""Where a signed distance is sampled, and how much each sample counts. All on the host."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.layout import Axis, Layout, unravel
from inr_cli.fields.sparse import SparseLayout
from inr_cli.fitting.scattered.rows import pieces

TOLERANCE = 2.3e-4  # radii: the usual mean error to stop at
_MARGIN = 0.22  # of a tile's side
_SOFT = 1.0  # of a network's half side: at this distance, an error counts half
_SOFT_ALONE = 0.2  # radii: the same for a network that spans the whole box
_SPREAD = 0.12  # of a network's half side: how far the near samples stray
_MOST_POOLED = 1_000_000
_NEAREST, _FURTHEST = 0.002, 0.06  # the near probes' spreads
# An error off the surface counts only beyond a share of the distance, and then for less.
_NEAR_SLACK, _NEAR_WEIGHT = 0.1, 0.05
_FAR_SLACK, _FAR_WEIGHT = 0.03, 0.5


class Shape(Protocol):
    """Lengths are in radii of its bounding sphere."""

    area: float

    def on_surface(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Points [count, 3], evenly and in random order."""

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The signed distances [points]."""


class Box(NamedTuple):
    """The domain: a grid of cubic cells, in which positions are counted."""

    low: np.ndarray
    cell: float
    shape: tuple[int, ...]

    def positions(self, points: np.ndarray) -> Tensor:
        return torch.from_numpy((points - self.low) / self.cell)

    def points(self, positions: Tensor) -> np.ndarray:
        return self.low + self.cell * positions.numpy()

    def anywhere(self, count: int, random: np.random.Generator) -> np.ndarray:
        return self.low + self.cell * random.uniform(0, self.shape, (count, 3))

    def layout(self, tile: int) -> Layout:
        """Cubes, which may overhang the box."""
        return Layout(tuple(Axis(n, tile, _MARGIN * tile * (n > tile)) for n in self.shape))


class Distances(NamedTuple):
    positions: Tensor  # [..., 3]
    values: Tensor  # [...]
    root_weight: Tensor


def _measured(shape: Shape, box: Box, on: Tensor, off: Tensor) -> tuple[Tensor, Tensor]:
    """Positions [..., points, 3] on the surface and off it, joined; and their distances."""
    values = torch.from_numpy(shape(box.points(off.reshape(-1, 3)))).view(off.shape[:-1])
    return torch.cat([on, off], -2), torch.cat([torch.zeros_like(on[..., 0]), values], -1)


class Probes(NamedTuple):
    """Points that no network is trained on. They measure the field, and show where it is off."""

    positions: Tensor
    values: Tensor
    slack: Tensor
    mass: Tensor  # sums to 1 over the surface

    @classmethod
    def of(
        cls, shape: Shape, box: Box, count: int, tolerance: float, random: np.random.Generator
    ) -> "Probes":
        """So many on the surface, and a third as many both near it and anywhere. A finer tolerance
        is for the surface alone: away from it, a distance has creases that no tile can hold."""
        on, third = shape.on_surface(count, random), count // 3
        spread = np.geomspace(_NEAREST, _FURTHEST, third)[:, None]
        near = shape.on_surface(third, random) + spread * random.normal(size=(third, 3))
        off = box.positions(np.concatenate([near, box.anywhere(third, random)]))
        positions, values = _measured(shape, box, box.positions(on), off)
        counts, volume = torch.tensor([count, third, third]), np.prod(box.shape) * box.cell**3
        slack = torch.tensor([0, _NEAR_SLACK, _FAR_SLACK]).repeat_interleave(counts)
        off_surface = (
            min(1, tolerance / TOLERANCE) ** 2
            * np.r_[_NEAR_WEIGHT, _FAR_WEIGHT * volume / shape.area]
        )
        masses = torch.tensor([1, *off_surface]) / counts
        return cls(positions, values, slack * values.abs(), masses.repeat_interleave(counts))

    def errors(self, outputs: Tensor) -> Tensor:
        """Their sum is the mean distance on the surface, plus what exceeds the slack off it."""
        return self.mass * ((outputs - self.values).abs() - self.slack).clamp(min=0)


def for_one_network(
    shape: Shape, box: Box, count: int, near: float, random: np.random.Generator
) -> Distances:
    """`near` is the size of the detail that the network may resolve."""
    on, close = np.split(shape.on_surface(count // 3 * 2, random), 2)
    close = close + near * random.lognormal(size=(len(close), 1)) * random.normal(size=close.shape)
    off = box.positions(np.concatenate([close, box.anywhere(count - 2 * len(on), random)]))
    positions, values = _measured(shape, box, box.positions(on), off)
    return Distances(positions, values, _SOFT_ALONE / (_SOFT_ALONE + values.abs()))


class TileSampler:
    """Half of a tile's samples are on the surface, a quarter near it, and a quarter anywhere."""

    def __init__(
        self, shape: Shape, box: Box, layout: SparseLayout, count: int, random: np.random.Generator
    ) -> None:
        self.shape, self.box, self.layout, self.count = shape, box, layout, count
        self.side = layout.axes[0].tile
        pooled = min(int(1.5 * count * shape.area / (self.side * box.cell) ** 2), _MOST_POOLED)
        self._pool = box.positions(shape.on_surface(pooled + count, random))
        self._pieces = pieces(layout, self._pool)

    def _on_surface(self, row: int, count: int, random: np.random.Generator) -> Tensor | None:
        """Where a tile fades out, it gets fewer."""
        if (piece := self._pieces.get(row)) is None:
            return None
        order = (torch.from_numpy(random.random(len(piece.rows))) / piece.weight.sqrt()).argsort()
        return self._pool[piece.rows[order[torch.arange(count) % len(order)]]]

    def __call__(self, rows: Tensor, random: np.random.Generator) -> Distances:
        """[tiles, samples]."""
        layout, half, quarter = self.layout, self.side / 2, self.count // 4
        index = torch.stack(unravel(torch.from_numpy(layout.tiles)[rows], layout.counts), 1)
        reach = torch.from_numpy(random.uniform(-_MARGIN, 1 + _MARGIN, (len(rows), self.count, 3)))
        positions = self.side * (index[:, None] + reach)
        is_off = torch.ones(positions.shape[:2], dtype=torch.bool)
        strays = torch.from_numpy(random.normal(0, _SPREAD * half, (len(rows), quarter, 3)))
        for k, row in enumerate(rows.tolist()):
            if (on := self._on_surface(row, 3 * quarter, random)) is not None:
                positions[k, : 3 * quarter], is_off[k, : 2 * quarter] = on, False
                positions[k, 2 * quarter : 3 * quarter] += strays[k]
        values = torch.zeros_like(positions[..., 0])
        values[is_off] = torch.from_numpy(self.shape(self.box.points(positions[is_off])))
        soft, share = _SOFT * half * self.box.cell, layout.seen_from(rows[:, None], positions)[1]
        return Distances(
            positions, values, share.clamp(min=1e-3) ** 0.25 * soft / (soft + values.abs())
        )
