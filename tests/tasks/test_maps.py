"""Points as surveys have them: repeated, with gaps, along tracks, across the date line."""

import signal

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import Delaunay

import inr_cli
from inr_cli.runs.listener import Listener
from inr_cli.tasks.points.longitude import unwrapped

pytestmark = pytest.mark.usefixtures("coarse_maps")


def rms(error):
    return np.sqrt(np.mean(np.square(error)))


def seabed(unit):
    random = np.random.default_rng(3)
    waves = random.normal(size=(60, 2)) * np.exp(random.uniform(0.5, 3, (60, 1)))
    heights = np.linalg.norm(waves, axis=1) ** -0.8
    return -3000 + 200 * np.sin(unit @ waves.T + random.uniform(0, 7, 60)) @ heights


def tracks(random):
    along = np.linspace(0, 1, 50)
    lines = [np.c_[along, a + (b - a) * along] for a, b in random.random((8, 2))]
    return np.vstack([line[:, :: (-1) ** k] for k, line in enumerate(lines)])


def clusters(random):
    return np.repeat(random.random((16, 2)), 20, 0) + random.normal(0, 0.015, (320, 2))


def fit(folder, header, *columns, **options):
    np.savetxt(folder / "t.csv", np.column_stack(columns), "%.17g", ",", header=header, comments="")
    return inr_cli.fit("points", folder / "t.csv", out=folder / "run", figure=False, **options)


def grid_of(run):
    with np.load(run.folder / "reconstruction.npz") as arrays:
        return dict(arrays)


