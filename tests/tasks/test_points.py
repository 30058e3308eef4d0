import signal
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator

import inr_cli
from inr_cli.runs.listener import Listener

pytestmark = pytest.mark.usefixtures("no_figures", "coarse_maps")


def hill(unit):
    """Of points in 0..1."""
    return np.sin(4 * unit[:, 0] + 1) * np.cos(3 * unit[:, -1]) + unit.sum(1)


def rows(count, axes=2, seed=0):
    unit = np.random.default_rng(seed).random((count, axes))
    return unit, hill(unit)


def rms(error):
    return np.sqrt(np.mean(np.square(error)))


def write(table, header="x,y,z"):
    np.savetxt("t.csv", table, "%.17g", ",", header=header, comments="")
    return "t.csv"


@pytest.mark.parametrize("axes, noise", [(1, 0), (2, 0), (2, 0.1), (3, 0), (5, 0)])
def test_fresh_points_are_nearer_the_truth_than_the_splines(axes, noise):
    (unit, values), (fresh, truth) = rows(150, axes), rows(300, axes, seed=1)
    values = values + noise * np.random.default_rng(2).standard_normal(len(values))
    run = inr_cli.fit("points", np.column_stack([unit, values]), save=False)
    spline = RBFInterpolator(unit, values, smoothing=noise / 10)
    assert rms(run.load().at(fresh)[:, 0] - truth) < rms(spline(fresh) - truth)


def test_units_and_the_order_of_rows_change_nothing():
    (unit, values), (fresh, truth) = rows(100), rows(50, seed=1)
    origin, scale = np.array([5.4e6, 0]), np.array([1e3, 1e-9])
    table = np.column_stack([origin + scale * unit, 1e-20 * (1000 + values)])
    first, second = (
        inr_cli.fit("points", each, save=False).load().at(origin + scale * fresh)[:, 0]
        for each in (table, table[::-1])
    )
    assert (first == second).all()
    assert rms(first * 1e20 - 1000 - truth) < 1e-2


def test_the_held_out_error_is_the_noise_and_the_fit_is_below_it():
    unit, values = rows(400)
    noisy = values + 0.1 * np.random.default_rng(3).standard_normal(400)
    run = inr_cli.fit("points", np.column_stack([unit, noisy]), save=False, holdout=0.3, params=800)
    assert run.report["points"]["held_out"] == 240 and run.report["model"]["parameters"] <= 800
    for scores in (run.report["metrics"], run.report["baselines"]["rbf"]):
        assert 0.085 < scores["held_out"]["rms"] < 0.13
    assert rms(run.load().at(unit)[:, 0] - values) < 0.05


def test_columns_are_chosen_by_name_or_number_and_gaps_are_filled(inrfit):
    unit, values = rows(120)
    table = np.column_stack([values, unit[:, 1], np.ones(120), unit[:, 0], 50 - 7 * values])
    table[5, 0] = np.nan
    flags = "--inputs", "x, 2", "--values", "a,b", "--out", "run", "--json"
    report = inrfit("points", write(table, "a,y,one,x,b"), *flags).report
    assert report["points"]["inputs"] == ["x", "y"] and "1 row(s)" in report["warnings"][0]
    written = np.genfromtxt("run/reconstruction.csv", delimiter=",", names=True)
    np.testing.assert_allclose(written["a"], values, atol=1e-2)
    np.testing.assert_allclose(written["b"], 50 - 7 * values, atol=7e-2)
    with np.load("run/reconstruction.npz") as grid:
        assert grid["x"][[0, -1]] == pytest.approx([unit[:, 0].min(), unit[:, 0].max()])
        middle = np.array([[grid["x"][15], grid["y"][42]]])
        assert grid["a"][15, 42] == pytest.approx(hill(middle)[0], abs=1e-3)
    np.save("far.npy", [[0.5, 1.2]])
    assert "outside" in inrfit("render", "run", "--at", "far.npy", "--out", "v.npy").err


def test_tiles_add_the_detail_of_a_cluster_and_a_resumed_fit_is_the_same(tmp_path):
    def bumpy(p):
        return hill(p) + 0.3 * np.exp(-np.square((p - 0.1) / 0.02).sum(1))

    unit = np.vstack([rows(100)[0], 0.2 * rows(700, seed=1)[0]])
    table, fresh = np.column_stack([unit, bumpy(unit)]), 0.02 + 0.16 * rows(200, seed=2)[0]

    def fit(out, **options):
        settings = {"model.width": 128}  # too narrow for the first level to resolve the cluster
        return inr_cli.fit("points", table, out=tmp_path / out, settings=settings, **options)

    coarse, whole = (
        run.load().at(fresh)[:, 0] for run in (fit("one", steps=1), fit("all", steps=2))
    )
    assert rms(whole - bumpy(fresh)) < 0.2 * rms(coarse - bumpy(fresh))
    listener, steps = Listener(), []

    def interrupt_once(stage):
        steps.append(stage.outcome.steps)
        if steps[-1] == 1 and steps.count(1) == 1:
            signal.raise_signal(signal.SIGINT)

    listener.progress = interrupt_once
    with pytest.raises(KeyboardInterrupt):
        fit("cut", steps=2, listener=listener)
    assert steps[-1] == 1
    assert (fit("cut", steps=2, listener=listener).load().at(fresh)[:, 0] == whole).all()
    assert steps == sorted(steps) and steps[-1] == 2  # it went on, and did not start again


def test_noise_alone_is_a_failure(inrfit):
    table = np.random.default_rng(0).random((300, 3))
    done = inrfit("points", write(table), "--params", 400, "--holdout", 0.3)
    assert done.code == 1 and "no better than the mean" in done.err


@pytest.mark.parametrize(
    "change, flags, message",
    [
        (lambda t: t * [1, 0, 1], [], "column 'y' is constant"),
        (lambda t: t[[0, 1] * 9], [], "18 value(s) of 'z', at 2 place(s)"),
        (lambda t: t[:9], [], "9 value(s)"),
        (lambda t: t, ["--values", "zz"], "zz"),
        (lambda t: t, ["--inputs", "x,z", "--values", "z"], "named twice"),
        (lambda t: t, ["--inputs", "x,y,z"], "another one of values"),
        (lambda t: t, ["--model", "hashgrid"], "one layer"),
        (lambda t: t, ["--params", 3], "too small"),
    ],
)
def test_bad_input_is_named(inrfit, change, flags, message):
    done = inrfit("points", write(change(np.column_stack(rows(30)))), *flags)
    assert done.code == 2 and message in done.err and not Path("runs").exists()


def test_text_among_the_numbers_is_named(inrfit):
    path = Path(write(np.column_stack(rows(30))))
    path.write_text(path.read_text() + "0.5,0.5,high\n")
    done = inrfit("points", path)
    assert done.code == 2 and "high" in done.err and "32" in done.err


def test_models_are_compared_on_held_out_rows(inrfit):
    flags = "--models", "siren,lrnn", "--seeds", 1, "--params", 300, "--json"
    table = inrfit("compare", "points", write(np.column_stack(rows(100))), *flags).report
    assert [row["held_out_psnr"] > 25 for row in table["models"]] == [True, True]
