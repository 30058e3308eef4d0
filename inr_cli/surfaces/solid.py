"""The signed distance of a mesh that may have holes, sheets and overlapping parts.

The inside is where the winding number w is above ½ (Jacobson et al., 2013). Across a hole, the
surface is thus the membrane w = ½, whose distance is about |w - ½|/|∇w|. A sheet encloses nothing,
so it gets a backing: on it w steps from m - ½ to m + ½, and the backing is where w > m nearby.
"""

from typing import Self

import numpy as np

from inr_cli.formats.meshes import Mesh
from inr_cli.surfaces import repair
from inr_cli.surfaces.triangles import Triangles

_WHOLE = 0.02  # a winding number so near an integer has no membrane nearby
_STEP = 0.3  # of the distance to the mesh, for ∇w: a difference never crosses a face
_SHEET = 0.015  # the thickness of a backing


class Solid:
    """Implements `fitting.distance.samples.Shape`. `whole` faces outwards."""

    def __init__(self, whole: Triangles, backing: float, random: np.random.Generator) -> None:
        self.whole, self.backing = whole, backing
        self.surface = repair.exposed(whole, random)
        self.area = self.surface.area
        self._middle = None
        if not whole.closed:
            middle = repair.middle_winding(whole, self.surface.centres, self.surface.normals)
            self._middle = middle.clip(max=0.5)

    @classmethod
    def of(cls, mesh: Mesh, random: np.random.Generator) -> Self:
        whole = Triangles(repair.outwards(repair.joined(mesh), random))
        return cls(repair.without_walls(whole), _SHEET, random)

    def on_surface(self, count: int, random: np.random.Generator) -> np.ndarray:
        return self.surface.sample(count, random)[0]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """[points], negative inside."""
        (distance, face), winding = self.surface.nearest(points), self.whole.winding(points)
        if self._middle is None:
            return np.where(winding > 0.5, -distance, distance)
        slope = self._slope(points, winding, distance)

        def to_level(level: np.ndarray | float) -> np.ndarray:
            return np.clip((level - winding) / slope, -distance, distance)

        backing = np.maximum(to_level(self._middle[face]), distance - self.backing)
        return np.minimum(to_level(0.5), backing)

    def _slope(self, points: np.ndarray, winding: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """|∇w|, or next to 0 where it does not matter."""
        slope = np.full(len(points), 1e-30)
        near = (np.abs(winding - winding.round()) > _WHOLE) & (distance > 10 * repair.BESIDE)
        if near.any():
            step = _STEP * distance[near, None]
            moved = [self.whole.winding(points[near] + step * axis) for axis in np.eye(3)]
            # A hidden face may lie in between, where w jumps by 1.
            change = (np.stack(moved, 1) - winding[near, None] + 0.5) % 1 - 0.5
            slope[near] += np.linalg.norm(change / step, axis=1)
        return slope
