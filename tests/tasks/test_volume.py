"""`inrfit volume`, against functions that are known everywhere."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.fft import dctn, idctn

import inr_cli
from inr_cli import InputError
from inr_cli.tasks.volume.scores import SlabErrors, cosine_error


def wave(*indices):
    return 500 + 20 * np.sin(sum(x / (3 + k) for k, x in enumerate(indices))) + indices[0]


def grid(*shape):
    return wave(*np.indices(shape))


def fit(array, **flags):
    return inr_cli.fit("volume", array, save=False, device="cpu", **flags)


@pytest.mark.parametrize("shape", [(900,), (40, 50), (9, 14, 20), (6, 7, 8, 9), (1, 30, 40)])
def test_any_number_of_axes_is_right_between_the_samples_too(shape):
    run = fit(grid(*shape))
    assert run.report["model"]["parameters"] <= np.prod(shape) / 8
    points = np.random.default_rng(0).random((200, len(shape))) * (np.array(shape) - 1)
    model = run.load()
    assert np.abs(model.at(points)[:, 0] - wave(*points.T)).mean() < 0.5
    by_module = model.module()(torch.from_numpy(points)).detach()
    np.testing.assert_allclose(by_module, model.at(points), atol=1e-3)


def test_the_command_beats_cosines_and_its_model_can_be_used(inrfit, samples, tmp_path):
    report = inrfit("volume", samples / "vortex.npy", "--out", "run", "--json").report
    truth, found = np.load(samples / "vortex.npy"), np.load("run/reconstruction.npy")
    psnr = 10 * np.log10(np.ptp(truth) ** 2 / np.mean((truth - found) ** 2))
    assert report["metrics"]["psnr"] == pytest.approx(psnr, abs=0.01)
    assert psnr > report["baselines"]["lowest_cosines"]["psnr"] + 3
    assert Image.open("run/summary.png").width > 1000
    inrfit("render", "run", "--slice", "y=7", "--crop", "2,4,10,20", "--out", "part.npy")
    np.testing.assert_allclose(np.load("part.npy"), found[2:12, 7, 4:24], atol=1e-4)
    inrfit("render", "run", "--slice", "11.5", "--size", "64x80", "--out", "slice.png")
    assert Image.open("slice.png").size == (80, 64)
    for flags in (("--slice", "z=24"), ("--slice", "t=1"), ("--rate", 5), ("--size", "4x4")):
        assert inrfit("render", "run", *flags, "--out", "no.npy").code == 2
    assert inrfit("info", "run", "--json").report["signal"]["coordinates"] == ["z", "y", "x"]
    smaller = inrfit("export", "run", "--bits", 16, "--out", "b.safetensors", "--json").report
    assert abs(smaller["loss_db"]) < 0.1
    assert inrfit("export", "run", "--out", "b.onnx", "--json").report["largest_error"] < 1e-4


def test_channels_are_no_coordinate():
    vectors = np.stack([grid(8, 10, 12), -grid(8, 10, 12), grid(8, 10, 12) / 2], -1)
    model = fit(vectors, channels=True).load()
    assert model.coordinates == ["z", "y", "x"] and np.abs(model.render() - vectors).mean() < 1


def test_streaming_changes_nothing(monkeypatch):
    vectors = np.stack([grid(9, 20, 21), grid(9, 20, 21)[::-1]], -1).astype(np.int16)
    whole = fit(vectors, channels=True, steps=3).load().render()
    monkeypatch.setattr("inr_cli.tasks.volume.job._STREAMED", 0)
    monkeypatch.setattr("inr_cli.terms.patches._KEPT", 0)
    np.testing.assert_array_equal(fit(vectors, channels=True, steps=3).load().render(), whole)


def test_a_mask_nan_and_a_marker_are_the_same_gap_and_the_truth_only_scores(tmp_path):
    truth = grid(10, 12, 14)
    hidden = np.random.default_rng(0).random(truth.shape) < 0.5
    np.save(tmp_path / "mask.npy", hidden)
    np.save(tmp_path / "truth.npy", truth)
    files = {"mask": tmp_path / "mask.npy", "truth": tmp_path / "truth.npy"}
    masked = fit(np.where(hidden, -7, truth), **files)
    found = masked.load().render()
    for gap in (np.nan, 9.97e36):
        np.testing.assert_array_equal(fit(np.where(hidden, gap, truth)).load().render(), found)
    report, error = masked.report, np.mean((found - truth)[hidden] ** 2)
    assert report["metrics"]["missing"]["mse"] == pytest.approx(error)
    assert error < report["baselines"]["interpolation"]["missing"]["mse"]
    assert report["restoration"]["missing"] == hidden.sum()


def test_held_out_values_are_never_trained_on():
    noise = np.random.default_rng(0).normal(size=(8, 8, 8))
    scores = fit(noise, holdout=0.2, preset="exact", steps=15).report["metrics"]
    assert scores["held_out"]["mse"] > 0.8 and scores["mse"] < 0.21 * scores["held_out"]["mse"]


def test_the_exact_preset_gives_integers_back(tmp_path):
    levels = np.random.default_rng(0).integers(0, 256, (6, 8, 9), np.uint8)
    np.savez(tmp_path / "a.npz", counts=levels)
    inr_cli.fit("volume", tmp_path / "a.npz", preset="exact", out=tmp_path / "run", figure=False)
    assert (np.load(tmp_path / "run" / "reconstruction.npz")["counts"] == levels).all()


@pytest.mark.parametrize(
    ("array", "mask", "message"),
    [
        (grid(4, 5, 6), np.ones((4, 6, 5)), r"shape \(4, 6, 5\)"),
        (grid(4, 5, 6), np.ones((4, 5, 6)), "Every value"),
        (np.full((4, 5, 6), np.nan), None, "Every value"),
        (np.array([1, np.inf, 2]), None, "infinite"),
        (np.zeros((2, 2, 2, 2, 2)), None, "--channels"),
        (np.zeros((0, 3)), None, "shape"),
    ],
)
def test_bad_input(tmp_path, array, mask, message):
    if mask is not None:
        np.save(tmp_path / "mask.npy", mask)
    with pytest.raises(InputError, match=message):
        fit(array, mask=None if mask is None else tmp_path / "mask.npy")


def test_the_baseline_is_the_error_of_the_lowest_cosines():
    values = np.random.default_rng(0).random((6, 6, 6))
    spectrum = dctn(values, norm="ortho")
    spectrum[np.indices(values.shape).sum(0) > 1] = 0  # four are left
    wanted = np.mean((idctn(spectrum, norm="ortho") - values) ** 2)
    assert cosine_error(values[..., None], 4, 0, 1) == pytest.approx(wanted, 1e-5)
    two_channels = np.stack([values, values], -1)  # which share the coefficients
    assert cosine_error(two_channels, 8, 0, 1) == pytest.approx(wanted, 1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_scores_add_up_over_slabs(sign):
    errors = SlabErrors(np.zeros((2, 2, 1)))
    errors.add(slice(0, 1), sign * np.array([[[3], [-1]]]))
    errors.add(slice(1, 2), sign * np.array([[[-2], [0]]]))
    wanted = {"psnr": 10 * np.log10(100 / 3.5), "mse": 3.5, "largest_error": 3}
    assert errors.scores(peak=10) == pytest.approx(wanted)


def test_a_folder_holds_files_and_folders_of_slices_to_compare_on(inrfit, tmp_path):
    (tmp_path / "in" / "stack").mkdir(parents=True)
    np.save("in/a.npy", grid(6, 10, 12))
    for k, pixels in enumerate(grid(6, 10, 12)):
        np.save(f"in/stack/{k}.npy", pixels)
    flags = ("--models", "siren,lrnn", "--seeds", 1, "--steps", 8, "--no-figure", "--json")
    table = inrfit("compare", "volume", "in", *flags).report
    assert sorted(table["inputs"]) == ["in/a.npy", "in/stack"] and not table["failures"]
    assert table["models"][0]["psnr"] > 25 and table["models"][0]["psnr_sd"] == 0


def test_a_version_2_model_renders_as_it_did(fixtures):
    model = inr_cli.load(fixtures / "v2" / "volume.safetensors")
    np.testing.assert_allclose(model.render(), grid(6, 10, 12), atol=1.5)
    assert model.signal.geometry.spacing == (2, 0.5, 0.5)
