from pathlib import Path

import numpy as np
import pytest
import trimesh

from inr_cli.formats.delimited import TableOptions
from inr_cli.formats.meshes import Mesh, read_shape, write_mesh

BALL = trimesh.creation.icosphere(2)
EXPORTS = {
    "a.obj": {},
    "a.off": {},
    "a.glb": {},
    "a.ply": {},
    "a.stl": {},
    "text.ply": {"encoding": "ascii"},
    "text.stl": {"file_type": "stl_ascii"},
}
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 {}\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 3 1 {}\n"
PLY = "ply\nformat ascii 1.0\nelement vertex {}\n" + "".join(f"property float {x}\n" for x in "xyz")


def read(path):
    return read_shape(Path(path), TableOptions(), [])


def volume(mesh):
    return np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6


@pytest.mark.parametrize("name", EXPORTS)
def test_each_format_is_read_and_a_cut_off_file_is_refused(inrfit, name):
    BALL.export(name, **EXPORTS[name])
    assert volume(read(name)) == pytest.approx(BALL.volume, rel=1e-5)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data.rpartition(b" ")[0] if name == "a.obj" else data[:-200])
    done = inrfit("shape", name)
    assert done.code == 2 and "cut off" in done.err


@pytest.mark.parametrize("name", ["a.obj", "a.off", "text.ply", "text.stl"])
def test_text_as_windows_saves_it(tmp_path, name):
    BALL.export(path := tmp_path / name, **EXPORTS[name])
    text = path.read_text().replace("\n", " \r\n") + "\r\n\r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    assert volume(read(path)) == pytest.approx(BALL.volume, rel=1e-5)


def test_the_parts_of_a_scene_keep_their_places(tmp_path):
    scene = trimesh.Scene()
    for x in (0, 10):
        scene.add_geometry(BALL, transform=trimesh.transformations.translation_matrix([x, 0, 0]))
    scene.export(tmp_path / "a.glb")
    mesh = read(tmp_path / "a.glb")
    assert mesh.vertices[:, 0].max() == pytest.approx(11)
    assert volume(mesh) == pytest.approx(2 * BALL.volume, rel=1e-5)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".stl", ".glb"])
@pytest.mark.parametrize("size", [1e-9, 1e4])
def test_what_is_written_reads_back(tmp_path, suffix, size):
    assert not write_mesh(tmp_path / f"a{suffix}", Mesh(size * BALL.vertices, BALL.faces))
    assert volume(read(tmp_path / f"a{suffix}")) / size**3 == pytest.approx(BALL.volume, rel=1e-4)


@pytest.mark.parametrize(
    ("header", "order", "has_normals"),
    [
        ("", "pn", True),
        ("", "pc", False),
        ("", "pcn", True),
        ("Nx,Ny,Nz,R,G,B,X (mm),Y (mm),Z (mm)", "ncp", True),
    ],
)
def test_a_table_s_normals_are_told_from_its_colours(tmp_path, header, order, has_normals):
    parts = {"p": 7 * BALL.vertices, "n": BALL.vertices, "c": 255 * np.abs(BALL.vertices)}
    table = np.hstack([parts[key] for key in order])
    np.savetxt(tmp_path / "a.xyz", table, delimiter=",", header=header, comments="")
    points, _, normals = read(tmp_path / "a.xyz")
    assert np.allclose(points, parts["p"])
    assert np.allclose(normals, parts["n"]) if has_normals else normals is None


def test_a_cloud_in_ply_keeps_its_normals(tmp_path):
    rows = "".join("{} {} {} {} {} {}\n".format(*v, *-v) for v in BALL.vertices)
    normals = "".join(f"property float n{x}\n" for x in "xyz")
    (tmp_path / "a.ply").write_text(f"{PLY.format(len(BALL.vertices))}{normals}end_header\n{rows}")
    np.testing.assert_allclose(read(tmp_path / "a.ply").normals, -BALL.vertices, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.obj", "# nothing\n", "empty"),
        ("a.ply", PLY.format(0) + "end_header\n", "empty"),
        ("a.obj", TETRAHEDRON.format(0, 4), "flat"),
        ("a.obj", TETRAHEDRON.format("nan", 4), "NaN"),
        ("a.obj", TETRAHEDRON.format(1, 9), "cut off"),
        ("a.obj", TETRAHEDRON.partition("f")[0].format(1), "at least 50"),
        ("a.ply", PLY.format(10**8) + "end_header\n", "the limit is 5,000,000"),
        ("a.csv", "x,y\n1,2\n3,4\n", "2 column"),
    ],
)
def test_a_refusal_names_its_cause(inrfit, name, text, cause):
    Path(name).write_text(text)
    done = inrfit("shape", name)
    assert done.code == 2 and cause in done.err and not Path("runs").exists()


def test_points_that_fill_a_space_are_no_surface_and_a_mesh_is_no_picture(inrfit):
    np.save("a.npy", np.random.default_rng(0).random((1500, 3)))
    BALL.export("a.ply")
    assert "not lie on a surface" in inrfit("shape", "a.npy", "--steps", 1).err
    assert "inrfit shape" in inrfit("image", "a.ply").err
