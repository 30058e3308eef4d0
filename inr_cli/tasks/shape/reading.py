"""A file as a solid in the unit sphere."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.meshes import Mesh, cloud, read_shape
from inr_cli.surfaces import scan
from inr_cli.surfaces.scores import CloudReference, MeshReference
from inr_cli.surfaces.solid import Solid
from inr_cli.surfaces.triangles import Triangles
from inr_cli.tasks.shape.task import ShapeSettings

_FLAT = 1e-5  # the least spread of the vertices, over the largest
_MOST_USED = 1_000_000  # points
_BACKING = 0.03  # behind an open scan


class Input(NamedTuple):
    solid: Solid
    centre: np.ndarray  # of the bounding sphere, which is around the bounding box's middle
    radius: float
    reference: MeshReference | CloudReference
    about: dict[str, Any]  # for the report
    notes: list[str]

    @property
    def is_scan(self) -> bool:
        return "points" in self.about


def read_input(path: Path, settings: ShapeSettings) -> Input:
    notes: list[str] = []
    mesh, random = read_shape(path, settings.table, notes), np.random.default_rng(settings.seed)
    if not len(mesh.vertices):
        raise InputError(f"{path} is empty: it has no faces and no points. Export it again.")
    if settings.points or not len(mesh.faces):
        found = _from_points(path, mesh, random, notes)
    else:
        mesh = _checked(path, mesh)
        sphere = _sphere(path, mesh.vertices)
        solid = _solid(path, mesh.moved(*sphere), random)
        about = {"faces": len(mesh.faces), "closed": solid.whole.closed}
        found = Input(solid, *sphere, MeshReference(solid), about, notes)
    return found._replace(reference=_truth(found, settings, random)) if settings.truth else found


def _checked(path: Path, mesh: Mesh) -> Mesh:
    mesh = mesh.with_faces(np.arange(len(mesh.faces)))
    if bad := int((~np.isfinite(mesh.vertices)).any(1).sum()):
        raise InputError(f"{path} has NaN or infinity at {bad:,} of its vertices. Remove those.")
    return mesh


def _sphere(path: Path, points: np.ndarray) -> tuple[np.ndarray, float]:
    centre = (points.min(0) + points.max(0)) / 2
    radius = float(np.linalg.norm(points - centre, axis=1).max())
    spreads = np.linalg.eigvalsh(np.cov((points - centre).T / (radius or 1), bias=True))
    if not spreads[0] > _FLAT**2 * spreads[2]:
        raise InputError(f"{path} is flat, so it has no inside. Give it a thickness.")
    return centre, radius


def _solid(path: Path, mesh: Mesh, random: np.random.Generator) -> Solid:
    if not Triangles(mesh).area > _FLAT:
        raise InputError(f"The faces of {path} have no area. Use --points, or export it again.")
    return Solid.of(mesh, random)


def _truth(found: Input, settings: ShapeSettings, random: np.random.Generator) -> MeshReference:
    path = settings.truth
    assert path is not None
    mesh = read_shape(path, settings.table, [])
    if not len(mesh.faces):
        raise InputError(f"--truth needs a mesh, and {path} has no faces.")
    mesh = _checked(path, mesh).moved(found.centre, found.radius)
    if not 0.1 < np.linalg.norm(mesh.vertices, axis=1).max() < 10:
        raise InputError(f"--truth {path} lies far from the input. Give both the same units.")
    return MeshReference(_solid(path, mesh, random))


def _usable(path: Path, mesh: Mesh, random: np.random.Generator, notes: list[str]) -> np.ndarray:
    """The indices of distinct points on the surface, in an order that the file's has no say in."""

    def enough(rows: np.ndarray) -> np.ndarray:
        if len(rows) < scan.FEWEST_POINTS:
            raise InputError(
                f"{path} has {len(rows)} usable point(s), and without faces a surface needs at "
                f"least {scan.FEWEST_POINTS}. If it should be a mesh, it may be cut off."
            )
        return rows

    finite = np.flatnonzero(np.isfinite(mesh.vertices).all(1))
    if missing := len(mesh.vertices) - len(finite):
        notes.append(f"Skipped {missing:,} point(s) with a missing coordinate.")
    distinct = finite[np.unique(mesh.vertices[finite], return_index=True, axis=0)[1]]
    rows = enough(random.permutation(distinct)[:_MOST_USED])
    points = mesh.vertices[rows]
    kept = scan.without_strays(points - np.median(points, 0))
    if not kept.all():
        notes.append(f"Skipped {(~kept).sum():,} stray point(s).")
    return enough(rows[kept])


def _from_points(path: Path, mesh: Mesh, random: np.random.Generator, notes: list[str]) -> Input:
    rows = _usable(path, mesh, random, notes)
    if path.suffix.lower() == ".obj" and not len(mesh.faces):
        notes.append(f"{path.name} has no faces, so it is a point cloud; or else it is cut off.")
    given = cloud(mesh.vertices[rows], None if mesh.normals is None else mesh.normals[rows])
    sphere = _sphere(path, given.vertices)
    scanned = None if scan.fill_a_space(given.vertices) else scan.Scan(given.moved(*sphere), notes)
    if not scanned or not (surface := scanned.surface()).area:
        raise InputError(f"The points of {path} do not lie on a surface. Check its columns.")
    about = {"points": len(rows), "spacing": scanned.spacing, "normals": scanned.normals_from}
    about |= scanned.smoothing._asdict() | {"held_out_distance": scanned.noise}
    solid = Solid(surface, _BACKING, random)
    return Input(solid, *sphere, CloudReference(scanned.cloud), about, notes)
