"""Every channel and every region is right at its own scale, and a repair changes only the gaps."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import inr_cli
from inr_cli.export.merged import MergedModule

Y, X = np.indices((32, 48))
Z3, Y3, X3 = np.indices((10, 12, 14))
TEXTURE = np.random.default_rng(0).random(X.shape)


def waves(shape, channels, random):
    """In about ±1, and different in each channel."""
    phases = np.stack(np.indices(shape), -1) @ random.uniform(0.05, 0.5, (len(shape), channels))
    return 0.9 * np.sin(phases + random.random(channels)) + random.normal(0, 0.02, phases.shape)


@st.composite
def gapped(draw, shape):
    """Values with an offset and a scale for each channel, and which are missing."""
    random, channels = np.random.default_rng(draw(st.integers(0, 99))), draw(st.integers(1, 3))
    exponents = st.lists(st.integers(-6, 6), min_size=channels, max_size=channels)
    scale = 10.0 ** np.array(draw(exponents))
    offset = scale * 10.0 ** np.array(draw(exponents)) * random.choice([-1, 1], channels)
    missing = np.zeros((*shape, channels), bool)
    for _ in range(draw(st.integers(0, 3))):
        sides = [draw(st.integers(1, n // 4)) for n in shape]
        places = [
            st.sampled_from([0, n - k]) | st.integers(0, n - k)
            for n, k in zip(shape, sides, strict=True)
        ]
        box = tuple(
            slice(first := draw(place), first + k) for place, k in zip(places, sides, strict=True)
        )
        missing[(*box, draw(st.sampled_from([0, slice(None)])))] = True
    return offset + scale * waves(shape, channels, random), missing


def check_result(values, missing, written, exact):
    """Returns each channel's known range."""
    known = np.ma.array(values, mask=missing).reshape(-1, values.shape[-1])
    low, high = known.min(0).data, known.max(0).data
    slack = 2 * np.spacing(np.abs(values))
    assert (np.abs(written - (low + high) / 2) <= high - low + slack).all()
    if missing.any():
        assert (written == values)[~missing].all()
    else:
        assert (np.abs(written - values) <= (1e-4 if exact else 0.3) * (high - low) + slack).all()
    return high - low


def check_forms_agree(run, span):
    model = run.load("cpu")
    places = np.random.default_rng(0).random((200, len(model.coordinates)))
    points = np.stack(
        [
            c.origin + c.spacing * model.field.layout.shape[c.axis] * places[:, k]
            for k, c in enumerate(model.field.coordinates)
        ],
        1,
    )
    wanted = model.at(points)
    for module in (model.module(), MergedModule(model.field, model.module(), torch.float32)):
        found = module(torch.from_numpy(points)).detach().numpy()
        assert (np.abs(found - wanted) <= 1e-4 * span + np.spacing(np.abs(wanted))).all()


@settings(max_examples=8)
@given(gapped((20, 27)), st.sampled_from([np.float32, np.float64]))
def test_any_picture(case, dtype):
    values, missing = case[0].astype(dtype), case[1]
    with tempfile.TemporaryDirectory() as folder:
        run = inr_cli.fit("image", np.where(missing, np.nan, values), out=folder, figure=False)
        written = tifffile.imread(Path(folder, "reconstruction.tif")).reshape(values.shape)
        check_forms_agree(run, check_result(values, missing, written, exact=True))


@settings(max_examples=8)
@given(gapped((400,)))
def test_any_sound(case):
    values, missing = np.float32(case[0] / np.abs(case[0]).max()), case[1]
    with tempfile.TemporaryDirectory() as folder:
        source = np.where(missing, np.nan, values)
        run = inr_cli.fit("audio", source, rate=8000, out=folder, figure=False)
        written = soundfile.read(Path(folder, "reconstruction.wav"), dtype="f4", always_2d=True)[0]
        check_forms_agree(run, check_result(values, missing, written, exact=True))


@settings(max_examples=8)
@given(gapped((8, 12, 13)), st.sampled_from(["default", "exact"]))
def test_any_volume(case, preset):
    values, missing = case
    with tempfile.TemporaryDirectory() as folder:
        options = {"preset": preset, "channels": True, "out": folder, "figure": False}
        run = inr_cli.fit("volume", np.where(missing, np.nan, values), **options)
        written = np.load(Path(folder, "reconstruction.npy"))
        check_forms_agree(run, check_result(values, missing, written, preset == "exact"))


