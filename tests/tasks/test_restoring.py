"""Missing, noisy and coarse values."""

import signal
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio as psnr
from skimage.restoration import denoise_tv_chambolle, inpaint_biharmonic

import inr_cli
from inr_cli.formats.images import read_image
from inr_cli.formats.masks import read_mask
from inr_cli.restoring.grids import Degraded
from inr_cli.restoring.noise import unclipped
from inr_cli.runs.listener import Listener

Y, X = np.indices((40, 48))
SHAPES = 0.2 + 0.5 * (np.hypot(X - 20, Y - 18) < 12) + 0.2 * (X + Y > 60)
SPARSE = np.random.default_rng(0).random(X.shape) > 0.4


def noise(level, shape=X.shape):
    return np.random.default_rng(1).normal(0, level, shape)


def restored(values, **flags):
    return inr_cli.fit("image", values, save=False, **flags).load("cpu").render()


def test_a_mask_is_filled_and_the_known_pixels_come_back(inrfit):
    pixels = np.uint8(255 * SHAPES)
    for name, array in {"truth": pixels, "a": pixels * ~SPARSE, "mask": SPARSE}.items():
        Image.fromarray(array).save(f"{name}.png")
    flags = ("image", "a.png", "--mask", "mask.png", "--json")
    report = inrfit(*flags, "--truth", "truth.png", "--out", "run").report
    written = read_image(Path("run/reconstruction.png")).pixels[..., 0]
    classical = inpaint_biharmonic(pixels / 255, SPARSE)
    assert (written == pixels)[~SPARSE].all() and report["restoration"]["missing"] == SPARSE.sum()
    assert report["baselines"]["biharmonic"]["psnr"] == pytest.approx(
        psnr(pixels / 255, classical), abs=0.01
    )
    assert report["written"]["psnr"] == pytest.approx(psnr(pixels, written))
    assert psnr(pixels, written) > psnr(pixels / 255, classical) + 1

    # Neither the truth nor what lies under the mask has any say.
    Image.fromarray(pixels | np.uint8(255 * SPARSE)).save("a.png")
    blind = inrfit(*flags, "--out", "blind", "--no-figure").report
    assert (inr_cli.load("blind").render() == inr_cli.load("run").render()).all()
    assert blind["restoration"]["model_psnr"] > 100


def test_the_model_is_a_network_and_is_scored_apart_from_the_repair(tmp_path):
    """On a tight budget, no network can copy the repair."""
    repairs, renders = [], []
    for model, params in (("lrnn", 300), ("siren", 300), ("siren", 900)):
        flags = {"model": model, "params": params, "steps": 10, "figure": False}
        run = inr_cli.fit("image", np.where(SPARSE, np.nan, SHAPES), out_root=tmp_path, **flags)
        repairs.append(tifffile.imread(run.folder / "reconstruction.tif"))
        renders.append(run.load("cpu").render())
        held = psnr(repairs[-1], renders[-1].astype(float), data_range=1)
        assert run.report["restoration"]["model_psnr"] == pytest.approx(held, abs=0.01)
        assert run.report["model"]["parameters"] <= params and 20 < held < 80
    assert all((repair == repairs[0]).all() for repair in repairs)
    lrnn, siren, larger = (np.square(render - repairs[0]).mean() for render in renders)
    assert lrnn != siren and larger < min(lrnn, siren) / 2


def test_between_its_pixels_the_model_follows_the_scene_behind_the_gaps():
    def scene(scale):
        y, x = (np.indices((40 * scale, 48 * scale)) + 0.5) / scale
        return 0.5 + 0.2 * np.sin(x / 6) * np.cos(y / 7)

    model = inr_cli.fit("image", np.where(SPARSE, np.nan, scene(1)), save=False).load("cpu")
    blocks = np.kron(scene(1), np.ones((3, 3)))  # what a copy of even the true pixels would give
    ours, copy = (np.abs(x - scene(3))[9:-9, 9:-9].mean() for x in (model.render(scale=3), blocks))
    assert ours < copy / 2


@pytest.mark.parametrize("marker", [np.nan, -9999, -3.4e38])
def test_no_data_cells_are_missing_in_any_units(inrfit, no_figures, marker):
    heights, hole = np.float32(2000 + 3 * X + 2 * Y), (abs(X - 24) < 11) & (abs(Y - 20) < 11)
    tags = [(42113, "s", 0, str(marker), True)] * (marker == -9999)
    tifffile.imwrite("a.tif", np.where(hole, np.float32(marker), heights), extratags=tags)
    assert "441 pixel(s) were missing" in inrfit("image", "a.tif", "--out", "run").err
    error = np.abs(tifffile.imread("run/reconstruction.tif") - heights)
    assert error[~hole].max() < 0.01
    assert error.max() < 3  # the plane goes on through the hole; a flat fill would be 50 off
    assert "no-data" in inrfit("metrics", "a.tif", "a.tif").err


