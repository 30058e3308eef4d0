"""ScanGeometry that the data must settle, and faults of real detectors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import inr_cli
from inr_cli.runs.resolve import resolve
from inr_cli.tasks.ct.scan import measure
from inr_cli.tomography import air

pytestmark = pytest.mark.usefixtures("no_figures")
BODY = (2, -1, 20, 0.02), (8, 5, 5, 0.03), (-7, -6, 3, 0.04)
WIDE = (0, 0, 42, 0.01), (8, 5, 5, 0.02), (-9, -6, 4, 0.02), (30, 10, 6, 0.02)
HALF, WHOLE = np.arange(60) * 3.0, np.arange(90) * 4.0
FAN = {"source_distance": 100, "detector_distance": 0}


def read(path, **settings):
    return measure(path, resolve("ct", None, settings), settings.get("size"))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("degrees", "given"), [(WHOLE, None), (WHOLE, "360"), (WHOLE[:60], "240")])
def test_a_fans_direction_of_turn(saved, discs, degrees, given, sign):
    sinogram = discs(*BODY).scan(56, sign * degrees, 29.2, 100)
    scan = read(saved(sinogram), angles=given, **FAN)
    np.testing.assert_allclose(np.degrees(scan.geometry.angles), sign * degrees, atol=1e-9)
    assert scan.geometry.center == pytest.approx(29.2, abs=0.2)
    assert bool(scan.findings.warnings) == (sign < 0 and given is not None)


def test_a_short_arc_warns_of_what_it_cannot_show(saved, discs):
    warnings = read(saved(discs(*BODY).scan(56, HALF / 3, source=100)), angles="60", **FAN)
    assert ["direction" in text for text in warnings.findings.warnings] == [True, False]


@pytest.mark.parametrize(("center", "beam"), [(6.3, {}), (46.6, FAN)])
def test_a_whole_turn_with_the_axis_near_an_end(fit, discs, center, beam):
    phantom = discs(*WIDE)
    image, run = fit(phantom.scan(56, WHOLE, center, beam.get("source_distance", 1e9)), **beam)
    assert run.report["metrics"]["center"] == pytest.approx(center, abs=0.15)
    assert len(image) > 84 and phantom.error(image) < 0.08 and not run.report["warnings"]
    assert phantom.error(np.load(run.folder / "fbp.npy")) < 0.15


def test_an_object_wider_than_the_detector_has_no_halo(fit, discs):
    image, run = fit(discs(*WIDE).scan(44, HALF), angles="180", values="integrals")
    radius = np.hypot(*(np.indices(image.shape) - 21.5))
    assert image[(radius > 19) & (radius < 21.5)].mean() == pytest.approx(0.01, rel=0.2)
    assert np.abs(image - discs(*WIDE).picture(44))[radius < 18].mean() < 0.0015
    assert "wider than the detector" in run.report["warnings"][0]


@pytest.mark.parametrize(("size", "pixel"), [(48, 1), (32, 2)])
def test_a_crop_never_cuts_off_a_small_part(saved, discs, size, pixel):
    sinogram = discs((0, 0, 14, 0.1), (0, 20, 1, 0.1)).scan(64, HALF)
    assert read(saved(sinogram), size=size, angles="180").geometry.pixel == pixel


@given(level=st.floats(-0.2, 0.5), tilt=st.floats(-0.02, 0.02), sag=st.floats(0, 0.05))
def test_a_drifting_air_level_is_found(level, tilt, sag):
    u, turn = np.linspace(-1, 1, 128), np.linspace(0, np.pi, 40)[:, None]
    shadow = 3 * np.sqrt(np.maximum(0.25 - (u - 0.2 * np.cos(turn)) ** 2, 0))
    drift = level + 0.03 * np.sin(3 * turn) + tilt * u + sag * u * u
    sinogram = shadow + drift + np.random.default_rng(0).normal(0, 0.005, shadow.shape)
    ends = air.ends(sinogram, np.ptp(sinogram), any_offset=True)
    assert np.abs(air.air_offset(sinogram, ends, np.ptp(sinogram)) - drift).mean() < 0.004


def test_an_object_that_just_fills_the_detector_is_left_as_it_is(saved, discs):
    sinogram = discs((0, 0, 32.3, 0.02), *BODY[1:]).scan(64, HALF)
    scan = read(saved(sinogram), angles="180")
    assert np.array_equal(scan.sinogram[:, 0], sinogram) and not scan.findings.warnings


def test_gain_errors_leave_no_rings_and_a_real_ring_survives(fit, discs):
    ring = (0, 0, 15, 0.02), (0, 0, 13.5, -0.02)
    phantom, random = discs((4, -2, 25, 0.02), *BODY[1:], *ring), np.random.default_rng(0)
    gain = random.normal(1, 0.02, 72) * random.normal(1, 0.003, (60, 72))
    counts = 1e4 * gain * np.exp(-phantom.scan(72, HALF))
    image, ringed = (fit(counts, center=35.5, stripes=on)[0] for on in (None, False))
    assert phantom.error(image) < 0.85 * phantom.error(ringed)
    thin = discs(*ring).picture(72)
    kept = ((image - phantom.picture(72) + thin) * thin).sum() / np.square(thin).sum()
    assert kept == pytest.approx(1, abs=0.2)


def test_erratic_and_frozen_bins_are_filled(saved, discs):
    random = np.random.default_rng(0)
    counts = 1e4 * np.exp(-discs(*BODY).scan(64, HALF)) * random.normal(1, 0.003, (60, 64))
    counts[:, 22] *= random.uniform(0.5, 1.5, 60)
    counts[:, 40] = 9000
    assert read(saved(counts), angles="180").findings.values["dead_bins"] == [22, 40]


def test_a_short_arc_draws_no_edges_along_the_tiles(fit, discs):
    image, _ = fit(discs(*BODY).scan(64, HALF[::2] / 3), angles="60", tile=8, validation=0)
    jumps = np.abs(np.diff(image, axis=0)).mean(1)
    beside = (jumps[6:-1:8] + jumps[8::8]) / 2  # the object's own edges are there too
    assert jumps[7::8].sum() < 1.25 * beside.sum()


def test_more_noise_gets_more_smoothing_and_every_method_a_held_out_error(fit, discs):
    sinogram, noise = discs(*BODY).scan(48, HALF), np.random.default_rng(0).normal(size=(60, 48))
    # Blurred noise, which the estimate from the finest differences cannot see.
    noise = noise + 2 * np.roll(noise, 1, 1) + np.roll(noise, 2, 1)
    low, high = (fit(sinogram + k * noise, angles="180")[1].report for k in (0.001, 0.02))
    assert high["scan"]["tv_weight"] > 3 * low["scan"]["tv_weight"]
    for scores in (high["metrics"], *high["baselines"].values()):
        assert scores["held_out_error"] > scores["sinogram_error"]
    assert high["steps"] == 80


def test_a_slice_that_misses_its_data_is_a_failure(inrfit, saved, discs):
    sinogram = discs((12, 0, 4, 0.1), (3, 9, 3, 0.1)).scan(
        48, np.random.default_rng(0).permutation(HALF)
    )
    done = inrfit("ct", saved(sinogram), "--angles", 180, "--steps", 20)
    assert done.code == 1 and "misses the measurements" in done.err


def test_a_comparison_gives_hashgrid_the_same_budget(inrfit, saved, discs):
    flags = "--models", "siren,hashgrid", "--steps", 2, "--set", "validation=0", "--json"
    report = inrfit("compare", "ct", saved(discs(*BODY).scan(128, HALF[::5])), *flags).report
    siren, hashgrid = (row["parameters"] for row in report["models"])
    assert hashgrid == pytest.approx(siren, rel=0.03)


def test_a_cropped_clinical_slice_is_in_hounsfield_units(inrfit, saved):
    soft_tissue = np.full((16, 16), 40, np.int16)
    soft_tissue[:8] = -800  # lung, and no air
    flags = "--simulate", "--views", 16, "--steps", 20, "--no-figure", "--out", "run"
    assert "Hounsfield" in inrfit("ct", saved(soft_tissue), *flags).err
    found = np.load("run/reconstruction.npy")
    assert (found[2:6].mean(), found[10:14].mean()) == pytest.approx((0.1, 0.52), abs=0.03)


def test_a_simulated_object_cannot_be_negative(inrfit, saved):
    muscle_and_fat = np.where(np.eye(16), 40, -100)
    done = inrfit("ct", saved(muscle_and_fat), "--simulate")
    assert done.code == 2 and "prior.non_negative=false" in done.err


def test_noise_is_not_spared_as_if_it_were_edges(samples, monkeypatch):
    def psnr():
        scan = {"simulate": True, "size": 64, "views": 40, "noise": 0.04, "validation": 0}
        run = inr_cli.fit("ct", samples / "cameraman.png", steps=120, save=False, **scan)
        return run.report["metrics"]["psnr"]

    following = psnr()
    monkeypatch.setattr("inr_cli.tasks.ct.baseline._EDGE_IN_NOISE", 0)
    assert following > psnr() + 0.2


def test_a_faint_object_in_heavy_noise_gives_no_tiles_and_has_not_diverged(fit, discs):
    clean = discs((4, -3, 6, 0.002)).scan(64, HALF)
    noisy = clean + np.random.default_rng(0).normal(0, 0.02, clean.shape)
    image, run = fit(noisy, steps=240, center=31.5, every=2)
    assert "diverged" not in (run.report.get("failure") or "")
    # The first weights are each tile's mean, whose loss is as low as any.
    assert np.corrcoef(image.ravel(), np.load(run.folder / "tv.npy").ravel())[0, 1] > 0.8
