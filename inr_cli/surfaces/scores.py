"""How near a surface lies to a reference. Distances go from points to triangles."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from inr_cli.formats.meshes import Mesh
from inr_cli.surfaces.solid import Solid
from inr_cli.surfaces.triangles import Triangles

_SAMPLES, _VOLUME_SAMPLES = 30_000, 400_000
_NO_SURFACE = dict.fromkeys(("chamfer", "hausdorff", "normal_consistency"))


def _summary(ways: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
    """From each way's distances, and cosines between normals."""
    return {
        "chamfer": float(np.mean([distances.mean() for distances, _ in ways])),
        "hausdorff": float(max(distances.max() for distances, _ in ways)),
        "normal_consistency": float(np.mean([np.abs(cosines).mean() for _, cosines in ways])),
    }


def _onto(target: Triangles, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, ...]:
    distances, faces = target.nearest(points)
    return distances, (normals * target.normals[faces]).sum(1)


def _sampled(surface: Triangles) -> tuple[np.ndarray, np.ndarray]:
    points, faces = surface.sample(_SAMPLES, np.random.default_rng(1))
    return points, surface.normals[faces]


class MeshReference:
    def __init__(self, solid: Solid) -> None:
        self.solid, self._samples = solid, _sampled(solid.surface)

    def distances(self, points: np.ndarray) -> np.ndarray:
        return self.solid.surface.nearest(points)[0]

    def scores(self, found: Triangles) -> dict[str, Any]:
        if not found.area:
            return dict(_NO_SURFACE)
        ways: Any = [_onto(found, *self._samples), _onto(self.solid.surface, *_sampled(found))]
        is_closed = self.solid.whole.closed and found.closed
        return _summary(ways) | ({"iou": self._iou(found)} if is_closed else {})

    def _iou(self, found: Triangles) -> float:
        both = np.concatenate([found.vertices, self.solid.whole.vertices])
        shares = np.random.default_rng(1).random(
            (min(_SAMPLES + len(found.faces), _VOLUME_SAMPLES), 3)
        )
        points = both.min(0) + np.ptp(both, axis=0) * shares
        mine, true = (each.winding(points) > 0.5 for each in (found, self.solid.whole))
        return float((mine & true).sum() / max((mine | true).sum(), 1))


class CloudReference:
    """Points have no surface between them, so the way back ends on the nearest one's plane."""

    def __init__(self, cloud: Mesh) -> None:
        assert cloud.normals is not None
        self.points, self.normals, self._tree = (
            cloud.vertices,
            cloud.normals,
            KDTree(cloud.vertices),
        )

    def _onto(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nearest = self._tree.query(points)[1]
        normals = self.normals[nearest]
        return np.abs(((points - self.points[nearest]) * normals).sum(1)), normals

    def distances(self, points: np.ndarray) -> np.ndarray:
        return self._onto(points)[0]

    def scores(self, found: Triangles) -> dict[str, Any]:
        if not found.area:
            return dict(_NO_SURFACE)
        points, normals = _sampled(found)
        distances, nearest = self._onto(points)
        there: Any = _onto(found, self.points[:_SAMPLES], self.normals[:_SAMPLES])
        return _summary([there, (distances, (normals * nearest).sum(1))])
