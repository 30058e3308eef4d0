"""A layout of unequal boxes that do not overlap, and that need not cover the whole domain."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.layout import Axis, Blend, Layout


class KdTree(NamedTuple):
    """Node k < tiles is tile k, and its own child. A parent comes after its children."""

    axis: np.ndarray  # [nodes]
    cut: np.ndarray  # [nodes]
    children: np.ndarray  # [nodes, 2]: below the cut, and above it
    depth: int


def kd_tree(boxes: np.ndarray) -> KdTree:
    """For boxes [tiles, 2, axes]. Each cut is the most even one that passes through no box."""
    nodes = [(0, 0.0, tile, tile) for tile in range(len(boxes))]
    depths = [0] * len(boxes)
    # Without recursion: a refinement towards one point makes the tree deep.
    work: list[np.ndarray | tuple[int, float]] = [np.arange(len(boxes))]
    done: list[int] = []
    while work:
        item = work.pop()
        if isinstance(item, tuple):
            above, below = done.pop(), done.pop()
            done.append(len(nodes))
            nodes.append((*item, below, above))
            depths.append(1 + max(depths[below], depths[above]))
        elif len(item) == 1:
            done.append(int(item[0]))
        else:
            axis, cut = _even_cut(boxes[item])
            is_above = boxes[item, 0, axis] >= cut
            work += [(axis, cut), item[is_above], item[~is_above]]
    axes, cuts, *children = map(np.array, zip(*nodes, strict=True))
    return KdTree(axes, cuts, np.stack(children, 1), depths[-1])


def _even_cut(boxes: np.ndarray) -> tuple[int, float]:
    order = boxes[:, 0].argsort(0)
    starts, ends = (np.take_along_axis(boxes[:, side], order, 0) for side in (0, 1))
    starts, ends = starts[1:], np.maximum.accumulate(ends)[:-1]
    below = np.arange(1, len(boxes))[:, None]
    evenness = np.minimum(below, len(boxes) - below) * (ends <= starts)
    best = np.unravel_index(evenness.argmax(), evenness.shape)
    if not evenness[best]:
        raise ValueError("its tiles overlap")
    return int(best[1]), float(starts[best] + ends[best]) / 2


@dataclass(frozen=True, eq=False)
class Boxes(Layout):
    """A network sees its box as ±1. A point in no box goes to one nearby."""

    boxes: np.ndarray  # [tiles, low and high, axes], in shares of each axis
    sided: bool = False  # the last axis only picks a tile, and no network sees it

    @classmethod
    def of(cls, boxes: np.ndarray, shape: tuple[int, ...] = (), sided: bool = False) -> Self:
        return cls(tuple(Axis(n, n, 0.0) for n in shape or (1,) * boxes.shape[2]), boxes, sided)

    @cached_property
    def tree(self) -> KdTree:
        return kd_tree(self.boxes)

    @property
    def networks(self) -> int:
        return len(self.boxes)

    def tile_of(self, positions: Tensor) -> Tensor:
        """[points], for positions [points, axes]."""
        tree, shares = self.tree, positions.detach() / positions.new_tensor(self.shape)
        axis, children = (torch.tensor(t, device=shares.device) for t in (tree.axis, tree.children))
        cut, children = shares.new_tensor(tree.cut), children.flatten()
        node = torch.full_like(shares[:, 0], len(cut) - 1, dtype=torch.int64)
        for _ in range(tree.depth):
            is_above = shares.gather(1, axis[node][:, None])[:, 0] >= cut[node]
            node = children[2 * node + is_above.long()]
        return node

    def corners(self, positions: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        tile = self.tile_of(positions)
        yield tile, torch.ones_like(tile, dtype=torch.bool)

    def blend(self, positions: Tensor) -> Blend:
        tile = self.tile_of(positions)
        point = torch.arange(tile.shape[0], device=tile.device)
        return Blend(point, tile, *self.seen_from(tile, positions))

    def seen_from(self, tile: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        inputs = len(self.axes) - self.sided
        low, high = positions.new_tensor((self.boxes * self.shape)[..., :inputs])[tile].unbind(-2)
        return 2 * (positions[..., :inputs] - low) / (high - low) - 1, torch.ones_like(
            positions[..., 0]
        )
