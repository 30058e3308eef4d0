from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

import inr_cli
from inr_cli.fields.models import MODELS
from inr_cli.formats.meshes import write_mesh
from inr_cli.kernels.compute import select
from inr_cli.loop import Limits, run
from inr_cli.runs.resolve import resolve
from inr_cli.tasks.shape.job import ShapeJob
from inr_cli.tasks.shape.task import TASK

PLACE, SIZE = np.array([5e5, 4e6, 300]), 2.0  # as a survey has it
SMALL = {"params": 9000, "tile_steps": 12, "resolution": 64}


@pytest.fixture(scope="module")
def file(torus, tmp_path_factory):
    path, mesh = tmp_path_factory.mktemp("shape") / "torus.ply", torus.mesh()
    write_mesh(path, mesh._replace(vertices=PLACE + SIZE * mesh.vertices))
    return path


@pytest.fixture(scope="module")
def fitted(file):
    return inr_cli.fit("shape", file, out=file.parent / "run", **SMALL)


def test_the_field_is_the_distance_in_the_files_units_and_place(fitted, torus):
    model, points = fitted.load(), np.random.default_rng(0).uniform(-1, 1, (2000, 3)) * [1, 1, 0.4]
    true, found = torus.distance(points), model.at(PLACE + SIZE * points)[:, 0] / SIZE
    assert np.abs(found - true).mean() < 0.003 and (true * found > 0)[np.abs(true) > 0.01].all()
    near = PLACE + SIZE * points[np.abs(true) < 0.1]
    slopes = model.differentiated("gradient", lambda m: m.at(near))[:, 0]
    assert np.quantile(np.abs(np.linalg.norm(slopes, axis=1) - 1), 0.9) < 0.1
    np.testing.assert_allclose(
        model.module()(torch.tensor(near)).detach(), model.at(near), atol=1e-5
    )


def test_the_report_describes_the_file_that_was_written(fitted, torus):
    report, mesh = fitted.report, trimesh.load(fitted.folder / "reconstruction.ply", process=False)
    mesh.vertices -= PLACE
    surface, metrics = report["shape"]["surface"], report["metrics"]
    assert mesh.is_watertight and mesh.euler_number == 0 and surface["genus"] == 1
    assert surface["volume"] == pytest.approx(mesh.volume, rel=1e-6)
    assert mesh.volume == pytest.approx(torus.volume * SIZE**3, rel=0.02)
    off = np.abs(torus.distance(mesh.vertices / SIZE)).mean()
    assert metrics["chamfer"] < 2 * off < 0.004 and metrics["iou"] > 0.985
    assert metrics["chamfer"] < report["baselines"]["grid"]["chamfer"]
    assert report["model"]["parameters"] <= SMALL["params"] and not report["warnings"]


@pytest.mark.parametrize("suffix", [".obj", ".ply"])
def test_a_level_is_an_offset_surface(inrfit, fitted, torus, suffix):
    done = inrfit("render", fitted.folder, "--out", f"a{suffix}", "--level", 0.2, "--scale", 0.6)
    points = (trimesh.load(f"a{suffix}").vertices - PLACE) / SIZE
    assert done.code == 0 and np.abs(torus.distance(points) - 0.1).max() < 0.015


@pytest.mark.parametrize(
    ("flags", "code", "text"),
    [
        ("a.stl --scale 0.3", 0, "float32"),
        ("a.ply --level 99", 2, "nowhere crosses"),
        ("a.npy --level 0", 2, "Name the file"),
        ("a.ply --scale 1000", 2, "limit"),
        ("a.ply --size 9x9", 2, "each axis"),
    ],
)
def test_what_render_says_of_a_surface(inrfit, fitted, monkeypatch, flags, code, text):
    monkeypatch.setattr("inr_cli.formats.limits.SURFACE_FACES", 100_000)
    done = inrfit("render", fitted.folder, "--out", *flags.split())
    assert done.code == code and text in done.err