def fitted(task, values, **flags):
    run = inr_cli.fit(task, values, save=False, **flags)
    return run.load("cpu").render().reshape(values.shape), run.report


SUN, SCENE = np.hypot(X - 30, Y - 9) < 3, 0.02 + 0.5 * TEXTURE


@pytest.mark.parametrize(("where", "level"), [(SUN, 3e2), (SUN, 5e4), (SUN, -1e7), (Y < 13, 5e4)])
def test_the_scene_beside_a_highlight_is_exact(where, level):
    values = np.float32(np.where(where, abs(level) * (1 + TEXTURE), SCENE) * np.sign(level))
    run = inr_cli.fit("image", values, save=False)
    model = run.load("cpu")
    assert np.abs(model.render() / values - 1).max() < 2e-3
    assert run.report["metrics"]["psnr"] > (120 if run.reached_target else 110)
    between = model.render(scale=3) * np.sign(level)
    assert between.min() >= 0 and between.max() < 1.3 * np.abs(values).max()
    point = torch.tensor([[30.5, 11.6], [32.5, 12.5], [5.2, 20.7]])
    np.testing.assert_allclose(model.module()(point).detach(), model.at(point), rtol=1e-3)


def test_a_gap_in_the_scene_is_filled_at_the_scenes_level():
    values = np.where(SUN, 5e4, 0.1 + X / 100)
    found, _ = fitted("image", np.where((abs(X - 10) < 3) & (Y > 20), np.nan, values))
    assert np.abs(found - values)[~SUN].max() < 0.02


def test_a_smooth_peak_is_no_highlight():
    peak = np.exp(-((X - 20) ** 2 + (Y - 15) ** 2) / 20)
    assert not any(inr_cli.fit("image", peak, save=False).load("cpu").field.units.bend)


def test_a_faint_region_is_exact_at_its_own_level():
    found, _ = fitted("image", values := (TEXTURE - 0.5) * np.where(X < 12, 1e4, 1e-3))
    assert np.abs(found - values)[:, 24:].max() < 1e-5  # in tiles that are all faint
    sound = np.float32(TEXTURE.ravel() - 0.5) * np.float32(np.where(Y.ravel() < 8, 1, 1e-6))
    found, _ = fitted("audio", sound, rate=8000)
    assert np.abs(found - sound)[600:].max() < 1e-8


def test_each_channel_of_a_volume_has_its_own_score():
    values = np.stack([1e5 + 1e3 * np.sin(X3 / 3), np.sin(Y3 / 2) * Z3 / 9], -1)
    found, report = fitted("volume", values, channels=True)
    errors = np.square(found - values).mean((0, 1, 2))
    wanted = 10 * np.log10(np.ptp(values, axis=(0, 1, 2)) ** 2 / errors)
    assert report["metrics"]["channel_psnr"] == pytest.approx(wanted, abs=0.01)
    assert report["metrics"]["worst_channel_psnr"] == pytest.approx(min(wanted), abs=0.01)
    assert min(wanted) > 30


def test_a_marker_is_missing_beside_a_channel_in_larger_units():
    values = np.stack([1e5 + 1e3 * np.sin(X3 / 3), np.sin(Y3 / 2)], -1)
    marked = values.copy()
    marked[2:4, 3:6, 3:6, 1] = -9999
    found, report = fitted("volume", marked, channels=True)
    assert report["restoration"]["missing"] == 18 and np.abs(found - values)[..., 1].max() < 0.2


