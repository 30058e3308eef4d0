"""Scans as they come from real instruments and other programs."""

import h5py
import numpy as np
import pytest
import tifffile
from scipy.io import savemat
from scipy.ndimage import center_of_mass, shift
from skimage.transform import radon

from inr_cli.fields.models import MODELS
from inr_cli.runs.resolve import resolve
from inr_cli.tasks.ct.scan import measure
from inr_cli.tomography import angles, guess

pytestmark = pytest.mark.usefixtures("no_figures")
F = np.zeros((48, 48))
F[10:38, 14:19] = F[10:15, 14:34] = F[22:26, 14:29] = 1
THETA = np.arange(48) * 3.75
SINOGRAM = radon(F, THETA).T


def disc(size, row, column, radius):
    y, x = (np.indices((4 * size, 4 * size)) + 0.5) / 4 - 0.5
    return (np.hypot(y - row, x - column) < radius).reshape(size, 4, size, 4).mean((1, 3))


def read(path, **settings):
    return measure(path, resolve("ct", None, settings), None)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_same_unmirrored_f_from_both_layouts_of_a_square_sinogram(fit, saved, transposed):
    image, run = fit(SINOGRAM.T if transposed else SINOGRAM, truth=saved(F, "truth.npy"))
    report = run.report
    assert np.abs(image - F).mean() < 0.02
    assert report["metrics"]["center"] == pytest.approx(24, abs=0.05)
    assert report["metrics"]["mse"] == pytest.approx(np.mean((image - F) ** 2))
    assert report["baselines"]["tv"]["psnr"] > report["baselines"]["fbp"]["psnr"] > 20
    np.testing.assert_array_equal(run.load().render(), image)


def test_the_truth_changes_nothing(fit, saved):
    np.testing.assert_array_equal(
        fit(SINOGRAM, steps=10)[0], fit(SINOGRAM, steps=10, truth=saved(1 - F, "t.npy"))[0]
    )


@pytest.mark.parametrize("bins", [64, 65])
@pytest.mark.parametrize("convention", ["scikit-image", "ASTRA"])
def test_an_off_centre_disc_lands_on_its_source(fit, bins, convention):
    axis, theta = bins // 2 if convention == "scikit-image" else (bins - 1) / 2, np.radians(THETA)
    centre = axis + (41 - axis) * np.cos(theta) + (axis - 22) * np.sin(theta)
    s = (np.arange(8 * bins) + 0.5) / 8 - 0.5 - centre[:, None]
    sinogram = (2 * np.sqrt(np.maximum(81 - s * s, 0))).reshape(48, bins, 8).mean(2)
    image, _ = fit(sinogram * 0.02 * 0.5, pixel_size=0.5)
    assert center_of_mass(image * (image > 0.002)) == pytest.approx((22, 41), abs=0.1)
    assert image[18:27, 37:46].mean() == pytest.approx(0.02, rel=0.02)


def test_radon_without_a_circle(fit):
    image, _ = fit(radon(F, THETA, circle=False), size=48)
    assert np.abs(image - F).mean() < 0.02


def test_a_size_too_small_for_the_object_makes_the_pixels_larger(fit):
    image, run = fit(SINOGRAM, size=16)
    assert run.report["scan"]["picture"]["pixel"] == 3
    assert np.abs(image - F.reshape(16, 3, 16, 3).mean((1, 3))).mean() < 0.03


@pytest.mark.parametrize(("span", "closed"), [(180, False), (180, True), (360, False), (360, True)])
def test_the_span_comes_from_the_data(span, closed):
    theta = np.linspace(0, span, 40, endpoint=closed)
    np.testing.assert_allclose(np.degrees(guess.angles(radon(F, theta).T, True)), theta)


def test_counts_with_a_moved_axis(saved):
    scan = read(saved(1000 * np.exp(-0.05 * shift(SINOGRAM, (0, 3.5), order=1))))
    assert scan.findings.values["values"] == "counts"
    assert scan.geometry.center == pytest.approx(27.5, abs=0.25)
    assert scan.sinogram.sum() == pytest.approx(0.05 * SINOGRAM.sum(), rel=0.02)


def test_the_centre_of_an_object_wider_than_the_detector(saved):
    theta = np.arange(90) * 4.0
    sinogram = radon(disc(96, 48, 48, 44) + disc(96, 40, 58, 7), theta).T[:, 21:70]
    assert read(saved(sinogram), angles="360").geometry.center == pytest.approx(27, abs=0.25)


