"""Boxes [count, low and high, axes], in shares of each axis: splitting them, and their faces."""

from typing import NamedTuple

import numpy as np

# A cut at a round number would run along edges of the domain, and the tile beyond it would then be
# asked for the values there.
UNEVEN = 0.4937


class Tiles(NamedTuple):
    boxes: np.ndarray  # several tiles may share a cell; a further axis then tells them apart
    whole: np.ndarray  # whether the domain fills the tile


class Wanted(NamedTuple):
    """Within each region, no cell is to be wider than this."""

    regions: np.ndarray  # [count, 2, axes]
    widths: np.ndarray  # [count, axes]

    def local(self) -> "Wanted":
        """Without those for the whole domain."""
        is_part = (widths(self.regions) < 1).any(1)
        return Wanted(self.regions[is_part], self.widths[is_part])


def unit_cell(axes: int) -> np.ndarray:
    return np.array([[[0.0] * axes, [1.0] * axes]])


def widths(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 1] - boxes[:, 0]


def split(cells: np.ndarray, along: np.ndarray, share: float) -> np.ndarray:
    """Each cell is cut at this share of its sides, on the axes that `along` [cells, axes] marks."""
    for axis in range(cells.shape[2]):
        marked = along[:, axis]
        below, above = cells.copy(), cells[marked]
        cut = above[:, 0, axis] + share * widths(above)[:, axis]
        below[marked, 1, axis] = above[:, 0, axis] = cut
        cells, along = np.concatenate([below, above]), np.concatenate([along, along[marked]])
    return cells


def graded(root: np.ndarray, wanted: Wanted, share: float) -> np.ndarray:
    """The cells of a root that is split until it is as fine as wanted, to the nearest cut."""
    cells = root
    while True:
        low, high = cells[:, None, 0], cells[:, None, 1]
        meets = ((low < wanted.regions[:, 1]) & (high > wanted.regions[:, 0])).all(2, keepdims=True)
        along = (meets & (high - low > np.sqrt(2) * wanted.widths)).any(1)
        if not along.any():
            return cells
        cells = split(cells, along, share)


def neighbours(boxes: np.ndarray, axis: int, wrap: bool) -> tuple[np.ndarray, ...]:
    """The faces that two boxes share along an axis, the box above each, and the box below. With
    `wrap`, those across the ends of the axis instead, as faces of the low end."""
    starts, ends = boxes[:, 0, axis], boxes[:, 1, axis] - wrap
    pairs = [np.zeros((2, 0), int)]
    for cut in np.intersect1d(starts, ends):
        sides = np.meshgrid(np.flatnonzero(starts == cut), np.flatnonzero(ends == cut))
        pairs.append(np.reshape(sides, (2, -1)))
    above, below = np.concatenate(pairs, 1)
    low, high = (
        np.maximum(boxes[above, 0], boxes[below, 0]),
        np.minimum(boxes[above, 1], boxes[below, 1]),
    )
    touching = np.delete(high > low, axis, 1).all(1)
    low[:, axis] = high[:, axis] = starts[above]
    return np.stack([low, high], 1)[touching], above[touching], below[touching]
