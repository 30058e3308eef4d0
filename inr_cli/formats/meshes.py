"""Triangle meshes and point clouds: OBJ, PLY, STL, OFF and GLB; and for points, any table."""

import io
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from inr_cli.errors import InputError, needs_extra
from inr_cli.formats import limits
from inr_cli.formats.delimited import Column, TableOptions
from inr_cli.formats.files import decoding, first_bytes, require_stored, write_bytes
from inr_cli.formats.kinds import identify, wrong_kind
from inr_cli.formats.tables import check_table, read_table
from inr_cli.formats.text import read_text

MESH_SUFFIXES = (".ply", ".obj", ".stl", ".glb")  # that are written
_HEAD = 1 << 16  # bytes
_STL_HEADER, _STL_FACE = 84, 50  # bytes
_NORMAL_NAMES = ("nx", "normalx", "xnormal", "normal0", "normals0")
_COARSEST = 0.01  # of an edge, between two float32 numbers


class Mesh(NamedTuple):
    vertices: np.ndarray  # [vertices, 3], float64
    faces: np.ndarray  # [faces, 3], int64; a point cloud has none
    normals: np.ndarray | None = None  # [vertices, 3], of any length

    def moved(self, centre: np.ndarray, radius: float) -> "Mesh":
        """In the coordinates in which that sphere is the unit sphere."""
        return self._replace(vertices=(self.vertices - centre) / radius)

    def with_faces(self, which: np.ndarray) -> "Mesh":
        """Only these faces, and only the vertices that they use."""
        faces, used = self.faces[which], np.zeros(len(self.vertices), bool)
        used[faces] = True
        return Mesh(self.vertices[used], (used.cumsum() - 1)[faces])


def cloud(points: np.ndarray, normals: np.ndarray | None = None) -> Mesh:
    return Mesh(points, np.zeros((0, 3), np.int64), normals)


def _trimesh(path: Path) -> Any:
    return needs_extra("trimesh", "shapes", f"{path.name} is a mesh file")


def _format(path: Path) -> str:
    """Only OBJ and binary STL have no signature."""
    start = first_bytes(path, _HEAD).removeprefix(b"\xef\xbb\xbf")
    signatures = {"ply": rb"ply\s", "glb": rb"glTF", "off": rb"(#.*\n|\s)*[CN]*OFF\s"}
    found = (name for name, signature in signatures.items() if re.match(signature, start))
    suffix = path.suffix.lower()[1:]
    return next(found, suffix if suffix in ("obj", "off") else "stl")


def _stl_faces(path: Path, start: bytes) -> int | None:
    """What a binary file declares. Its header too may begin with 'solid'."""
    count = int.from_bytes(start[_STL_HEADER - 4 : _STL_HEADER], "little")
    is_text = b"facet" in start.lower() and b"\0" not in start
    is_whole = path.stat().st_size == _STL_HEADER + _STL_FACE * count
    return None if is_text and not is_whole else count


def _declared(path: Path) -> dict[str, int]:
    """The counts in a header: of 'vertex', 'face' and any other element."""
    start, kind = first_bytes(path, _HEAD), _format(path)
    if kind == "ply":
        elements = re.findall(rb"element\s+(\w+)\s+(\d+)", start.partition(b"end_header")[0])
        return {name.decode(): int(count) for name, count in elements}
    if kind == "off" and (found := re.search(rb"OFF(?:#.*|\s)+(\d+)\s+(\d+)", start)):
        return {"vertex": int(found[1]), "face": int(found[2])}
    count = _stl_faces(path, start) if kind == "stl" else None
    if count is not None:
        with decoding(path, "STL"):
            require_stored(_STL_HEADER + _STL_FACE * count, path.stat().st_size)
    return {} if count is None else {"face": count}


def _check_counts(path: Path, vertices: int, faces: int) -> None:
    limits.check(path, faces, limits.MESH_FACES, "faces", "Decimate it first.")
    if not faces:
        limits.check(path, vertices, limits.CLOUD_POINTS, "points", "Thin it out.")


