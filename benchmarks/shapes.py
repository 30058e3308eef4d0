"""Signed distances of meshes and scans, beside a grid, a decimated mesh and screened Poisson.

    python benchmarks/shapes.py FOLDER [budget default open clouds growth]

FOLDER has images/kodim13.png, meshes/{armadillo,fandisk,stanford-bunny,teapot,plane_holes}.obj
and points/{parasaurolophus,bun000}.ply. The baselines need pymeshlab. Distances are in radii of
the bounding sphere, and times are CPU seconds of whole commands on one thread.
"""

import resource
import sys
from pathlib import Path

import numpy as np
from harness import SCRATCH, check, finish, fit
from scipy.spatial import KDTree

import inr_cli
from inr_cli.formats.delimited import TableOptions
from inr_cli.formats.meshes import Mesh, read_shape, write_mesh
from inr_cli.surfaces.scores import MeshReference
from inr_cli.surfaces.solid import Solid
from inr_cli.surfaces.triangles import Triangles, libigl, unit

RANDOM = np.random.default_rng(0)
NOISES = (0.0025, 0.005)  # radii


def read(path):
    return read_shape(path, TableOptions(), [])


def cpu_seconds():
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime


def fitted(path, *flags):
    """The report and the model."""
    before, root = cpu_seconds(), SCRATCH / str(RANDOM.random())
    report = fit("shape", path, *flags, "--threads", 1, root=root)
    report["cpu"] = cpu_seconds() - before
    print(
        f"{path.name} {' '.join(str(f) for f in flags if not isinstance(f, Path))}: "
        f"{report['model']['parameters']:,} parameters, {report['cpu']:.1f} s, "
        f"{report['gigabytes']:.2f} GB\n  ours: {text(report['metrics'])}"
    )
    for name, scores in report["baselines"].items():
        print(f"  {name}: {text(scores)}")
    (file,) = root.glob("*/model.safetensors")
    report["surface"] = read(file.with_name("reconstruction.ply"))
    return report, inr_cli.load(file, "cpu", threads=1)


def text(scores):
    return ", ".join(f"{key} {value:.4g}" for key, value in scores.items() if value is not None)


def in_radii(mesh, model):
    return mesh.moved(model.signal.centre, model.signal.radius)


def meshlab(mesh, step, **options):
    import pymeshlab

    meshes = pymeshlab.MeshSet()
    more = {"face_matrix": mesh.faces} if len(mesh.faces) else {"v_normals_matrix": mesh.normals}
    meshes.add_mesh(pymeshlab.Mesh(mesh.vertices, **more))
    meshes.apply_filter(step, **options)
    found = meshes.current_mesh()
    return Mesh(found.vertex_matrix(), found.face_matrix().astype(np.int64))


def budget(folder):
    path = folder / "meshes/armadillo.obj"
    report, model = fitted(path, "--params", "60k")
    mesh, faces = in_radii(read(path), model), int(60_000 / 4.5)  # 1.5 floats and 3 indices a face
    small = meshlab(mesh, "meshing_decimation_quadric_edge_collapse", targetfacenum=faces)
    print(f"  decimated: {text(MeshReference(Solid.of(mesh, RANDOM)).scores(Triangles(small)))}")
    ours, grid = report["metrics"], report["baselines"]["grid"]
    check("IoU", ours["iou"], at_least=0.99)
    check("Chamfer over the grid's", ours["chamfer"] / grid["chamfer"], at_most=0.5)


def field_checks(model, solid):
    centre, radius = model.signal.centre, model.signal.radius
    points = RANDOM.uniform(*np.transpose(model.signal.ranges), (60_000, 3))
    true, found = solid((points - centre) / radius), model.at(points)[:, 0] / radius
    far = np.abs(true) > 0.05
    check("wrong signs beyond 0.05", (true * found <= 0)[far].sum(), at_most=0)
    check("distances within 5%", (np.abs(found / true - 1) < 0.05)[far].mean(), at_least=0.95)
    slopes = model.differentiated("gradient", lambda m: m.at(points[~far]))[:, 0]
    is_unit = np.abs(np.linalg.norm(slopes, axis=1) - 1) < 0.1
    for band in (0.01, 0.02, 0.05):
        share = is_unit[np.abs(true[~far]) < band].mean()
        check(f"gradients of length 1 ± 10% within {band}", share, at_least=0.9)