def test_a_value_can_be_missing_in_one_channel_and_through_shrinking():
    colour = np.dstack([SHAPES, 0.5 * SHAPES, 1 - SHAPES])
    values = np.where(SPARSE[..., None] & [True, False, False], np.nan, colour)
    result = restored(values)
    assert np.nanmax(np.abs(result - values)) < 1e-4 and psnr(colour, result.astype(float)) > 30
    flat = np.where(SPARSE, np.nan, 7.0)
    np.testing.assert_allclose(restored(flat, max_side=24), np.full((20, 24), 7), rtol=1e-5)


@pytest.mark.parametrize(("unit", "level", "gaps"), [(1, 0.1, 0), (5000, 0.03, 0), (1, 0.1, 0.5)])
def test_the_noise_level_is_measured(unit, level, gaps):
    ramp = np.tile(SHAPES, (3, 3))
    values = unit * (ramp + noise(level, ramp.shape))[..., None]
    missing = np.random.default_rng(2).random(values.shape) < gaps
    assert Degraded(values, missing).noise() == pytest.approx([unit * level], rel=0.12)


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_denoising_beats_tuned_total_variation(samples, unit):
    clean = read_image(samples / "cameraman.png").floats()[40:104, 90:154, 0].astype(float)
    noisy = clean + noise(0.1, clean.shape)
    tuned = max(psnr(clean, denoise_tv_chambolle(noisy, w)) for w in (0.04, 0.06, 0.08, 0.11))
    result = restored(unit * noisy, denoise=True, target_psnr=50) / unit
    assert psnr(clean, result.astype(float)) > tuned + 0.5


def test_clipped_noise_leaves_no_bias():
    means = [np.clip(value + noise(0.2, 200_000), 0, 1).mean() for value in (0.05, 0.5, 0.9)]
    np.testing.assert_allclose(unclipped(np.array(means), 0.2), [0.05, 0.5, 0.9], atol=0.003)
    noisy = np.uint8(np.rint(255 * np.clip(SHAPES - 0.15 + noise(0.2), 0, 1)))
    result = restored(noisy, denoise=True, noise=51, target_psnr=45)
    assert result[SHAPES == 0.2].mean() == pytest.approx(0.05, abs=0.02)  # the input's is 0.107


def test_an_enlargement_keeps_its_means_and_beats_cubic(tmp_path):
    np.save(tmp_path / "truth.npy", SHAPES)
    small = SHAPES.reshape(20, 2, 24, 2).mean((1, 3))
    run = inr_cli.fit("image", small, save=False, upscale=2, truth=tmp_path / "truth.npy")
    large = run.load("cpu").render()
    np.testing.assert_allclose(large.reshape(20, 2, 24, 2).mean((1, 3)), small, atol=1e-4)
    assert run.report["metrics"]["psnr"] == pytest.approx(psnr(SHAPES, large))
    assert psnr(SHAPES, large) > run.report["baselines"]["cubic"]["psnr"] + 1


def test_all_at_once_in_colour_with_held_out_pixels():
    colour = np.dstack([SHAPES, 0.5 * SHAPES, 1 - SHAPES])
    values = colour.reshape(20, 2, 24, 2, 3).mean((1, 3)) + noise(0.05, (20, 24, 3))
    values[8:11, 3:6] = np.nan
    flags = {"denoise": True, "upscale": 2, "holdout": 0.1, "target_psnr": 45}
    run = inr_cli.fit("image", values, save=False, **flags)
    (baseline,) = run.report["baselines"].values()
    assert np.abs(run.load("cpu").render() - colour).mean() < 0.03
    assert 15 < baseline["held_out"]["psnr"] < run.report["metrics"]["held_out"]["psnr"] < 27


@pytest.mark.parametrize(
    ("flag", "array", "cause"),
    [
        ("--mask", SPARSE.T, "must agree"),
        ("--mask", np.ones_like(SPARSE), "Every value"),
        ("--mask", np.uint8(np.where(SPARSE, 255, X % 3)), "Threshold it"),
        ("--mask", np.uint8(np.dstack([X, X, X, 255 * (X != 3)])), "transparent"),
        ("--truth", SPARSE[:9], "must agree"),
    ],
)
def test_a_wrong_mask_or_truth_is_named(inrfit, flag, array, cause):
    np.save("a.npy", SHAPES)
    Image.fromarray(array).save("b.png")
    done = inrfit("image", "a.npy", flag, "b.png")
    assert done.code == 2 and cause in done.err and not Path("runs").exists()