def check_shape(path: Path, options: TableOptions) -> None:
    """Refuse a file that is too large, without parsing it."""
    if identify(path) != "mesh":
        return check_table(path, options, limits.CLOUD_POINTS)
    limits.check(path, path.stat().st_size, limits.MESH_BYTES, "bytes", "Decimate it first.")
    declared = _declared(path)
    _check_counts(path, declared.get("vertex", 0), declared.get("face", 0))


def read_shape(path: Path, options: TableOptions, notes: list[str]) -> Mesh:
    """A mesh or a point cloud, as the file has it."""
    check_shape(path, options)
    if identify(path) in ("table", "unknown", "npy", "npz"):
        return _from_table(path, options, notes)
    if identify(path) != "mesh":
        raise wrong_kind(path, "a mesh or a point cloud", "Give OBJ, PLY, STL, OFF or GLB.")
    trimesh, kind = _trimesh(path), _format(path)
    with decoding(path, kind.upper()), warnings.catch_warnings(action="ignore"):
        data = io.BytesIO(_whole(path, kind))  # without a name, it leads to no other file
        mesh = _from_ply(trimesh, data) if kind == "ply" else _from_scene(trimesh, data, kind)
        if len(mesh.faces) < (declared := _declared(path).get("face", 0)):
            raise ValueError(f"it has {len(mesh.faces):,} of {declared:,} faces")
        if len(mesh.faces) and not 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.vertices):
            raise ValueError("a face names a vertex that it lacks")
    _check_counts(path, len(mesh.vertices), len(mesh.faces))
    return mesh


def _whole(path: Path, kind: str) -> bytes:
    """The file, with text as the library expects it. That reads a cut-off one without a word."""
    start = first_bytes(path, _HEAD)
    if kind == "glb":
        require_stored(int.from_bytes(start[8:12], "little"), path.stat().st_size)
        if re.search(rb"draco_mesh_compression|meshopt_compression", data := path.read_bytes()):
            raise InputError(f"{path} has compressed meshes. Export it without compression.")
        return data
    if kind == "stl" and (count := _stl_faces(path, start)) is not None:
        return first_bytes(path, _STL_HEADER + _STL_FACE * count)
    if kind == "ply" and not re.search(rb"format\s+ascii", start):
        return path.read_bytes()
    text = re.sub(r"\s*\n\s*", "\n", read_text(path, limits.MESH_BYTES).strip().replace("\t", " "))
    if kind in ("obj", "off"):
        text = re.sub(r"^#.*\n| *#.*", "", text, flags=re.MULTILINE).strip()
    last, body = text.rpartition("\n")[2].split(), text.partition("end_header")[2]
    if kind == "ply" and body.count("\n") < sum(_declared(path).values()):
        raise ValueError("it has fewer lines than its header declares")
    if kind == "stl" and not "".join(last).lower().startswith("endsolid"):
        raise ValueError("it does not end with 'endsolid'")
    if kind == "obj" and last[:1] in (["f"], ["v"]) and len(last) < 4:
        raise ValueError("its last line is incomplete")
    return f"{text}\n".encode()


def _from_ply(trimesh: Any, data: io.BytesIO) -> Mesh:
    """The library's own point clouds drop their normals."""
    found = trimesh.exchange.ply.load_ply(data, fix_texture=False, skip_materials=True)
    vertices = np.asarray(found.get("vertices", ()), float).reshape(-1, 3)
    faces, normals = found.get("faces"), found.get("vertex_normals")
    faces = () if faces is None else trimesh.geometry.triangulate_quads(faces)
    normals = None if normals is None else np.asarray(normals, float)
    return Mesh(vertices, np.asarray(faces, np.int64).reshape(-1, 3), normals)


