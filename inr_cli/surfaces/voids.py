"""Behind an open scan, a signed distance has to change its sign somewhere. No point shows that part
of its zero set, so it is covered by balls, in which a surface is left out at any resolution."""

import numpy as np
from scipy.spatial import KDTree

from inr_cli.formats.meshes import Mesh
from inr_cli.surfaces.triangles import Triangles

_SEEN, _CLEARANCE = 0.004, 0.001  # the distance from the scan: of a seen face, and of a ball
# A gap up to this area stays filled, by a membrane or by anything that stays so near.
_LARGEST_HOLE, _SHALLOW = 0.02, 0.02
_TRIALS, _DENSITY = 5000, 8  # points: on the scan; and in a square as wide as their room
_OVERLAP = 0.8  # of a ball's radius, within which a point counts as held
_RADII = (_SEEN - _CLEARANCE) * 1.5 ** np.arange(16)


def cover(found: Triangles, scanned: Triangles, spacing: float) -> np.ndarray:
    """[balls, 4]: centres and radii. Gaps of a few times the points' `spacing` are normal."""
    distances = scanned.nearest(found.centres)[0]
    misses = found.nearest(scanned.sample(_TRIALS, np.random.default_rng(0))[0])[0]
    is_seen = distances < max(_SEEN, 1.5 * np.quantile(misses, 0.95))  # a rough fit strays further
    unseen = np.flatnonzero(~is_seen)
    if not len(unseen):
        return np.zeros((0, 4))
    gap = Triangles(found.mesh.with_faces(unseen)).parts
    is_membrane = np.abs(scanned.winding(found.centres[unseen]) - 0.5) < 0.15
    is_hole = np.bincount(gap, is_membrane) > np.bincount(gap) / 2
    is_hole |= np.bincount(gap, distances[unseen] > max(_SHALLOW, 1.5 * spacing)) == 0
    is_hole &= np.bincount(gap, found.areas[unseen]) < max(_LARGEST_HOLE, 30 * spacing**2)
    unseen = unseen[~is_hole[gap] | (np.bincount(found.parts, is_seen) == 0)[found.parts[unseen]]]
    # A face that is large beside its room needs more than one ball.
    more = np.repeat(unseen, (_DENSITY * found.areas[unseen] / distances[unseen] ** 2).astype(int))
    points = found.within(more, np.random.default_rng(0))
    room = np.r_[distances[unseen], scanned.nearest(points)[0] if len(more) else []] - _CLEARANCE
    return _balls(np.r_[found.centres[unseen], points], room)


def _balls(points: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Few that hold the points, each within the room around its centre."""
    balls = [np.zeros((0, 4))]
    for radius in _RADII[::-1]:
        if len(centres := points[room >= radius]):
            # One in each cube whose diagonal is shorter than the radius.
            first = np.unique(centres // (radius / 1.8), return_index=True, axis=0)[1]
            balls.append(np.c_[centres[first], np.full(len(first), radius)])
            left = ~_inside(points, balls[-1] * [1, 1, 1, _OVERLAP])
            points, room = points[left], room[left]
    return np.concatenate(balls)


def _inside(points: np.ndarray, balls: np.ndarray) -> np.ndarray:
    inside = np.zeros(len(points), bool)
    for radius in np.unique(balls[:, 3])[::-1]:
        tree = KDTree(balls[balls[:, 3] == radius, :3])
        inside[~inside] = np.isfinite(tree.query(points[~inside], distance_upper_bound=radius)[0])
    return inside


def trimmed(mesh: Mesh, balls: np.ndarray) -> Mesh:
    """Without the faces in the balls, and any scraps that are left between those."""
    if not len(balls) or not len(mesh.faces):
        return mesh
    left = Triangles(mesh.with_faces(~_inside(mesh.vertices[mesh.faces].mean(1), balls)))
    if not left.area:
        return left.mesh
    is_large = np.bincount(left.parts, left.areas) > 10 * balls[:, 3].min() ** 2
    return left.mesh.with_faces(is_large[left.parts])