def test_flats_darks_and_bad_readings(saved):
    gain = np.random.default_rng(0).uniform(800, 1200, 48)
    counts = np.uint16(100 + gain * np.exp(-0.05 * SINOGRAM))
    counts[3, 20], counts[9, 25], counts[:, 30] = 0, 90, 0
    dark = saved(np.full(48, 100, np.uint16), "dark.npy")
    flats = (saved(gain + 100, "one.npy"), saved(np.tile(gain + 100, (5, 1)), "many.npy"))
    one, many = (read(saved(counts), flat=flat, dark=dark, layout="views-bins") for flat in flats)
    np.testing.assert_allclose(one.sinogram, many.sinogram, atol=1e-9)
    assert np.abs(one.sinogram[:, 0] - 0.05 * SINOGRAM).mean() < 0.01
    assert "50 reading(s)" in one.findings.warnings[0]


def test_every_container(tmp_path):
    stack = np.stack([0 * SINOGRAM, SINOGRAM], 1)
    np.savez(tmp_path / "a.npz", sinogram=stack, theta=np.radians(THETA))
    savemat(tmp_path / "a.mat", {"scan": {"sinogram": stack, "parameters": {"angles": THETA}}})
    tifffile.imwrite(tmp_path / "a.tif", np.float32(stack), photometric="minisblack")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = 5 + 90 * np.exp(-stack / 20), THETA
        file["exchange/data_white"], file["exchange/data_dark"] = (
            np.full((3, 2, 48), 95),
            np.full((3, 2, 48), 5),
        )
    for name, unit in (("a.npz", 1), ("a.mat", 1), ("a.tif", 1), ("a.h5", 20)):
        scan = read(tmp_path / name, slice=1, stripes=False)
        np.testing.assert_allclose(unit * scan.sinogram[:, 0], SINOGRAM, atol=1e-4)
        np.testing.assert_allclose(np.degrees(scan.geometry.angles), THETA)


def test_ranges_of_angles():
    assert (
        angles.spread("0:180", 4).tolist() == angles.spread("180", 4).tolist() == [0, 45, 90, 135]
    )
    assert angles.spread("-90..90", 3).tolist() == [-90, 0, 90]
    assert (len(angles.listed("0:60:0.5")), len(angles.listed("0..60:0.5"))) == (120, 121)


@pytest.mark.parametrize("beam", [[], ["--source-distance", 100, "--detector-distance", 50]])
def test_a_simulation_and_its_unused_views(inrfit, saved, beam):
    options = ["--views", 60, "--noise", 0.02, "--every", 4, "--steps", 100, "--json"]
    report = inrfit("ct", saved(F), "--simulate", *options, *beam).report
    assert report["metrics"]["psnr"] > report["baselines"]["fbp"]["psnr"] + 4
    assert report["metrics"]["held_out_error"] < report["baselines"]["fbp"]["held_out_error"]


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("model", sorted(MODELS))
def test_every_model_trains_with_its_defaults(fit, model, single):
    options = {"steps": 60, "validation": 0} | ({"single": True} if single else {})
    image, _ = fit(SINOGRAM, model=model, **options)
    assert np.mean((image - F) ** 2) < 0.2 * F.var()  # the seeds give gauss 0.04 to 0.15


def test_the_paper_preset_is_one_plain_network(fit):
    report = fit(SINOGRAM, preset="paper", steps=2)[1].report
    assert 170_000 < report["model"]["parameters"] <= 180_000
    assert report["model"]["networks"] == 1 and report["scan"]["tv_weight"] == 0


@pytest.mark.parametrize(
    ("array", "flags", "cause"),
    [
        (SINOGRAM, ["--angles", "0:180:1"], "180 angles for 48 views"),
        (SINOGRAM, ["--angles", "0..179", "--radians"], "span 179 radians"),
        (SINOGRAM, ["--angles", "3.14"], "--radians"),
        (SINOGRAM, ["--source-distance", 100], "--detector-distance"),
        (SINOGRAM, ["--center", 99], "off the detector"),
        (radon(F, THETA / 3), [], "--angles"),
        (np.random.default_rng(0).random((30, 30)), [], "--layout"),
        (np.where(SINOGRAM < 8, np.nan, SINOGRAM), [], "is NaN or infinite"),
        (np.ones(30), [], "shape (30,)"),
        (np.ones((2, 3, 4, 5)), [], "shape (2, 3, 4, 5)"),
        (np.array({"a": 1}), [], "pickled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_exit_2_and_writes_nothing(inrfit, saved, tmp_path, array, flags, cause):
    done = inrfit("ct", saved(array), *flags)
    assert done.code == 2 and cause in done.err
    assert not (tmp_path / "runs").exists()
