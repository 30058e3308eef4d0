"""Renders on a coarser grid than the input's, and derivatives in the file's own units."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import inr_cli
from inr_cli.formats import grid
from inr_cli.tasks import model as task_model

pytestmark = pytest.mark.usefixtures("no_figures")


def fitted(task, values, **options):
    return inr_cli.fit(task, values, save=False, threads=1, **options).load()


def reduced(values, size, box=None):
    picture = Image.fromarray(np.float32(values))
    return np.asarray(picture.resize(size, Image.Resampling.LANCZOS, box))


@pytest.fixture(scope="module")
def noise():
    values = np.random.default_rng(0).random((24, 32), np.float32)
    return values, fitted("image", values)


@pytest.mark.parametrize("size", [(8, 6), (13, 5), (1, 1), (32, 7), (9, 24)])
def test_a_smaller_picture_is_pillows(noise, size):
    values, model = noise
    np.testing.assert_allclose(model.render(size=size), reduced(values, size), atol=1e-4)


def test_a_crop_is_filtered_with_its_surroundings_and_points_are_not(noise):
    values, model = noise
    wanted = reduced(values, (4, 3), (6, 9, 18, 18))
    np.testing.assert_allclose(model.render(1 / 3, crop=(6, 9, 12, 9)), wanted, atol=1e-4)
    points = np.indices((8, 6)).reshape(2, -1).T * 4
    np.testing.assert_allclose(model.at(points)[:, 0], values[::4, ::4].T.ravel(), atol=1e-4)


@pytest.mark.parametrize("size", [(8, 6), (8, 24)])
def test_a_render_in_slabs_is_the_same(noise, size, monkeypatch):
    values, model = noise
    monkeypatch.setattr(task_model, "slabs", lambda shape: grid.slabs(shape, 100))
    np.testing.assert_allclose(model.render(size=size), reduced(values, size), atol=1e-4)


def test_a_highlight_casts_no_negative_ring():
    scene = 1 + np.random.default_rng(0).random((24, 24), np.float32)
    scene[11:13, 11:13] = 1e5
    small = fitted("image", scene).render(0.25)
    assert small.min() > 0.9 and small.mean() == pytest.approx(scene.mean(), rel=0.2)


def test_stripes_in_a_volume_become_grey_and_a_slice_is_not_filtered():
    stripes = np.float32(np.indices((12, 6, 6))[0] % 2)
    model = fitted("volume", stripes, preset="exact")
    np.testing.assert_allclose(model.render(size=(4, 6, 6))[1:-1], 0.5, atol=0.02)
    np.testing.assert_allclose(model.render(0.5, slice=3), 1, atol=1e-3)


@pytest.mark.parametrize("slices", [(), (2,)])
def test_a_smaller_ct_slice_is_filtered(samples, slices):
    sinogram = np.load(samples / "sinogram.npy")
    scan = np.stack([sinogram] * 2, 1) if slices else sinogram
    model = fitted("ct", scan, size=24, steps=2, **{"slice": "all"} if slices else {})
    whole, small = (model.render(size=(n, n)).reshape(-1, n, n) for n in (24, 8))
    for before, after in zip(whole, small, strict=True):
        np.testing.assert_allclose(after, reduced(before, (8, 8)).clip(0), atol=1e-5 * whole.max())


def test_a_lower_rate_keeps_a_low_tone_and_removes_high_ones():
    def tones(seconds, *hertz):
        return 0.25 * np.sin(2 * np.pi * np.outer(seconds, hertz)).sum(1)

    model = fitted(
        "audio", np.float32(tones(np.arange(2205) / 44100, 1000, 9000, 15000)), rate=44100
    )
    for start, duration in ((0, 0.05), (0.01234, 0.02)):
        found = model.render(16000, (start, duration))[:, 0]
        error = found - tones(start + np.arange(round(16000 * duration)) / 16000, 1000)
        assert np.abs(error if start else error[80:-80]).max() < 0.25 * 10 ** (-70 / 20)


def test_physical_derivatives_follow_the_files_spacing(inrfit):
    t, z, y, x = np.indices((3, 8, 8, 8))
    bowl = np.float32(t**2 + (2 * z) ** 2 + (0.5 * y) ** 2 + (0.25 * x) ** 2)[:, :, None]
    metadata = {"axes": "TZCYX", "spacing": 2, "unit": "um", "finterval": 0.1}
    tifffile.imwrite("bowl.tif", bowl, imagej=True, resolution=(4, 2), metadata=metadata)
    inrfit("volume", "bowl.tif", "--params", 1500, "--out", "run")
    np.save("at.npy", [[1, 3, 4, 5]])
    found = {}
    for kind in ("gradient", "laplacian"):
        inrfit(
            "render", "run", "--at", "at.npy", "--derivative", kind, "--physical", "--out", "d.npy"
        )
        found[kind] = np.load("d.npy").ravel()
    np.testing.assert_allclose(found["gradient"][1:], [12, 4, 2.5], rtol=0.1)
    np.testing.assert_allclose(found["laplacian"], 6, rtol=0.25)  # time is left out
    for name, flags in (("plain.npy", ()), ("physical.npy", ("--physical",))):
        inrfit("render", "run", "--slice", "t=1", "--derivative", "gradient", *flags, "--out", name)
    np.testing.assert_allclose(np.load("physical.npy"), np.load("plain.npy") / [0.1, 2, 0.5, 0.25])
    assert inrfit("render", "run", "--physical", "--out", "no.npy").code == 2


def test_physical_derivatives_need_an_even_spacing_and_say_when_there_is_none(noise):
    _, model = noise

    def slope(each):
        return each.differentiated("gradient", lambda view: view.at([[3, 4]]), physical=True)

    slope(model)
    assert "no spacing" in model.compute.warnings()[-1]
    geometry = model.signal.geometry.model_copy(
        update={"ticks": {"x": tuple(np.arange(32.0) ** 2)}}
    )
    signal = model.signal.model_copy(update={"geometry": geometry})
    with pytest.raises(inr_cli.InputError, match="unevenly"):
        slope(type(model)(model.field, signal, model.compute))