def test_a_mask_may_be_painted_in_any_colour(tmp_path):
    red = np.uint8(SPARSE[..., None] * [255, 0, 0])
    Image.fromarray(red).save(tmp_path / "mask.png")
    assert (read_mask(tmp_path / "mask.png") == SPARSE).all()


@pytest.mark.parametrize("how", ["mask", "nan"])
def test_a_gap_in_a_chord_is_predicted(inrfit, no_figures, how):
    frames = np.arange(3000)
    chord = 0.3 * np.sin(frames / 9) + 0.2 * np.sin(frames / 5.3 + 1)
    missing = (abs(frames - 1024) < 60) | (frames % 97 == 0)
    soundfile.write("truth.wav", chord, 8000, "FLOAT")
    soundfile.write(
        "a.wav", np.where(missing, 0.9 if how == "mask" else np.nan, chord), 8000, "FLOAT"
    )
    np.save("mask.npy", missing)
    flags = ("--truth", "truth.wav", "--start", 0.01, *["--mask", "mask.npy"] * (how == "mask"))
    report = inrfit("audio", "a.wav", *flags, "--out", "run", "--json").report
    error = np.abs(soundfile.read("run/reconstruction.wav")[0] - chord[80:])
    assert error[~missing[80:]].max() < 1e-4 and error.max() < 0.02
    assert report["metrics"]["snr"] > 40 > 20 > report["baselines"]["interpolation"]["snr"]


def test_an_interrupted_restoration_is_not_kept(tmp_path, no_figures):
    def interrupt(stage):
        if stage.name == "fill" and stage.outcome.steps == 3:
            signal.raise_signal(signal.SIGINT)

    listener, path = Listener(), tmp_path / "a.npy"
    listener.progress = interrupt
    np.save(path, np.where(SPARSE, np.nan, SHAPES))
    with pytest.raises(KeyboardInterrupt):
        inr_cli.fit("image", path, out=tmp_path / "run", listener=listener)
    resumed = inr_cli.fit("image", path, out=tmp_path / "run").load("cpu").render()
    np.testing.assert_allclose(resumed, restored(np.load(path)), atol=1e-4)


def music(frames=6000):
    """Partials over a faint floor, with nothing near the Nyquist frequency, as after a codec."""
    random, t = np.random.default_rng(0), np.arange(frames)[:, None]
    partials = np.sin(t * random.uniform(0.02, 0.5, 25) + random.uniform(0, 6, 25)).sum(1)
    return np.float32(0.04 * partials + gaussian_filter(random.normal(0, 0.003, frames), 1.5))


@pytest.mark.parametrize("first", [0, 10, 3000, 5920, 5970])
def test_a_gap_at_an_end_of_a_sound_is_filled_like_any_other(first):
    truth, gap = music(), slice(first, first + 30)
    damaged = truth.copy()
    damaged[gap] = np.nan
    found = inr_cli.fit("audio", damaged, rate=8000, save=False).load("cpu").render()[:, 0]
    assert np.square(found - truth)[gap].mean() < 0.1 * truth.var()


def test_clipped_peaks_are_filled_beyond_full_scale(inrfit, no_figures):
    truth = 1.4 * music() / np.abs(music()).max()
    soundfile.write("a.wav", truth.clip(-1, 1), 8000, "PCM_16")
    np.save("mask.npy", np.abs(truth) >= 0.999)
    done = inrfit("audio", "a.wav", "--mask", "mask.npy", "--out", "run")
    assert done.code == 0 and "floats" in done.err
    assert np.abs(soundfile.read("run/reconstruction.wav")[0] - truth).max() < 0.02
    np.save("other.npy", -truth)
    done = inrfit("audio", "a.wav", "--mask", "mask.npy", "--truth", "other.npy")
    assert done.code == 1 and "silence" in done.err


def test_correlated_noise_is_removed_about_as_well_as_at_its_best_level(samples):
    truth = read_image(samples / "cameraman.png").floats()[:96, 60:156, 0]
    coarse = gaussian_filter(noise(1, truth.shape), 0.8)
    noisy = truth + 15 / 255 * coarse / coarse.std()
    measured, *given = (
        psnr(truth, restored(noisy, denoise=True, noise=level, steps=8), data_range=1)
        for level in (None, 15 / 255, 25 / 255)
    )
    assert measured > max(given) - 1 > psnr(truth, noisy, data_range=1) + 2
