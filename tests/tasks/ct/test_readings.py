"""Readings that are missing or few, and MRC files."""

import mrcfile
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.runs.resolve import resolve
from inr_cli.tasks.ct.scan import measure
from inr_cli.tomography.cleaning import dead_bins

pytestmark = pytest.mark.usefixtures("no_figures")
BODY = (2, -1, 15, 0.02), (6, 4, 4, 0.03), (-5, -5, 3, 0.04)
HALF, TILTS = np.arange(60) * 3.0, np.linspace(-60, 60, 21)


def test_missing_readings_are_left_out(fit, discs):
    phantom, random = discs(*BODY), np.random.default_rng(0)
    counts = np.exp(-phantom.scan(48, HALF)) + random.normal(0, 0.002, (60, 48))
    whole = fit(counts, angles="180")[0]
    counts[random.random(counts.shape) < 0.05] = np.nan
    counts[7], counts[20:30, 20:34] = np.nan, np.inf  # filling these would be far off
    image, run = fit(counts, angles="180")
    assert run.report["scan"]["missing"] == np.sum(~np.isfinite(counts))
    assert phantom.error(image) < 1.25 * phantom.error(whole)


@pytest.mark.parametrize(("photons", "density"), [(10, 2), (3000, 7)], ids=["low dose", "dense"])
def test_noisy_counts_beat_the_classical_baselines(fit, saved, discs, photons, density):
    phantom = discs(*BODY)
    counts = np.random.default_rng(0).poisson(photons * np.exp(-density * phantom.scan(48, HALF)))
    truth, flat = (
        saved(density * phantom.picture(48), "t.npy"),
        saved(np.full(48, photons), "f.npy"),
    )
    options = {"truth": truth, "flat": flat, "angles": "180", "center": 23.5, "steps": 200}
    report = fit(counts, **options)[1].report
    ours, fbp, tv = (
        s["psnr"] for s in (report["metrics"], *list(report["baselines"].values())[:2])
    )
    assert ours > tv > fbp + 5


@given(
    x=st.floats(-4, 4), radius=st.floats(0.7, 6), views=st.sampled_from([20, 41, 90]),
    center=st.sampled_from([23.5, 24, 24.8]), span=st.sampled_from([120, 180, 360]),
)  # fmt: skip
def test_no_bin_of_a_clean_scan_is_dead(x, radius, views, center, span):
    angles, s = np.radians(np.arange(views) * span / views)[:, None], np.arange(48) - center
    body, bead = 17**2 - s**2, radius**2 - (s - x * np.cos(angles)) ** 2
    sinogram = 0.04 * np.sqrt(body.clip(0)) + 0.1 * np.sqrt(bead.clip(0))
    assert not dead_bins(sinogram, raw=True).any()


def test_a_volume_with_too_few_steps_is_a_failure(inrfit, saved, discs):
    stack = np.repeat(discs((5, 2, 3, 0.1), (-6, -3, 2, 0.1)).scan(32, HALF[::3])[:, None], 4, 1)
    done = inrfit("ct", saved(stack), "--angles", 180, "--slice", "all", "--steps", 2)
    assert done.code == 1 and "Allow more --steps" in " ".join(done.err.split())


@pytest.fixture
def series(discs, tmp_path):
    """Counts of 21 views with 21 rows, so that only the format tells its layout."""
    stack = np.stack([200 * np.exp(-k / 20 * discs(*BODY).scan(48, TILTS)) for k in range(21)], 1)
    (tmp_path / "a.tlt").write_text("".join(f"{angle:8.2f}\r\n" for angle in TILTS))
    return stack.round()


def read(path, **settings):
    return measure(path, resolve("ct", None, {"slice": 20} | settings), None)


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.mrc", "f4"), ("a.st", ">i2"), ("a_ali.mrc", "u2"), ("a.ali", "i2")]
)
def test_an_mrc_tilt_series(series, discs, tmp_path, name, dtype):
    with mrcfile.new(tmp_path / name, series.astype(dtype)) as file:
        file.voxel_size = 13.5
        file.set_extended_header(np.zeros(1000, "V1"))
    scan = read(tmp_path / name)
    np.testing.assert_allclose(scan.sinogram[:, 0], discs(*BODY).scan(48, TILTS), atol=0.01)
    np.testing.assert_allclose(np.degrees(scan.geometry.angles), TILTS, atol=1e-9)
    assert scan.findings.values["picture"]["pixel"] == pytest.approx(1.35e-6)


def test_an_old_file_of_imods_unsigned_bytes(series, discs, tmp_path):
    mrcfile.write(tmp_path / "a.st", series.astype("u1").view("i1"))
    content = bytearray((tmp_path / "a.st").read_bytes())
    content[152:160], content[208:216] = b"IMOD\0\0\0\0", bytes(8)
    (tmp_path / "a.st").write_bytes(content)
    found = read(tmp_path / "a.st").sinogram[:, 0]
    np.testing.assert_allclose(found, discs(*BODY).scan(48, TILTS), atol=0.01)


def test_other_angles_are_another_run_and_a_bad_file_is_named(inrfit, series, tmp_path):
    mrcfile.write(path := tmp_path / "a.mrc", series.astype("f4"))
    command = "ct", path, "--steps", 1, "--size", 8, "--set", "validation=0", "--json"
    first = inrfit(*command).report
    np.savetxt(tmp_path / "a.tlt", -TILTS)
    assert inrfit(*command).report["scan"]["angles"]["first"] == -first["scan"]["angles"]["first"]
    np.savetxt(tmp_path / "a.tlt", TILTS[1:])
    assert "20 angles for 21 views" in inrfit(*command).err
    path.write_bytes(path.read_bytes()[:-9])
    assert "cut off" in inrfit(*command).err
