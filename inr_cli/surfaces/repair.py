"""A mesh as people save it, made fit for winding numbers: joined, and facing outwards."""

import numpy as np

from inr_cli.formats.meshes import Mesh
from inr_cli.surfaces.triangles import Triangles, libigl, unit

BESIDE = 2e-5  # off a face: well above float32's rounding, in which winding numbers are summed
_SAME = 2.0**-19  # vertices within this are one
_RAYS, _RAYS_A_PATCH = 4000, 6
_TRIALS = 20_000  # points that look for hidden faces
_LONGEST, _SHORTEST = 0.05, 0.004  # edge of a face that is tested, and of one that is partly hidden


def joined(mesh: Mesh) -> Mesh:
    """With equal vertices merged, and without faces that are repeated or have lost a corner."""
    cells = np.round(mesh.vertices / (_SAME * np.abs(mesh.vertices).max())).astype(np.int64) + (
        1 << 20
    )
    keys = (cells[:, 0] << 42) + (cells[:, 1] << 21) + cells[:, 2]
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    faces = same[mesh.faces]
    corners = np.sort(faces, 1)
    order = np.lexsort(corners.T)
    is_new = np.diff(corners[order], axis=0, prepend=-1).any(1)
    is_whole = np.diff(corners[order], axis=1).all(1)
    return Mesh(mesh.vertices[first], faces).with_faces(order[is_new & is_whole])


def outwards(mesh: Mesh, random: np.random.Generator) -> Mesh:
    """Neighbouring faces agree, and each patch of them faces the side from which more rays escape
    (Takayama et al., 2014). One that no ray leaves, such as a cavity, follows the file."""
    faces, patch = libigl().bfs_orient(np.ascontiguousarray(mesh.faces))
    patch, agreeing = patch.ravel(), Triangles(Mesh(mesh.vertices, faces))
    as_given = (agreeing.normals * Triangles(mesh).normals).sum(1) * agreeing.areas
    given = np.where(np.bincount(patch, as_given) < 0, -1, 1)
    one_of_each = np.unique(patch, return_index=True)[1]
    sources = np.r_[agreeing.sample(_RAYS, random)[1], one_of_each.repeat(_RAYS_A_PATCH)]
    points, normals = agreeing.within(sources, random), agreeing.normals[sources]
    rays = unit(normals + 0.99 * unit(random.normal(size=normals.shape)))
    front, back = (agreeing.cast(points + s * BESIDE * normals, s * rays)[0] < 0 for s in (1, -1))
    votes = np.bincount(patch[sources], front.astype(float) - back)
    # A sheet is open to both sides, and chance should not turn it.
    is_clear = np.abs(votes) > 0.1 * np.bincount(patch[sources], front | back)
    inside_out = (votes * given)[is_clear].sum() < 0
    sign = np.where(is_clear, votes, -given if inside_out else given)
    return Mesh(mesh.vertices, np.where(sign[patch, None] < 0, faces[:, ::-1], faces))


def middle_winding(whole: Triangles, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """At points of the mesh, the mean of its two sides: ½ on a closed surface, 0 on a lone sheet,
    and 1 or more within another part."""
    return (whole.winding(points + BESIDE * normals) + whole.winding(points - BESIDE * normals)) / 2


def without_walls(whole: Triangles) -> Triangles:
    """Less any open patch that lies wholly inside, as the one face between two cubes does. Its
    winding number would blur those of the surface around it."""
    if whole.closed:
        return whole
    patch = libigl().extract_manifold_patches(whole.faces)[1].ravel()
    is_outer = middle_winding(whole, whole.centres, whole.normals) < 0.75
    is_wall = (np.bincount(patch, whole.at_rim) > 0) & (np.bincount(patch, is_outer) == 0)
    return Triangles(whole.mesh.with_faces(~is_wall[patch])) if is_wall.any() else whole


def exposed(whole: Triangles, random: np.random.Generator) -> Triangles:
    """What no other part covers. A face that is partly hidden is cut into small pieces."""

    def is_hidden(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        return whole.winding(points + BESIDE * normals) > 0.5

    points, faces = whole.sample(_TRIALS, random)
    if not is_hidden(points, whole.normals[faces]).any():
        return whole
    corners, normals, kept = whole.vertices[whole.faces], whole.normals, []
    while len(corners):
        lengths = np.linalg.norm(corners - np.roll(corners, -1, 1), axis=2)
        longest, hidden = lengths.max(1), np.zeros(len(corners))
        small = longest < _LONGEST
        inset = 0.8 * corners[small] + 0.2 * corners[small].mean(1, keepdims=True)
        each = is_hidden(inset.reshape(-1, 3), normals[small].repeat(3, 0))
        hidden[small] = each.reshape(-1, 3).mean(1)
        is_cut = ~small | ((hidden % 1 > 0) & (longest > _SHORTEST))
        kept.append(corners[~is_cut & (hidden < 0.5)])
        corners = _halved(corners[is_cut], lengths[is_cut].argmax(1))
        normals = np.tile(normals[is_cut], (2, 1))
    vertices = np.concatenate(kept).reshape(-1, 3)
    return Triangles(Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3)))


def _halved(corners: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """Triangles [faces, 3, 3], cut through the middle of the edge that starts at that corner."""
    a, b, c = (corners[np.arange(len(edge)), (edge + k) % 3] for k in range(3))
    return np.concatenate([np.stack([a, (a + b) / 2, c], 1), np.stack([(a + b) / 2, b, c], 1)])