def mesh(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


@pytest.mark.parametrize("pattern", [lambda random: random.random((250, 2)), tracks, clusters])
def test_a_map_knows_its_error(tmp_path, pattern):
    random = np.random.default_rng(0)
    unit = pattern(random)
    run = fit(tmp_path, "x,y,z", unit, seabed(unit) + random.normal(0, 3, len(unit)), params=3000)
    grid = grid_of(run)
    places = mesh(grid["x"], grid["y"])
    inside = Delaunay(unit).find_simplex(places) >= 0
    errors, metrics = grid["z"][inside] - seabed(places[inside]), run.report["metrics"]
    for reported in (metrics["estimated_error"], metrics["held_out"]["rms"]):
        assert 0.5 < reported / rms(errors) < 2
    assert 0.85 < np.mean(np.abs(errors) < 2 * grid["z_std"][inside]) < 0.99
    assert (run.report["points"]["columns"]["z"]["block"] is None) == (len(unit) == 250)


def test_far_from_the_rows_the_field_is_the_mean_and_as_uncertain_as_the_values(tmp_path):
    x = np.r_[np.linspace(0, 10, 60), np.linspace(90, 100, 60)]
    bumps = gaussian_filter1d(np.random.default_rng(0).standard_normal(120), 2)
    grid = grid_of(fit(tmp_path, "x,z", x, 50 + (bumps - bumps.mean()) / bumps.std()))
    far, near = np.abs(grid["x"] - 50) < 25, np.abs(grid["x"] - 5) < 4
    assert np.abs(grid["z"][far] - 50).max() < 0.5
    assert 0.7 < np.median(grid["z_std"][far]) < 2 and grid["z_std"][near].max() < 0.1


def test_every_repeated_reading_counts(tmp_path):
    doses, responding = np.array([0, 1, 2, 3, 4, 6]), np.array([1, 4, 12, 28, 36, 39])
    outcomes = np.arange(40) < responding[:, None]
    run = fit(tmp_path, "dose,response", np.repeat(doses, 40), outcomes.ravel())
    np.testing.assert_allclose(run.load().at(doses)[:, 0], responding / 40, atol=0.05)
    assert run.report["points"]["rows"] == 240


def test_places_that_repeats_tell_apart_are_fitted_though_none_predicts_another(tmp_path):
    means, x = np.array([0, 3, 1, 4, 0]), np.repeat(np.arange(5), 20)
    run = fit(tmp_path, "x,z", x, means[x] + np.random.default_rng(0).normal(0, 0.2, 100))
    np.testing.assert_allclose(run.load().at(np.arange(5))[:, 0], means, atol=0.15)
    assert run.report["failure"] is None and run.report["metrics"]["held_out"]["rms"] > 1


def test_many_noisy_rows_average_out(tmp_path):
    random = np.random.default_rng(0)
    x = random.random(6000)
    run = fit(tmp_path, "x,z", x, np.sin(9 * x) + random.normal(0, 1, 6000), params=400)
    grid = grid_of(run)
    error = rms(grid["z"] - np.sin(9 * grid["x"]))
    assert error < 0.07 and 0.5 < rms(grid["z_std"]) / error < 2
    assert run.report["points"]["columns"]["z"]["noise"] == pytest.approx(1, rel=0.15)


def test_a_gap_in_one_column_leaves_the_others_measurement_in(tmp_path):
    x = np.linspace(0, 1, 80)
    run = fit(tmp_path, "x,v,w", x, np.sin(20 * x), np.where(x > 0.5, np.nan, x**2), values="v,w")
    written = np.genfromtxt(run.folder / "reconstruction.csv", delimiter=",", names=True)
    np.testing.assert_allclose(written["v"], np.sin(20 * x), atol=1e-3)
    np.testing.assert_allclose(written["w"][:40], x[:40] ** 2, atol=1e-3)
    grid = grid_of(run)
    assert grid["w_std"][-1] > 100 * grid["w_std"][60] and grid["v_std"].max() < 1e-3


def test_columns_may_need_different_levels(tmp_path):
    x, fresh = np.linspace(0, 1, 600), np.linspace(0.01, 0.99, 77)
    few = np.where(np.arange(600) % 30, np.nan, x**2)
    options = {"values": "v,w", "settings": {"model.width": 64}}
    run = fit(tmp_path, "x,v,w", x, np.sin(200 * x) + 3 * x, few, **options)
    assert [level["column"] for level in run.report["points"]["levels"]][-2:] == ["v", "w"]
    wanted = np.c_[np.sin(200 * fresh) + 3 * fresh, fresh**2]
    np.testing.assert_allclose(run.load().at(fresh), wanted, atol=0.01)


@given(st.floats(-180, 180), st.floats(1, 170), st.sampled_from([-180, 0]))
def test_longitudes_of_either_convention_come_back_in_one_piece(west, span, first):
    true = west + span * np.linspace(0, 1, 20)
    turns = (unwrapped((true - first) % 360 + first) - true) / 360
    np.testing.assert_allclose(turns, round(turns[0]), atol=1e-9)


def test_longitudes_all_round_the_globe_stay():
    degrees = np.random.default_rng(0).uniform(-180, 180, 2000)
    assert (unwrapped(degrees) == degrees).all()


def wind(lat, lon):
    return 8 + 3 * np.sin((lon - 178) / 3) * np.cos(lat / 4)


@pytest.fixture(scope="module")
def pacific(tmp_path_factory):
    lat, lon = ([-20, 172] + np.random.default_rng(0).random((80, 2)) * [12, 16]).T
    columns = lat, (lon + 180) % 360 - 180, wind(lat, lon)
    return fit(tmp_path_factory.mktemp("pacific"), "Lat,Lon,speed", *columns, params=800)


def test_a_field_across_the_date_line_takes_either_convention(inrfit, pacific):
    east = np.c_[np.linspace(-18, -10, 30), np.linspace(175, 185, 30)]
    west = east - [0, 360] * (east[:, 1:] > 180)
    assert inrfit("export", pacific.folder, "--out", "m.onnx").code == 0
    model, session = pacific.load(), onnxruntime.InferenceSession("m.onnx")
    for points in (east, west):
        (exported,) = session.run(None, {"points": np.float32(points)})
        for values in (model.at(points), model.module()(torch.tensor(points)).detach(), exported):
            np.testing.assert_allclose(values[:, 0], wind(*east.T), atol=0.02)
    crops = (model.render(crop=[-18, first, 4, 6], size=[3, 4]) for first in (178, -182))
    np.testing.assert_allclose(*crops)
    assert grid_of(pacific)["Lon"][[0, -1]] == pytest.approx([172, 188], abs=0.5)


def test_a_tiff_lies_where_its_values_are(inrfit, pacific):
    flags = "--crop", "-18,175,6,10", "--size", "4,11", "--out", "map.tif"
    assert inrfit("render", pacific.folder, *flags).code == 0
    with tifffile.TiffFile("map.tif") as file:
        pixels, tags = file.asarray(), file.geotiff_metadata
    assert tags["GTRasterTypeGeoKey"] == 1  # the tie point is a pixel's corner
    (across, down, _), (_, _, _, west, north, _) = tags["ModelPixelScale"], tags["ModelTiepoint"]
    row, column = np.indices((4, 11)) + 0.5
    np.testing.assert_allclose(pixels, wind(north - down * row, west + across * column), atol=0.02)


@pytest.mark.parametrize("by", ["time", "signal"])
def test_a_stop_does_not_wait_for_the_first_level(tmp_path, by):
    x, listener = np.random.default_rng(0).random(3000), Listener()
    if by == "time":
        assert fit(tmp_path, "x,z", x, np.sin(20 * x), time=0.01).report["stop_reason"] == "time"
    else:
        once = [signal.SIGINT]  # a second one would end the run unsaved
        listener.progress = lambda _: once and signal.raise_signal(once.pop())
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path, "x,z", x, np.sin(20 * x), listener=listener)
    model = inr_cli.load(tmp_path / "run")
    assert model.field.parameters < 4000 and rms(model.at(x)[:, 0] - np.sin(20 * x)) < 1e-3
