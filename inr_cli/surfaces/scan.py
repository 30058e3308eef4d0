"""From a point cloud to the surface that it shows, which ends where the points do."""

import numpy as np
from scipy.spatial import KDTree

from inr_cli.export.isosurface import Isosurface
from inr_cli.formats.meshes import Mesh, cloud
from inr_cli.surfaces import orientation
from inr_cli.surfaces.quadrics import Neighbourhoods, Quadrics, Smoothing, principal_axes
from inr_cli.surfaces.triangles import Triangles, components, unit

FEWEST_POINTS = 50
_NEAR = 12  # neighbours that tell a stray point, and quadrics that are blended
_AROUND = 28  # neighbours that tell a gap from an edge
_UNEVEN = 1.5  # by this factor, chance alone varies the spacing
_SPARSE, _LONELY, _FLAT = 2.5, 2.0, 0.03  # see `without_strays`
_SCALES, _ROUND = (20, 80, 320, 1280), 0.14  # neighbours; the least axis's share of their variance
_MOST_QUADRICS, _OVERLAP = 150_000, 48  # the second is the number that a point takes part in
_ALIGNED, _DISCORDANT = 0.7, 0.1  # a cosine; a share of the votes
_CELLS = (0.004, 0.015)  # the finest and the coarsest side
_AT_ONCE = 1 << 14


