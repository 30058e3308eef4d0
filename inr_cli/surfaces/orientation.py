"""Which side of a point cloud is the outside."""

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from inr_cli.surfaces.triangles import components, unit

_NEIGHBOURS = 10
_ONE_SIDED = 0.3  # the length of a part's mean normal, above which it was scanned from one side


def agreements(points: np.ndarray, normals: np.ndarray) -> coo_array:
    """Between neighbours, from -1 to 1. On a circle through two points, each normal is the other's
    mirror image (Xie et al., 2003). That also holds across a thin part."""
    near = KDTree(points).query(points, min(_NEIGHBOURS + 1, len(points)))[1][:, 1:]
    chord, theirs = unit(points[near] - points[:, None]), normals[near]
    own, other = (chord * normals[:, None]).sum(2), (chord * theirs).sum(2)
    mirrored = (normals[:, None] * theirs).sum(2) - 2 * own * other
    # A chord that leaves the plane may as well come from noise, so it has less say.
    votes = mirrored**3 * (1 - 0.95 * np.maximum(own**2, other**2)) ** 2
    rows = np.arange(len(points)).repeat(near.shape[1])
    return coo_array((votes.ravel(), (rows, near.ravel())), (len(points),) * 2)


def consistent(votes: coo_array) -> tuple[np.ndarray, np.ndarray]:
    """Each point's sign, and its connected part.

    Groups merge with the neighbour that they are surest of, as in Borůvka's spanning tree. Their
    votes are summed first, so that no single bad link turns a whole limb.
    """
    group, signs = np.arange(votes.shape[0]), np.ones(votes.shape[0])
    (rows, columns), values = votes.coords, votes.data
    while len(values):
        count = int(group.max()) + 1
        table = coo_array((values, (rows, columns)), (count, count)).tocsr()
        table = (table + table.T).tocoo()
        (rows, columns), values = table.coords, table.data
        order = np.lexsort((-np.abs(values), rows))
        best = order[np.diff(rows[order], prepend=-1) > 0]
        best = best[np.argsort(-np.abs(values[best]))][: len(best) // 2 + 1]  # the unsure wait
        # Each group is two nodes, one for each sign. Merging makes two mirrored components.
        own, other = rows[best], columns[best] + count * (values[best] < 0)
        mirror = (other + count) % (2 * count)
        labels = components(2 * count, np.r_[own, own + count], np.r_[other, mirror]).reshape(2, -1)
        flips = np.where(labels[0] <= labels[1], 1, -1)
        merged = np.unique(labels.min(0), return_inverse=True)[1]
        signs, group = signs * flips[group], merged[group]
        apart = np.flatnonzero(merged[rows] != merged[columns])
        values = (values * flips[rows] * flips[columns] / 2)[apart]
        rows, columns = merged[rows[apart]], merged[columns[apart]]
    return signs, group


def outward_signs(points: np.ndarray, normals: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """For each point. A part faces away from its middle; but if it was seen from one side, and so
    was the largest part, it faces the same way as that."""
    sizes = np.bincount(parts)

    def means(vectors: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(parts, column) for column in vectors.T], 1) / sizes[:, None]

    flux = np.bincount(parts, (normals * (points - means(points)[parts])).sum(1))
    signs, facing, largest = np.where(flux < 0, -1, 1), means(normals), sizes.argmax()
    is_one_sided = np.linalg.norm(facing, axis=1) > _ONE_SIDED
    alike = np.where(facing @ facing[largest] < 0, -1, 1) * signs[largest]
    return np.where(is_one_sided & is_one_sided[largest], alike, signs)[parts]
