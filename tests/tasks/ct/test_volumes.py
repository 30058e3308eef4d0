"""Stacks, folders of radiographs, and whole volumes."""

import signal

import h5py
import numpy as np
import pytest
import tifffile

import inr_cli
from inr_cli.formats.models import read_model
from inr_cli.runs.listener import Listener
from inr_cli.runs.resolve import resolve
from inr_cli.tasks.ct.scan import measure

DEGREES = np.arange(24) * 7.5
BEAM = np.linspace(3000, 3600, 32) * np.linspace(1, 1.2, 10)[:, None]


@pytest.fixture
def cone(discs):
    """Its ten slices, and their sinograms (views, rows, bins)."""
    cuts = [discs((1, -1, 7 + z / 2, 0.04), (4, 2, 2.5, 0.05)) for z in range(10)]
    return np.stack([c.picture(32) for c in cuts]), np.stack([c.scan(32, DEGREES) for c in cuts], 1)


@pytest.fixture
def folder(cone, tmp_path):
    (tmp_path / "scan" / "darks").mkdir(parents=True)
    frames = {f"view{k}": BEAM * np.exp(-view) for k, view in enumerate(cone[1])}
    for name, frame in (frames | {"flat_0": BEAM, "flat_1": BEAM, "darks/0": 0 * BEAM}).items():
        tifffile.imwrite(tmp_path / "scan" / f"{name}.tif", np.uint16(100.5 + frame))
    return tmp_path / "scan"


def read(path, **settings):
    return measure(path, resolve("ct", None, {"slice": "all"} | settings), None)


@pytest.mark.parametrize("angles", [None, "0:180:7.5"])
@pytest.mark.parametrize("rows_first", [False, True])
def test_a_stack_in_either_order(saved, cone, rows_first, angles):
    stack = cone[1].swapaxes(0, 1) if rows_first else cone[1]
    scan = read(saved(stack), angles=angles, slice="2:9")
    np.testing.assert_allclose(scan.sinogram, cone[1][:, 2:9], atol=1e-6)
    assert (scan.findings.values["layout"] == "rows-views-bins") == rows_first


def test_nxtomo(cone, tmp_path):
    views = BEAM * np.exp(-cone[1])
    frames = 100 + np.stack([0 * BEAM, BEAM, *views, 7 * BEAM, BEAM])
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        file["entry/control/data"], file["entry/instrument/detector/data"] = np.ones(28), frames
        file["entry/instrument/detector/image_key"] = [2, 1, *[0] * 24, 3, 1]
        file["entry/sample/rotation_angle"] = np.radians([0, 0, *DEGREES, 0, 0])
        file["entry/sample/rotation_angle"].attrs["units"] = np.bytes_("rad")
    scan = read(tmp_path / "a.nxs")
    np.testing.assert_allclose(scan.sinogram, cone[1], atol=1e-6)
    np.testing.assert_allclose(np.degrees(scan.geometry.angles), DEGREES)


@pytest.mark.parametrize(("pitch", "unit"), [(6.5, "µm"), (6.5e-6, "m"), (6.5, "microns")])
def test_a_parallel_beamlines_distance_and_units(cone, tmp_path, pitch, unit):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = cone[1], DEGREES
        file["measurement/detector_distance"], file["measurement/pixel_size"] = 50.0, pitch
        file["measurement/pixel_size"].attrs["units"] = unit
    found = read(tmp_path / "a.h5").findings.values
    assert found["beam"] == "parallel"
    assert found["picture"] == {"size": 32, "pixel": pytest.approx(0.0065), "unit": "mm"}


def test_a_folder_is_read_in_counting_order_with_its_flats_and_darks(folder, cone):
    np.testing.assert_allclose(read(folder).sinogram, cone[1], atol=1e-3)
    for k, angle in enumerate(DEGREES / 30):  # 0.25 comes before 0.5
        (folder / f"view{k}.tif").rename(folder / f"at_{angle:g}.tif")
    (folder / "darks").rename(folder / "closed")
    np.testing.assert_allclose(read(folder, dark=folder / "closed").sinogram, cone[1], atol=1e-3)


