"""Cone beams."""

import signal

import numpy as np
import pytest
import torch

import inr_cli
from inr_cli.runs.listener import Listener
from inr_cli.tomography.fbp import back_projection
from inr_cli.tomography.geometry import Band, ScanGeometry
from inr_cli.tomography.misfit import projector

pytestmark = pytest.mark.usefixtures("no_figures")
TURN = np.arange(24) * 15.0
BEADS = (0, 0, 0, 9, 0.01), (6, 1, 7, 2.5, 0.04), (-5, 4, -6, 2, 0.04), (-1, -7, 5, 2, 0.05)
CONE = {"source_distance": 40, "detector_distance": 40, "pixel_size": 2, "angles": "360"}


def relative(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("turn", [0, 0.03])
def test_projections_of_balls(cpu, balls, turn):
    """With the axis and the middle row off the detector's middle, and views that move."""
    phantom, degrees = balls((2, -3, 1, 32, 1), (-8, 5, 7, 16, 1)), TURN[::5] + 7
    shifts = np.random.default_rng(0).normal(size=(5, 2))
    beam = 88, 45.2, 72, 35.5, 1, 130, True, 43.5 + 3
    tilt = {"pivot": 46.5, "lean": turn, "slant": -turn}
    geometry = ScanGeometry(np.radians(degrees), *beam, shifts=shifts, **tilt)
    volume = torch.from_numpy(phantom.volume(72, 72)).float()
    found = projector(geometry, cpu, Band(range(8, 80), range(88))).forward(volume)
    wanted = phantom.scan(88, 88, degrees, 130, 1.7 + shifts[:, 0], shifts[:, 1], 3, turn)
    assert relative(found.numpy(), wanted) < 0.01


def test_feldkamp_recovers_balls(cpu, balls):
    phantom, degrees = balls(*BEADS), np.arange(90) * 4.0
    geometry = ScanGeometry(np.radians(degrees), 32, 16.5, 32, 15.5, 1, 60, True, 13.5)
    sinogram = torch.from_numpy(phantom.scan(32, 32, degrees, 60, along=1, middle=-2)).float()
    volume = back_projection(sinogram, geometry, cpu, Band(range(4, 28), range(32))).numpy()
    assert relative(volume, phantom.volume(24, 32)) < 0.25
    assert volume[9:14, 14:18, 14:18].mean() == pytest.approx(0.01, rel=0.02)


def test_a_slice_off_the_middle_plane(fit, balls):
    phantom = balls(*BEADS)
    stack, truth = phantom.scan(28, 28, TURN, 40), phantom.volume(28, 28)[22]
    image, run = fit(stack, slice=22, **CONE)
    assert image.shape == (28, 28) and run.report["scan"]["beam"] == "cone"
    fan, run = fit(stack, slice=22, cone=False, align=False, **CONE)
    assert relative(image, truth) < 0.75 * relative(fan, truth) < 0.3
    assert run.report["scan"]["beam"] == "fan"


def test_an_object_that_is_taller_than_the_detector(fit, balls):
    phantom = balls((0, 0, 0, 10, 0.02), (5, 2, 4, 2.5, 0.04))
    run = fit(phantom.scan(12, 28, TURN, 40), slice="all", steps=2, **CONE)[1]
    ends = np.load(run.folder / "pixels.npy")[[0, -1]]
    assert relative(ends, phantom.volume(12, 28)[[0, -1]]) < 0.15


def test_the_middle_row_and_a_turned_camera_are_found(fit, balls):
    stack = balls(*BEADS).scan(28, 28, TURN, 40, middle=2, turn=0.05)
    found = fit(stack, slice="all", steps=2, **CONE)[1].report["scan"]
    assert found["middle_row"] == pytest.approx(15.5, abs=0.4)
    assert (found["lean"], found["slant"]) == pytest.approx((0.05, -0.05), abs=0.01)


class StopInSlab(Listener):
    def progress(self, stage):
        if stage.name.startswith("fit, slab 2") and stage.outcome.steps == 2:
            signal.raise_signal(signal.SIGTERM)


def test_a_simulation_in_slabs_resumes_exactly(saved, balls, tmp_path, monkeypatch):
    monkeypatch.setattr("inr_cli.tasks.ct.slabs._CONE_VOXELS", 1)
    truth = balls((0, 0, 0, 5, 0.5), (3, 2, 4, 2, 0.5)).volume(16, 16)
    beam = {"source_distance": 20, "detector_distance": 0, "views": 10, "simulate": True}
    path, options = saved(truth), beam | {"slice": "all", "steps": 100, "threads": 1}
    with pytest.raises(KeyboardInterrupt):
        inr_cli.fit("ct", path, out=tmp_path / "cut", listener=StopInSlab(), **options)
    resumed, whole = (
        inr_cli.fit("ct", path, out=tmp_path / x, **options) for x in ("cut", "whole")
    )
    assert resumed.report["metrics"] == whole.report["metrics"]
    assert whole.report["metrics"]["psnr"] > whole.report["baselines"]["fbp"]["psnr"] + 6
    assert np.load(whole.folder / "sinogram.npy").shape[:2] == (10, 16)


def flags(**changes):
    return [
        x for key, value in (CONE | changes).items() for x in (f"--{key}".replace("_", "-"), value)
    ]


def test_a_preview(inrfit, saved, balls):
    stack = saved(balls(*BEADS).scan(28, 28, TURN, 40, along=1))
    report = inrfit("ct", stack, *flags(slice=20), "--preview", "--json").report
    assert report["scan"]["beam"] == "cone" and report["centers"][3] == pytest.approx(14.5, abs=0.2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"source_distance": 8, "detector_distance": 8}, "source lies inside"),
        ({"source_distance": 0.04, "detector_distance": 0.04}, "in one unit"),
        ({"source_distance": 4e4, "detector_distance": 4e4}, "opposite rays agree only"),
        ({"angles": "0:360:5"}, "72 angles for 60 views"),
    ],
    ids=["inside", "metres", "micrometres", "angles"],
)
def test_a_wrong_geometry_is_named(inrfit, saved, balls, changes, cause):
    stack = saved(balls(*BEADS).scan(28, 28, np.arange(60) * 6.0, 40))
    done = inrfit("ct", stack, *flags(slice="all", steps=1, **changes))
    assert done.code == 2 and cause in " ".join(done.err.split())