def test_a_volume_gives_its_isosurface_in_its_own_space(inrfit):
    import nibabel

    affine = np.array([[-2.0, 0, 0, 30], [0, 0, 3, -10], [0, 1.5, 0, 5], [0, 0, 0, 1]])
    places = np.moveaxis(np.indices((14, 18, 10)), 0, -1) @ affine[:3, :3].T + affine[:3, 3]
    centre = places.mean((0, 1, 2))
    values = 200 - np.square(places - centre).sum(-1)
    nibabel.save(nibabel.Nifti1Image(values.astype(np.float32), affine), "ball.nii")
    assert inrfit("volume", "ball.nii", "--params", 900, "--out", "run", "--no-figure").code == 0
    assert inrfit("render", "run", "--out", "ball.glb", "--level", 100, "--scale", 3).code == 0
    mesh = trimesh.load("ball.glb", force="mesh")
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices - centre, axis=1), 10, atol=0.3)
    assert mesh.volume == pytest.approx(4000 * np.pi / 3, rel=0.03)


def test_no_surface_is_invented_behind_an_open_scan(inrfit, torus):
    points = torus.points(3000, 0.002)[0]
    points = points[points[:, 2] > 0.05]
    np.savetxt("top.xyz", np.r_[points, points[:300], [[0, 0, 2], [np.nan] * 3]])
    flags = [f"--set={key}={value}" for key, value in SMALL.items()]
    report = inrfit("shape", "top.xyz", *flags, "--out", "run", "--json", "--no-figure").report
    assert len(report["warnings"]) == 2 and report["shape"]["input"]["points"] <= len(points)
    inrfit("render", "run", "--out", "finer.ply", "--scale", 1.3)
    for name in ("run/reconstruction.ply", "finer.ply"):
        mesh = trimesh.load(name)
        assert np.abs(torus.distance(mesh.vertices)).max() < 0.04 and mesh.vertices[:, 2].min() > 0
        assert mesh.area > 0.85 * 4 * np.pi * 0.7 * 0.3 * np.arccos(0.05 / 0.3)
    above, below = inr_cli.load("run").at([[0.7, 0, 0.35], [0.7, 0, 0.285]])[:, 0]
    assert above == pytest.approx(0.05, abs=0.01) and below < 0


class Training:
    """Stops after so many moments, or resumes from there."""

    def __init__(self, moments=None, state=None):
        self.moments, self.state = moments, state

    def run(self, learner, limits, *_, **__):
        if self.state:
            learner.load_state_dict(self.state)
        turns = iter(range(1, 99))
        outcome = run(
            learner, Limits(limits.steps), interrupted=lambda: next(turns) == self.moments
        )
        self.state = learner.state_dict()
        return outcome


def model_of(job, training):
    job.fit(training)
    return job.stored()


def test_a_fit_stopped_within_a_level_resumes_exactly(file, monkeypatch):
    monkeypatch.setattr("inr_cli.fitting.distance.levels._TILES_AT_ONCE", 3)
    job = ShapeJob(file, resolve("shape", None, {"params": 2000, "tile_steps": 2}), select("cpu"))
    whole, part = model_of(job, Training()), model_of(job, stopped := Training(2))
    resumed = model_of(job, Training(state=stopped.state))
    assert len(part.tensors["tiles"]) == 3 < len(whole.tensors["tiles"])
    assert all(torch.equal(resumed.tensors[name], each) for name, each in whole.tensors.items())


@pytest.mark.parametrize(
    "options", [*({"model": name} for name in MODELS), {"single": True}], ids=str
)
def test_every_model_learns_the_distance(file, torus, options):
    settings = resolve("shape", None, {"params": 900, "tile_steps": 8, "steps": 80} | options)
    job = ShapeJob(file, settings, compute := select("cpu"))
    stored = model_of(job, Training())
    model, points = TASK.open(stored, compute), torus.points(500, 0.03)[0]
    errors = model.at(PLACE + SIZE * points)[:, 0] / SIZE - torus.distance(points)
    assert model.field.parameters <= 900 and np.abs(errors).mean() < 0.06


def test_a_folder_is_a_batch_and_models_compare(inrfit, torus):
    write_mesh(Path("in/a.stl"), torus.mesh(16, 8))
    flags = ("--params", 500, "--set", "tile_steps=8", "--set", "resolution=16", "--no-figure")
    assert inrfit("shape", "in", *flags).code == 0
    assert "chamfer" in Path("runs/results.csv").read_text()
    done = inrfit(
        "compare", "shape", "in", "--models", "lrnn,siren", "--seeds", 1, *flags, "--json"
    )
    assert [0 < row["chamfer"] < 0.1 for row in done.report["models"]] == [True, True]