DAMAGE = {
    "view4.tif and view6.tif": lambda folder: (folder / "view5.tif").unlink(),
    "view0.tif has shape": lambda folder: tifffile.imwrite(folder / "view0.tif", BEAM[1:]),
    "view9.tif is damaged": lambda folder: (folder / "view9.tif").write_bytes(
        (folder / "view9.tif").read_bytes()[:400]
    ),
    "photo.tif is not named": lambda folder: tifffile.imwrite(folder / "photo.tif", BEAM),
    "view03.tif": lambda folder: tifffile.imwrite(folder / "view03.tif", BEAM),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_view_is_named(inrfit, folder, message):
    DAMAGE[message](folder)
    done = inrfit("ct", "--projections", folder, "--angles", 180)
    assert done.code == 2 and message in done.err


def test_radiographs_are_not_taken_for_sinograms(inrfit, folder, cone, tmp_path, no_figures):
    done = inrfit("ct", folder)
    assert done.code == 2 and "--projections" in done.err
    (tmp_path / "sinograms").mkdir()
    for row in range(0, 10, 3):
        np.save(tmp_path / "sinograms" / f"{row}.npy", cone[1][:, row])
    assert inrfit("ct", "sinograms", "--steps", 30, "--threads", 1).code == 0


def test_a_preview_sweeps_the_centre_and_fits_nothing(inrfit, folder, tmp_path):
    report = inrfit("ct", "--projections", folder, "--preview", "--json", "--out", "look").report
    assert report["centers"][3] == pytest.approx(15.5, abs=0.1) and len(report["centers"]) == 7
    assert [path.name for path in (tmp_path / "look").glob("[!.]*")] == ["preview.png"]


def test_a_volume_in_slabs(inrfit, folder, cone, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("inr_cli.tasks.ct.slabs._SLAB_VOXELS", 4 * 32 * 32)
    flags = "--slice", "1:10", "--steps", 160, "--truth", saved(cone[0], "truth.npy"), "--json"
    report = inrfit("ct", "--projections", folder, *flags, "--out", "run", "--threads", 1).report
    volume, model = np.load("run/reconstruction.npy"), inr_cli.load("run")
    assert volume.shape == (9, 32, 32) and np.abs(volume - cone[0][1:]).mean((1, 2)).max() < 1e-3
    assert report["metrics"]["psnr"] > report["baselines"]["fbp"]["psnr"] + 3
    np.testing.assert_array_equal(tifffile.imread("run/reconstruction.tif"), volume)
    np.testing.assert_array_equal(model.render(), volume)
    assert model.at([[19, 13, 7]])[0, 0] == pytest.approx(volume[7, 13, 19], abs=1e-6)
    assert model.render(scale=2, crop=(4, 4, 8, 6)).shape == (9, 12, 16)


class StopIn(Listener):
    def __init__(self, name):
        self.name, self.seen = name, []

    def progress(self, stage):
        self.seen.append(stage.name)
        later = any("slab 1" in name for name in self.seen)
        if self.name and later and stage.name.startswith(self.name) and stage.outcome.steps == 2:
            self.name = None
            signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("stage", ["pixel TV", "fit, slab 2"])
def test_a_volume_resumes_exactly(saved, cone, tmp_path, monkeypatch, no_figures, stage):
    monkeypatch.setattr("inr_cli.tasks.ct.slabs._SLAB_VOXELS", 8 * 32 * 32)
    path, options = saved(cone[1]), {"slice": "all", "steps": 10, "threads": 1}
    with pytest.raises(KeyboardInterrupt):
        inr_cli.fit("ct", path, out=tmp_path / "cut", listener=StopIn(stage), **options)
    watcher = StopIn(None)
    resumed = inr_cli.fit("ct", path, out=tmp_path / "cut", listener=watcher, **options)
    whole = inr_cli.fit("ct", path, out=tmp_path / "whole", **options)
    assert "validation, slab 1 of 2" not in watcher.seen
    assert (resumed.report["steps"], resumed.report["metrics"]) == (20, whole.report["metrics"])
    a, b = read_model(resumed.folder).tensors, read_model(whole.folder).tensors
    assert all(a[key].equal(b[key]) for key in b)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--slice", "4:11"], "10 slice(s)"),
        (["--slice", "5:5"], "10 slice(s)"),
        (["--slice", "some"], "A:B"),
        (["--middle-row", 4], "is for a cone beam"),
        (["--projections", "."], "either"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests(inrfit, saved, cone, flags, cause):
    done = inrfit("ct", saved(cone[1]), *flags)
    assert done.code == 2 and cause in done.err


def test_a_saved_volume_renders_as_it_did(fixtures):
    model = inr_cli.load(fixtures / "v2" / "ct-volume.safetensors")
    volume = np.load(fixtures / "v2" / "ct-volume.npy")
    np.testing.assert_allclose(model.render(), volume, atol=1e-4 * volume.max())
    assert model.at([[9, 6, 5]])[0, 0] == pytest.approx(volume[5, 6, 9], rel=1e-3)