def _from_scene(trimesh: Any, data: io.BytesIO, kind: str) -> Mesh:
    """Every part, in its place. Beside meshes, points and lines are left out."""
    scene = trimesh.load_scene(data, file_type=kind, process=False, skip_materials=True)
    parts = [
        (scene.geometry[name], m) for m, name in map(scene.graph.get, scene.graph.nodes_geometry)
    ]
    meshes = [(part, place) for part, place in parts if len(getattr(part, "faces", ()))]
    vertices, faces = [np.zeros((0, 3))], [np.zeros((0, 3), np.int64)]
    for part, place in meshes or parts:
        faces.append(getattr(part, "faces", faces[0]).reshape(-1, 3) + sum(map(len, vertices)))
        vertices.append(np.reshape(part.vertices, (-1, 3)) @ place[:3, :3].T + place[:3, 3])
    return Mesh(np.concatenate(vertices), np.concatenate(faces).astype(np.int64))


def _from_table(path: Path, options: TableOptions, notes: list[str]) -> Mesh:
    """Columns named x, y and z, or else the first three; and normals, by name or by their look."""

    def numbers(columns: list[Column]) -> list[Column]:
        numeric = [column for column in columns if column.content == "number"]
        return numeric if len(numeric) >= 3 else columns

    table = read_table(path, options, names=("points", "vertices", "xyz"), choose=numbers)
    notes += table.notes
    values = table.values
    if table.row_shape and table.row_shape[-1] in (3, 6):  # a range image
        values = values.reshape(-1, table.row_shape[-1])
    names = [re.sub(r"\(.*|\[.*|[\W_]", "", name).casefold() for name in table.columns or ()]
    if not 3 <= values.shape[1] <= limits.CLOUD_COLUMNS:
        raise InputError(
            f"{path} has {values.shape[1]:,} column(s) of numbers. "
            "Give a row for each point: x, y, z, and perhaps its normal."
        )
    xyz = [names.index(axis) for axis in "xyz"] if {*"xyz"} <= {*names} else [0, 1, 2]
    for first in _NORMAL_NAMES:
        wanted = [first.replace("x", axis).replace("0", str(k)) for k, axis in enumerate("xyz")]
        if {*wanted} <= {*names}:
            return cloud(values[:, xyz], values[:, [names.index(name) for name in wanted]])
    others = np.delete(values, xyz, 1)
    triples = [others[:, k : k + 3] for k in range(others.shape[1] - 2)]
    unit = [t for t in triples if np.nanmedian(np.abs(np.linalg.norm(t, axis=1) - 1)) < 0.01]
    signed = [triple for triple in triples if (triple < 0).any()]  # unlike colours
    return cloud(values[:, xyz], next(iter(unit + signed), None))


def write_mesh(path: Path, mesh: Mesh) -> list[str]:
    """In the format that the suffix names. Returns notes on what that cannot hold."""
    suffix, vertices = path.suffix.lower(), mesh.vertices
    edge = np.linalg.norm(np.diff(vertices[mesh.faces[:1000, :2]], axis=1), axis=2).mean()
    is_rounded = np.spacing(np.float32(np.abs(vertices).max())) > _COARSEST * edge
    if suffix == ".ply":
        write_bytes(path, _as_ply(mesh, "double" if is_rounded else "float"))
        return []
    options = (
        {"digits": max(1, 5 - int(np.log10(edge))), "header": None} if suffix == ".obj" else {}
    )
    whole = _trimesh(path).Trimesh(vertices, mesh.faces, process=False)
    data = whole.export(file_type=suffix[1:], **options)
    write_bytes(path, data.encode() if isinstance(data, str) else data)
    note = f"{path.name} holds float32, too coarse so far from the origin. Use .ply or .obj."
    return [note] if is_rounded and suffix != ".obj" else []


def _as_ply(mesh: Mesh, number: str) -> bytes:
    """The library writes only floats, which cannot hold a surveyed place."""
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(mesh.vertices)}",
        *(f"property {number} {axis}" for axis in "xyz"),
        f"element face {len(mesh.faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("vertices", "<i4", 3)])
    faces["count"], faces["vertices"] = 3, mesh.faces
    vertices = mesh.vertices.astype("<f8" if number == "double" else "<f4")
    return "\n".join(lines).encode() + vertices.tobytes() + faces.tobytes()
