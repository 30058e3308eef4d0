"""The zero set of a function on a grid, which is evaluated only near that set.

Cells are found by halving coarser ones, and by following the surface through their faces, so that
it never ends inside the grid. Marching cubes then runs on one block of cells at a time.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from inr_cli.formats import limits
from inr_cli.formats.meshes import Mesh

_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_BLOCK = 32  # cells along a side
_AT_ONCE = 1 << 17  # cells
_LEAST = 1e-3  # of the median value. Nearer to zero, vertices of different edges would coincide.


class Isosurface:
    """On `counts` points from `first`, `step` apart. A cell has its lowest corner's indices.

    `function` takes points [n, 3]. Where it gives NaN, there is no surface.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        first: np.ndarray,
        step: np.ndarray | float,
        counts: Sequence[int],
    ) -> None:
        self.function, self.first, self.step = function, first, np.broadcast_to(step, 3)
        self.counts = tuple(map(int, counts))
        self.last = np.array(self.counts) - 1
        self._forget()

    def _forget(self) -> None:
        self._known, self._values = np.array([np.iinfo(np.int64).max]), np.zeros(1)

    def _keys(self, indices: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), self.counts, mode="clip")

    def _indices(self, keys: np.ndarray) -> np.ndarray:
        return np.stack(np.unravel_index(keys, self.counts), 1)

    def _at_corners(self, cells: np.ndarray, side: int = 1) -> np.ndarray:
        """[cells, 8]. No point is evaluated twice."""
        values = np.empty((len(cells), 8))
        for start in range(0, len(cells), _AT_ONCE):
            keys = self._keys(cells[start : start + _AT_ONCE, None] + side * _CORNERS)
            wanted, inverse = np.unique(keys, return_inverse=True)
            place = np.searchsorted(self._known, wanted)
            if (new := self._known[place] != wanted).any():
                found = self.function(self.first + self.step * self._indices(wanted[new]))
                self._known = np.insert(self._known, place[new], wanted[new])
                self._values = np.insert(self._values, place[new], found)
            found = self._values[np.searchsorted(self._known, wanted)]
            values[start : start + _AT_ONCE] = found[inverse.reshape(keys.shape)]
        return values

    def _selected(self, cells: np.ndarray, side: int, is_distance: bool) -> np.ndarray:
        """Those that the surface crosses; and of a distance, those that a part of it may lie in."""
        values = self._at_corners(cells, side)
        kept = _crossed(values)
        if is_distance and side > 1:
            # The smallest that the grid can show has a corner of a cell of side 1 within it.
            kept |= np.abs(values).min(1) < self.step.max() * (side if side > 2 else 1)
        return cells[kept]

    def search(self, side: int, is_distance: bool = False) -> Mesh:
        """Of all that cells of this side, a power of two, can find."""
        xs, ys, zs = (np.arange(0, last, side) for last in self.last)
        found = []
        for slab in np.array_split(xs, min(len(xs), 1 + len(xs) * len(ys) * len(zs) // _AT_ONCE)):
            self._forget()
            cells = np.stack(np.meshgrid(slab, ys, zs, indexing="ij"), -1).reshape(-1, 3)
            found.append(self._selected(cells, side, is_distance))
        cells = np.concatenate(found)
        while side > 1:
            _check_size(len(cells) * side**2 // (4 if is_distance else 1))
            side //= 2
            cells = (cells[:, None] + side * _CORNERS).reshape(-1, 3)
            cells = self._selected(cells[(cells < self.last).all(1)], side, is_distance)
        return self._triangles(self._followed(cells))

    def through(self, points: np.ndarray) -> Mesh:
        """Of the parts that pass through the cells of these points."""
        cells = ((points - self.first) / self.step).astype(int).clip(0, self.last - 1)
        cells = self._indices(np.unique(self._keys(cells)))
        return self._triangles(self._followed(cells[_crossed(self._at_corners(cells))]))

    def _followed(self, cells: np.ndarray) -> np.ndarray:
        """These crossed cells, and all that the surface goes on to."""
        found, seen = [cells], np.sort(self._keys(cells))
        while len(cells):
            _check_size(len(seen))
            values, beyond = self._at_corners(cells), []
            for axis, side in itertools.product(range(3), (0, 1)):
                is_open = _crossed(values[:, _CORNERS[:, axis] == side])
                beyond.append(cells[is_open] + (2 * side - 1) * np.eye(3, dtype=int)[axis])
            cells = np.concatenate(beyond)
            keys = np.sort(self._keys(cells[((cells >= 0) & (cells < self.last)).all(1)]))
            keys = keys[np.diff(keys, prepend=-1) > 0]
            place = np.searchsorted(seen, keys)
            new = seen.take(place, mode="clip") != keys
            cells, seen = self._indices(keys[new]), np.insert(seen, place[new], keys[new])
            found.append(cells := cells[_crossed(self._at_corners(cells))])
        return np.concatenate(found)

    def _triangles(self, cells: np.ndarray) -> Mesh:
        """They face the positive side."""
        if not len(cells):
            return Mesh(np.zeros((0, 3)), np.zeros((0, 3), np.int64))
        block = self._keys(cells // _BLOCK)
        order = block.argsort(kind="stable")
        cells, starts = cells[order], np.flatnonzero(np.diff(block[order])) + 1
        values = self._at_corners(cells)
        sizes = np.abs(values) / (np.median(np.abs(values)) or 1)
        values = np.where(values < 0, -1, 1) * sizes.clip(_LEAST, 1e30)
        vertices, faces = _welded(
            list(map(_in_block, np.split(cells, starts), np.split(values, starts)))
        )
        return Mesh(self.first + self.step * vertices, faces)


def _crossed(values: np.ndarray) -> np.ndarray:
    return (values.min(1) < 0) & (values.max(1) >= 0)  # false with a NaN


def _check_size(cells: int) -> None:
    limits.check("The surface", 2 * cells, limits.SURFACE_FACES, "faces", "Lower --scale.")


def _in_block(cells: np.ndarray, values: np.ndarray) -> Mesh:
    from skimage.measure import marching_cubes

    origin = cells[0] // _BLOCK * _BLOCK
    volume = np.zeros((_BLOCK + 1,) * 3, np.float32)
    mask = np.zeros(volume.shape, bool)
    volume[tuple(np.moveaxis((cells - origin)[:, None] + _CORNERS, -1, 0))] = values
    mask[tuple((cells - origin + 1).T)] = True  # scikit-image asks at a cell's highest corner
    vertices, faces, _, _ = marching_cubes(volume, 0.0, mask=mask)
    return Mesh(vertices.astype(float) + origin, faces.astype(np.int64))


def _welded(blocks: list[Mesh]) -> tuple[np.ndarray, np.ndarray]:
    """Two blocks compute a vertex on their common face alike, to the last bit."""
    starts = np.cumsum([0, *(len(block.vertices) for block in blocks)])
    vertices = np.concatenate([block.vertices for block in blocks])
    faces = np.concatenate([b.faces + start for b, start in zip(blocks, starts, strict=False)])
    shared, same = np.flatnonzero((vertices % _BLOCK == 0).any(1)), np.arange(len(vertices))
    _, first, inverse = np.unique(vertices[shared], True, True, axis=0)
    same[shared] = shared[first][inverse]
    is_first = same == np.arange(len(same))
    return vertices[is_first], (is_first.cumsum() - 1)[same][faces]