def default(folder):
    before = cpu_seconds()
    fit("image", folder / "images/kodim13.png", "--threads", 1)
    print(f"kodim13.png: {(picture := cpu_seconds() - before):.1f} s")
    for name in ("armadillo", "fandisk"):
        report, model = fitted(path := folder / f"meshes/{name}.obj")
        solid, surface = Solid.of(in_radii(read(path), model), RANDOM), report["shape"]["surface"]
        check("IoU", report["metrics"]["iou"], at_least=0.995)
        check("time over a default Kodak picture's", report["cpu"] / picture, at_most=3)
        check("GB", report["gigabytes"], at_most=2)
        is_sphere = (surface["closed"], surface["parts"], surface["genus"]) == (True, 1, 0)
        check("closed, in one part, of genus 0", is_sphere, at_least=1)
        volume = surface["volume"] / model.signal.radius**3
        check("error of the volume", abs(volume / solid.whole.volume - 1), at_most=0.003)
        field_checks(model, solid)


def open_meshes(folder):
    for name in ("stanford-bunny", "teapot", "plane_holes"):
        report, model = fitted(path := folder / f"meshes/{name}.obj")
        surface = report["shape"]["surface"]
        check("closed and in one part", surface["closed"] and surface["parts"] == 1, at_least=1)
        points = Solid.of(in_radii(read(path), model), RANDOM).on_surface(30_000, RANDOM)
        distances = Triangles(in_radii(report["surface"], model)).nearest(points)[0]
        check("share of the input within 0.005", (distances < 0.005).mean(), at_least=0.99)


def beside_poisson(path, cloud, truth, *flags):
    """Poisson is at MeshLab's defaults. Where it invents a surface, that is cut off at the distance
    from the points that gives it the best score."""
    report, model = fitted(path, "--truth", truth, *flags)
    reference, cloud = (
        MeshReference(Solid.of(in_radii(read(truth), model), RANDOM)),
        in_radii(cloud, model),
    )
    mesh = meshlab(cloud, "generate_surface_reconstruction_screened_poisson", threads=1)
    gaps = KDTree(cloud.vertices).query(mesh.vertices[mesh.faces].mean(1))[0]
    cuts = (0.005, 0.007, 0.01, 0.02, np.inf)
    trials = [reference.scores(Triangles(mesh.with_faces(gaps < cut))) for cut in cuts]
    best = min(trials, key=lambda scores: scores["chamfer"])
    print(f"  Poisson: {text(best)}\n  Poisson, whole: {text(trials[-1])}")
    check("Chamfer over Poisson's", report["metrics"]["chamfer"] / best["chamfer"], at_most=1.1)


def noisy_points(mesh, count, noise):
    surface, radius = (
        Triangles(mesh),
        np.linalg.norm(
            mesh.vertices - (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2, axis=1
        ).max(),
    )
    points, faces = surface.sample(count, RANDOM)
    points += RANDOM.normal(0, noise * radius, points.shape)
    np.save(path := SCRATCH / f"{count}-points-noise-{noise}.npy", points)
    return path, Mesh(points, mesh.faces[:0], surface.normals[faces])


def clouds(folder):
    scan = read(path := folder / "points/parasaurolophus.ply")
    beside_poisson(path, Mesh(scan.vertices, scan.faces[:0], unit(scan.normals)), path, "--points")
    truth = folder / "meshes/armadillo.obj"
    for noise in NOISES:
        beside_poisson(*noisy_points(read(truth), 20_000, noise), truth)
    report, _ = fitted(folder / "points/bun000.ply")
    points = Triangles(report["surface"]).sample(30_000, RANDOM)[0]
    millimetres = 1000 * Triangles(read(folder / "meshes/stanford-bunny.obj")).nearest(points)[0]
    check("median mm from the bunny", np.median(millimetres), at_most=0.15)


def growth(folder):
    mesh = read(folder / "meshes/armadillo.obj")
    few = meshlab(mesh, "meshing_decimation_quadric_edge_collapse", targetfacenum=34_592)
    many = Mesh(*libigl().upsample(mesh.vertices, mesh.faces))
    meshes = [SCRATCH / f"{len(each.faces)}-faces.ply" for each in (few, many)]
    for path, each in zip(meshes, (few, many), strict=True):
        write_mesh(path, each)
    for paths in (meshes, [noisy_points(mesh, n, NOISES[0])[0] for n in (20_000, 200_000)]):
        small, large = (fitted(path)[0]["cpu"] for path in paths)
        check("time for ten times as many", large / small, at_most=10)


if __name__ == "__main__":
    libigl(1)
    parts = {
        "budget": budget,
        "default": default,
        "open": open_meshes,
        "clouds": clouds,
        "growth": growth,
    }
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
    finish()