ATLAS = np.random.default_rng(0).permutation(2000)[Z3 // 5 * 100 + Y3 // 4 * 10 + X3 // 4]


@pytest.mark.parametrize("labels", [np.uint8(41 * (X3 + Y3 > 9) + (Z3 > 6)), np.float32(ATLAS)])
def test_labels_come_back_exactly(tmp_path, labels):
    run = inr_cli.fit("volume", labels, out=tmp_path, figure=False)
    assert (np.load(tmp_path / "reconstruction.npy") == labels).all()
    assert run.report["written"]["exact"] and not run.report["failure"]


def test_a_limit_on_steps_leaves_labels_their_networks():
    labels = np.uint8(41 * (X3 + Y3 > 9) + (Z3 > 6))
    short, whole = (fitted("volume", labels, **limit)[1] for limit in ({"steps": 1}, {}))
    assert short["model"]["widths"] == whole["model"]["widths"] and not short.get("failure")


def test_a_gap_in_labels_is_filled_with_labels(tmp_path):
    labels = np.where(abs(X3 - 7) < 3, np.nan, 10.0 + 31 * (X3 > 7))
    report = inr_cli.fit("volume", labels, out=tmp_path, figure=False).report
    assert set(np.load(tmp_path / "reconstruction.npy").flat) == {10, 41}
    assert not report["written"]["exact"]


def test_a_quiet_channel_of_a_lossy_sound_reaches_the_target_too():
    sound = np.stack([np.sin(np.arange(1500) / 7), 1e-3 * np.sin(np.arange(1500) / 3)], 1) / 2
    found, report = fitted("audio", sound, rate=8000, preset="fast")
    each = 10 * np.log10(sound.var(0) / np.square(found - sound).mean(0))
    assert min(each) > 25 and report["metrics"]["worst_channel_snr"] == pytest.approx(
        min(each), 0.01
    )


def test_a_repair_is_scored_as_it_is_written(tmp_path):
    truth = 1e-3 * waves((800,), 1, np.random.default_rng(0)) + 0.1
    options = {"mask": abs(np.arange(800) - 400) < 5, "truth": truth, "preset": "compact"}
    report = inr_cli.fit("audio", truth, rate=8000, out=tmp_path, figure=False, **options).report
    assert report["metrics"]["snr"] == pytest.approx(report["written"]["snr"])
    written = soundfile.read(tmp_path / "reconstruction.wav", always_2d=True)[0]
    assert (written == truth)[~options["mask"]].all()


def test_labels_that_cannot_be_kept_are_a_failure():
    labels = np.array([0, 1, 2**31 - 1])[(X3 // 3 + Y3 // 5) % 3]
    assert "labels" in fitted("volume", labels)[1]["failure"]


def test_rounded_intensities_are_no_labels():
    _, report = fitted("volume", np.uint8(3 * Z3 + Y3 + X3 / 5))
    assert report["model"]["parameters_per_value"] < 0.2


@pytest.mark.parametrize("preset", ["fast", "compact"])
def test_a_lossy_preset_repairs_only_the_gaps(inrfit, no_figures, preset):
    pixels, scratch = np.uint8(255 * TEXTURE), abs(X - Y) < 2
    Image.fromarray(pixels).save("a.png")
    Image.fromarray(scratch).save("mask.png")
    done = inrfit("image", "a.png", "--mask", "mask.png", "--preset", preset, "--out", "picture")
    assert (np.asarray(Image.open("picture/reconstruction.png")) == pixels)[~scratch].all()
    assert "by total variation" in done.out and "PSNR" not in done.out

    samples = np.int16(20000 * (TEXTURE.ravel() - 0.5))
    soundfile.write("a.wav", samples, 8000)
    np.save("mask.npy", scratch.ravel())
    done = inrfit("audio", "a.wav", "--mask", "mask.npy", "--preset", preset, "--out", "sound")
    written = soundfile.read("sound/reconstruction.wav", dtype="int16")[0]
    assert (written == samples)[~scratch.ravel()].all()
    assert "by autoregression" in done.out and "SNR" not in done.out


def test_an_exact_volume_is_exact_along_its_smooth_axis_too():
    noise = np.random.default_rng(0).integers(0, 20, Z3.shape)
    values = np.uint16(1500 * (X3 + Y3 > 11) + noise)
    assert np.abs(fitted("volume", values, preset="exact", labels=False)[0] - values).max() < 0.5


def test_a_sound_on_a_large_offset_is_fitted_and_filled_at_its_own_level():
    tone = np.sin(np.arange(600) / 5)[:, None]
    truth = np.float32([0.9, 0] + [1e-4, 1e-13] * tone)
    damaged = np.where(abs(np.arange(600) - 300)[:, None] < 10, np.nan, truth)
    found, _ = fitted("audio", np.float32(damaged), rate=8000)
    assert (np.abs(found - truth).max(0) < [2e-6, 2e-15]).all()


def test_a_file_far_below_its_model_is_not_kept(inrfit, no_figures, monkeypatch):
    monkeypatch.setattr("inr_cli.tasks.image.job.from_floats", lambda x, dtype: x.astype(dtype))
    np.save("a.npy", np.uint8(255 * TEXTURE))
    done = inrfit("image", "a.npy", "--out", "run")
    assert done.code == 1 and "was not kept" in done.err and not list(Path("run").glob("recon*"))
    assert np.abs(inr_cli.load("run").render() - TEXTURE).max() < 0.005
