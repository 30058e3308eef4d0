"""A fit between its samples, against formulas and other libraries' interpolation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import inr_cli
from inr_cli.fields.filters import interpolate
from inr_cli.formats.images import read_image
from inr_cli.tasks.holdout import Holdout
from inr_cli.terms import prediction

pytestmark = pytest.mark.usefixtures("no_figures")


def fit(task, values, **options):
    return inr_cli.fit(task, values, save=False, threads=1, **options)


def relative(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def decibels(found, truth):
    return -10 * np.log10(np.mean(np.square(found - truth)))


def enlarged(pixels, factor):
    size = (factor * pixels.shape[1], factor * len(pixels))
    picture = Image.fromarray(np.float32(pixels / 255))
    return np.asarray(picture.resize(size, Image.Resampling.LANCZOS)).clip(0, 1)


@pytest.fixture
def face(samples):
    return read_image(samples / "cameraman.png").pixels[40:88, 90:138, 0]


@pytest.mark.parametrize(("preset", "gain"), [("default", 3), ("fast", 1.5), ("compact", 0.5)])
def test_a_photograph_is_near_lanczos_and_shows_no_tiles(face, preset, gain):
    run, wanted = fit("image", face, preset=preset), enlarged(face, 8)
    zoom = run.load().render(scale=8)
    inner = np.s_[20:-20, 20:-20]
    found = decibels(zoom[inner], wanted[inner])
    assert run.report["metrics"]["between"] == pytest.approx(found, abs=1)
    without = fit("image", face, preset=preset, settings={"solver.between": 0, "margin": 0.5})
    assert found > decibels(without.load().render(scale=8)[inner], wanted[inner]) + gain
    ours, theirs = (
        np.abs([np.diff(x)[:, 127::128], np.diff(x.T)[:, 127::128]]).mean() for x in (zoom, wanted)
    )
    assert ours < 1.2 * theirs


@pytest.mark.parametrize("preset", ["default", "compact"])
def test_held_out_pixels_do_not_reach_the_fit_through_their_neighbours(face, preset):
    picture = face[:32, :32]
    spoilt = np.where(Holdout(picture[..., None], 0.2, 0).hidden, 255 - picture, picture)
    runs = (fit("image", x, preset=preset, holdout=0.2, steps=3) for x in (picture, spoilt))
    np.testing.assert_array_equal(*(run.load().render(scale=2) for run in runs))


def errors_of_derivatives(task, formula, side, axes, **options):
    """Of the gradient and the Laplacian, at random points."""
    grid = torch.from_numpy(np.indices((side,) * axes)).double()
    values = formula(*(grid.flip(0) if task == "image" else grid))
    model = fit(task, values.float().numpy(), **options).load()
    points = np.random.default_rng(0).uniform(0, side - 1, (400, axes))

    def at(point):
        return formula(*point)

    gradient = torch.vmap(torch.func.grad(at))(torch.from_numpy(points))
    hessian = torch.vmap(torch.func.jacrev(torch.func.grad(at)))(torch.from_numpy(points))
    wanted = {"gradient": gradient, "laplacian": hessian.diagonal(0, 1, 2).sum(1)}
    return [
        relative(model.differentiated(kind, lambda each: each.at(points))[:, 0], truth.numpy())
        for kind, truth in wanted.items()
    ]


@pytest.mark.parametrize(
    ("preset", "side", "most"),
    [("default", 40, (0.02, 0.1)), ("fast", 48, (0.05, 0.5)), ("fast", 40, (0.15, 1))],
    ids=["default", "fast, in two levels", "fast, in one"],
)
def test_a_smooth_pictures_derivatives(preset, side, most):
    def formula(x, y):
        return (x / 5).sin() * (y / 7).cos() + y / 60

    assert np.less(errors_of_derivatives("image", formula, side, 2, preset=preset), most).all()


@pytest.mark.parametrize(
    ("preset", "most"), [("default", (0.02, 0.1)), ("exact", (0.02, 0.1)), ("fast", (0.15, 0.5))]
)
def test_a_smooth_volumes_derivatives(preset, most):
    def formula(z, y, x):
        return (x / 3).sin() + (y / 4).cos() * z / 20

    side = 12 if preset == "exact" else 20
    assert np.less(errors_of_derivatives("volume", formula, side, 3, preset=preset), most).all()


@pytest.mark.parametrize("hertz", [100, 5000, 15000, 18000])
def test_a_tone_is_right_at_a_higher_rate_and_in_its_slope_up_to_its_ends(hertz):
    def angle(count, rate):
        return 2 * np.pi * hertz * np.arange(count) / rate + 0.3

    run = fit("audio", np.float32(np.sin(angle(1000, 44100)) / 2), rate=44100)
    model = run.load()
    assert relative(model.render(96000)[:2170, 0], np.sin(angle(2170, 96000)) / 2) < 10 ** (-3.5)
    slope = model.differentiated("gradient", lambda each: each.render()).ravel()
    assert relative(slope, np.pi * hertz * np.cos(angle(1000, 44100))) < 0.005
    assert run.report["metrics"]["between"] > 60


@given(frequency=st.floats(0.1, 3), phase=st.floats(0, 6), offset=st.floats(-1, 1))
def test_a_tone_is_continued_at_both_ends(frequency, phase, offset):
    tone = (offset + (frequency * torch.arange(-8, 306).double() + phase).sin()).float()[None]
    torch.testing.assert_close(prediction.continued(tone[:, 8:-6], 8, 6), tone, atol=0.01, rtol=0)


@given(shape=st.lists(st.integers(1, 7), min_size=1, max_size=4))
def test_an_interpolation_passes_through_its_samples(shape):
    values = np.random.default_rng(0).random((*shape, 2))
    centres = np.indices(shape).reshape(len(shape), -1).T + 0.5
    np.testing.assert_allclose(interpolate(values, centres, 3), values.reshape(-1, 2), atol=1e-12)
