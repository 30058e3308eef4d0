"""Stages that jitter or drift, and axes that lean."""

import numpy as np
import pytest

import inr_cli

BODY = (2, -1, 15, 0.02), (6, 4, 4, 0.03), (-5, -5, 3, 0.04), (-8, 6, 2, 0.04)
BEADS = (0, 0, 0, 5, 0.02), (7, 3, 3, 2, 0.05), (-6, 5, -3, 2.5, 0.04), (-2, -8, 1, 2, 0.06)
HALF, TILTS = np.arange(48) * 3.75, np.linspace(-60, 60, 25)
QUICK = {"steps": 2, "figure": False}  # where only the geometry is looked at


def visible(shifts, degrees):
    """Less the sinusoid that only moves the object."""
    waves = np.stack([f(np.radians(degrees)) for f in (np.cos, np.sin)], 1)
    return shifts - waves @ np.linalg.lstsq(waves, shifts)[0]


def miss(report, centers, degrees):
    found = report["scan"]["center"] + np.array(report["scan"]["shifts"])
    return np.sqrt(np.mean(visible(found - centers, degrees) ** 2))


def noisy(sinogram):
    return sinogram + np.random.default_rng(1).normal(0, 0.003, sinogram.shape)


def jitter(count, seed=0):
    return np.random.default_rng(seed).uniform(-3, 3, count)


def test_a_jittered_scan_is_as_good_as_a_still_one(fit, discs):
    phantom, shifts = discs(*BODY), visible(jitter(48), HALF)
    shifts = visible(shifts - shifts.mean(), HALF)
    still, run = fit(noisy(phantom.scan(48, HALF)), angles="180", figure=False)
    assert not any(run.report["scan"]["shifts"]) and run.report["scan"]["lean"] == 0
    image, run = fit(noisy(phantom.scan(48, HALF, 23.5 + shifts)), angles="180", center=23.5)
    assert miss(run.report, 23.5 + shifts, HALF) < 0.05
    assert phantom.error(image) < 1.1 * phantom.error(still)
    assert phantom.error(np.load(run.folder / "fbp.npy")) < 0.15


def test_the_shifts_can_be_held_at_zero(fit, discs):
    sinogram = discs(*BODY).scan(48, HALF, 23.5 + jitter(48))
    assert not any(fit(sinogram, angles="180", align=False, **QUICK)[1].report["scan"]["shifts"])


@pytest.mark.parametrize(
    ("degrees", "angles", "bins", "options"),
    [
        (TILTS, "-60..60", 48, {}),
        (HALF, "180", 48, {"every": 3}),
        (2 * HALF, "360", 48, {"source_distance": 80, "detector_distance": 0}),
        (HALF, "180", 26, {"values": "integrals", "layout": "views-bins", "center": 12.5}),
    ],
    ids=["tilt series", "unused views", "fan", "cut off"],
)
def test_a_drift_is_found(fit, discs, degrees, angles, bins, options):
    centers = (bins - 1) / 2 + 2 * np.sin(np.linspace(1, 9, len(degrees)))
    sinogram = noisy(discs(*BODY).scan(bins, degrees, centers, options.get("source_distance", 1e9)))
    report = fit(sinogram, angles=angles, **options, **QUICK)[1].report
    assert miss(report, centers, degrees) < 0.15
    assert report["scan"]["center"] == pytest.approx((bins - 1) / 2, abs=1)


def test_a_tilt_series_that_moves_both_ways(fit, balls):
    along, across, phantom = jitter(25), jitter(25, 1) * 2 / 3, balls(*BEADS)
    stack = noisy(phantom.scan(16, 32, TILTS, along=along, across=across))
    run = fit(stack, angles="-60..60", slice="all", center=15.5, **QUICK)[1]
    assert miss(run.report, 15.5 + along, TILTS) < 0.1
    assert np.std(run.report["scan"]["row_shifts"] - across) < 0.1
    assert run.report["baselines"]["pixels"]["sinogram_error"] < 0.1


def test_a_leaning_axis(fit, discs):
    phantom = discs(*BODY)
    stack = np.stack([phantom.scan(48, HALF, center) for center in (25, 24, 23, 22)], 1)
    volume, run = fit(noisy(stack), angles="180", slice="all", figure=False)
    assert run.report["scan"]["lean"] == pytest.approx(-1, abs=0.02)
    assert max(map(phantom.error, [*volume, *np.load(run.folder / "fbp.npy")])) < 0.12


def test_noise_is_not_taken_for_motion(fit, discs):
    sinogram = discs(*BODY).scan(48, HALF) + np.random.default_rng(0).normal(0, 0.1, (48, 48))
    report = fit(sinogram, angles="180", center=23.5, layout="views-bins", **QUICK)[1].report
    assert not any(report["scan"]["shifts"])


def test_a_tilt_series_is_level_with_total_variation(saved, discs):
    phantom = discs(*BODY)
    sinogram, truth = saved(noisy(phantom.scan(48, TILTS))), saved(phantom.picture(48), "t.npy")
    report = inr_cli.fit(
        "ct", sinogram, angles="-60..60", truth=truth, save=False, threads=1
    ).report
    assert report["metrics"]["psnr"] > report["baselines"]["tv"]["psnr"] - 0.3