def without_strays(points: np.ndarray) -> np.ndarray:
    """Which to keep. A stray point has far more room than its neighbours; or it has more than is
    usual, and they form no plane; or it is one of a few that lie apart."""
    distances, near = KDTree(points).query(points, _NEAR + 1)
    room = distances[:, 1:].mean(1)
    kept = room < _LONELY * np.median(room[near[:, 1:]], 1)
    sparse = np.flatnonzero(room > _SPARSE * np.median(room))
    variances, _ = principal_axes(points[near[sparse]], np.ones(near[sparse].shape))
    kept[sparse] &= variances[:, 2] < _FLAT * variances.sum(1)
    own = np.arange(len(points))[:, None].repeat(_NEAR + 1, 1)
    linked = kept[own] & kept[near] & (distances < 3 * np.minimum(room[own], room[near]))
    group = components(len(points), own[linked], near[linked])
    return kept & (np.bincount(group)[group] > _NEAR + len(points) // 2000)


def fill_a_space(points: np.ndarray) -> bool:
    """Whether, at every scale, the typical neighbourhood is far from flat."""
    near = KDTree(points).query(points[:500], min(_SCALES[-1], len(points)))[1]
    variances = (
        principal_axes(points[near[:, :k]], np.ones(near[:, :k].shape))[0] for k in _SCALES
    )
    return all(np.median(each[:, 2] / each.sum(1)) > _ROUND for each in variances)


class Scan:
    """Of distinct points in random order, with normals or without."""

    def __init__(self, given: Mesh, notes: list[str]) -> None:
        self._around = around = Neighbourhoods(given.vertices)
        least = -(-_NEAR * len(given.vertices) // _MOST_QUADRICS)
        self.smoothing, _ = around.best_smoothing(Smoothing(23), least, False)
        around.normals, self.normals_from = self._normals(given.normals, notes)
        measured = self.normals_from != "estimated"
        self.smoothing, self.noise = around.best_smoothing(self.smoothing, least, measured)
        self.cloud, self.quadrics = cloud(given.vertices, around.normals), self._fitted()
        self._tree, self._normals_there = KDTree(self.quadrics.points), self.quadrics.normals
        reach = self._tree.query(self.quadrics.points, [_NEAR + 1])[0][:, 0]
        self.spacing = float(np.median(spacings := reach * (np.pi / _NEAR) ** 0.5))
        self._spacings = (spacings / _UNEVEN).clip(min=self.spacing)  # wider where points are few

    def _fitted(self) -> Quadrics:
        count = len(self._around.points) * _OVERLAP // self.smoothing.neighbours
        return self._around.fitted(min(count, _MOST_QUADRICS), self.smoothing)

    def _normals(self, given: np.ndarray | None, notes: list[str]) -> tuple[np.ndarray, str]:
        """For every point, and their source. The file's are used as far as they are sound."""
        rough = self._fitted()
        points, normals, count = rough.points, rough.normals, len(rough.centres)
        nearest = KDTree(rough.centres).query(self._around.points)[1]
        votes = orientation.agreements(points, normals)
        signs, parts = orientation.consistent(votes)
        signs *= orientation.outward_signs(points, normals * signs[:, None], parts)
        estimated = (normals * signs[:, None])[nearest]
        if given is None:
            return estimated, "estimated"
        given = unit(np.nan_to_num(given, posinf=0, neginf=0))
        cosines, is_given = (given * estimated).sum(1), given.any(1)
        if not is_given.any() or np.median(np.abs(cosines[is_given])) < _ALIGNED:
            notes.append("The file's normals are not those of its points, so they were ignored.")
            return estimated, "estimated"
        theirs = np.sign(cosines[:count]) * signs
        signed = votes.data * theirs[votes.coords[0]] * theirs[votes.coords[1]]
        if -signed[signed < 0].sum() > _DISCORDANT * np.abs(signed).sum():
            notes.append("The file's normals point to either side, so they were oriented.")
            given = np.where(cosines[:, None] < 0, -given, given)
        elif np.linalg.norm(given.mean(0)) < 0.2 and np.mean(cosines[is_given] < 0) > 0.8:
            notes.append("The file's normals point inwards, so they were turned.")
            given = -given
        nearest = KDTree(self._around.points[is_given]).query(self._around.points[~is_given])[1]
        alike = (estimated[~is_given] * given[is_given][nearest]).sum(1, keepdims=True)
        given[~is_given] = np.where(alike < 0, -1, 1) * estimated[~is_given]
        return given, "file"

    def _blended(self, points: np.ndarray) -> np.ndarray:
        """The distance above the nearest quadrics; or NaN, unless they lie all around."""
        distances, near = self._tree.query(points, min(_NEAR + 1, self._tree.n))
        reach, distances, near = distances[:, -1:], distances[:, :-1], near[:, :-1]
        heights, sideways = self.quadrics.take(near).seen(points[:, None])
        best = (16 * heights**2 + sideways).argmin(1)  # of a thin part's two sides
        own = near[np.arange(len(near)), best]
        facing = np.einsum("nkx,nx->nk", self._normals_there[near], self._normals_there[own])
        weights = ((reach - distances) / (distances + reach / 10)) ** 2 + 1e-12
        weights *= (2 * facing + 0.5).clip(1e-9, 1)
        blend = (weights * heights).sum(1) / weights.sum(1)
        is_near = np.abs(heights[np.arange(len(near)), best]) < 3 * self._cell
        is_near &= distances[:, 0] < 2 * self._spacings[own] + 2 * self._cell
        doubtful = np.flatnonzero(is_near & (sideways.min(1) > (self._spacings[own] / 2) ** 2))
        is_near[doubtful] = self._surrounded(points[doubtful], own[doubtful])
        return np.where(is_near, blend, np.nan)

    def _surrounded(self, points: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Whether each lies in a gap between the points, and not beyond their edge."""
        near = self._tree.query(points, min(_AROUND, self._tree.n))[1]
        around = (self._tree.data[near] - points[:, None]) @ self.quadrics.frames[own, :2].mT
        angles = np.arctan2(around[..., 0], around[..., 1])
        facing = np.einsum("nkx,nx->nk", self._normals_there[near], self._normals_there[own])
        angles = np.sort(np.where(facing > 0, angles, angles[:, :1]), 1)
        return np.diff(angles, axis=1, append=angles[:, :1] + 2 * np.pi).max(1) < 0.9 * np.pi

    @property
    def _cell(self) -> float:
        return float(np.clip(self.spacing / 2.5, *_CELLS))

    def surface(self) -> Triangles:
        """Less any crumbs."""

        def function(points: np.ndarray) -> np.ndarray:
            parts = np.array_split(points, 1 + len(points) // _AT_ONCE)
            return np.concatenate([self._blended(part) for part in parts])

        points, cell = self._tree.data, self._cell
        counts = (np.ptp(points, axis=0) / cell).astype(int) + 21
        mesh = Isosurface(function, points.min(0) - 10 * cell, cell, counts).through(points)
        # Where the nearest side changes, the function may jump across zero.
        is_root = np.abs(function(mesh.vertices)) < cell / 4
        found = Triangles(mesh := mesh.with_faces(is_root[mesh.faces].all(1)))
        if not found.area:
            return found
        areas = np.bincount(found.parts, found.areas)
        is_large = areas >= min(2 * _NEAR * self.spacing**2, areas.max())
        return Triangles(mesh.with_faces(is_large[found.parts]))
