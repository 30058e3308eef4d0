import numpy as np
import pytest

import inr_cli

SWING = """\
variables: {x: [0, 50]}
unknowns: u
equations: u'' = -(u - 300)/100
conditions: {x = 0: u = 300, x = 50: 10*u' + u = 300 + cos(5) + sin(5)}
exact: 300 + sin(x/10)
"""
HEAT = """\
variables: {t: [0, 1], x: [0, 2*pi]}
unknowns: u
equations: u_t = u_xx/2
conditions: {t = 0: u = cos(x)}
periodic: x
"""
DECAY = "variables: {t: [0, 1]}\nunknowns: u\nequations: u_t = -u\nconditions: {t = 0: u = 1}\n"
QUICK = ("--threads", 1, "--json")


def test_a_solve_and_its_files(inrfit, spec, tmp_path):
    run = inrfit("pde", spec(SWING), "--params", 150, "--out", "run", *QUICK)
    report, metrics = run.report, run.report["metrics"]
    assert (run.code, report["stop_reason"], report["warnings"]) == (0, "target", [])
    assert report["model"]["parameters"] <= 150
    assert len(metrics["residuals"]) == 3
    assert max(metrics["residuals"].values()) <= metrics["residual"] < 1e-6
    assert metrics["max_error"] < 1e-5
    assert metrics["psnr"] == pytest.approx(10 * np.log10(4 / metrics["mse"]), abs=0.01)
    assert report["baselines"]["constant"]["max_error"] > 0.9
    assert (tmp_path / "run/summary.png").stat().st_size > 10_000
    saved = np.load("run/reconstruction.npz")
    np.testing.assert_allclose(saved["u"], 300 + np.sin(saved["x"] / 10), atol=1e-5, rtol=0)


def test_time_windows_against_a_reference(inrfit, spec, no_figures):
    t, x = np.linspace(0, 1, 5), np.linspace(0, 2 * np.pi, 9)
    truth = np.exp(-t / 2)[:, None] * np.cos(x)
    np.savez("truth.npz", x=x, t=t, u=truth.T)
    flags = ("--params", 300, "--set", "windows=2", "--steps", 60, "--reference", "truth.npz")
    report = inrfit("pde", spec(HEAT), *flags, "--out", "run", *QUICK).report
    assert (report["model"]["networks"], report["steps"]) == (2, 60)
    assert report["metrics"]["relative_l2"] < 1e-3
    assert report["metrics"]["residuals"]["between windows: u"] < 1e-3

    np.save("points.npy", [[0.25, 0.0], [1.0, np.pi]])
    assert inrfit("render", "run", "--at", "points.npy", "--out", "at.npy").code == 0
    np.testing.assert_allclose(np.load("at.npy"), [[truth[1, 0]], [truth[4, 4]]], atol=1e-3)
    assert inrfit("render", "run", "--size", "5x9", "--out", "grid.npy").code == 0
    np.testing.assert_allclose(np.load("grid.npy"), truth, atol=1e-3)
    inrfit("render", "run", "--size", "3x9", "--crop", f"0.5,0,0.5,{2 * np.pi}", "--out", "end.npz")
    np.testing.assert_allclose(np.load("end.npz")["u"], truth[2:], atol=1e-3)
    assert inrfit("render", "run", "--scale", 0.1, "--out", "picture.png").code == 0
    np.save("points.npy", [[np.pi, 1.0]])
    assert "0 ≤ t ≤ 1" in inrfit("render", "run", "--at", "points.npy", "--out", "at.npy").err


@pytest.mark.parametrize("model", ["siren", "spder", "hermite", "fourier", "wire", "gauss"])
def test_every_smooth_model_trains(inrfit, spec, no_figures, model):
    flags = ("--model", model, "--params", 80, "--steps", 20)
    report = inrfit("pde", spec(DECAY + "exact: exp(-t)"), *flags, *QUICK).report
    assert report["metrics"]["relative_l2"] < 1e-4


@pytest.mark.parametrize("preset", ["adam", "soap"])
def test_gradient_descent_trains(inrfit, spec, no_figures, preset):
    flags = ("--preset", preset, "--params", 150, "--steps", 150, "--set", "points=64")
    report = inrfit("pde", spec(DECAY + "exact: exp(-t)"), *flags, *QUICK).report
    assert report["metrics"]["relative_l2"] < 0.05 * report["baselines"]["constant"]["relative_l2"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((("--model", name), "has kinks") for name in ("relu", "finer", "tropical", "hashgrid")),
        (("--model", "spder", "--set", "model.wave=spder"), "model.wave=arctan"),
        (("--model", "wire", "--set", "model.complex=true"), "model.complex=false"),
        (("--params", 5), "too small"),
        (("--set", "model.width=500"), "--preset soap"),
        (("--set", "windows=2"), "derivative by t"),
    ],
)
def test_refusals(inrfit, spec, tmp_path, flags, message):
    run = inrfit("pde", spec(SWING), *flags)
    assert run.code == 2
    assert message in run.err
    assert not (tmp_path / "runs").exists()


def test_the_exact_solution_is_never_trained_on(inrfit, spec, no_figures):
    solutions = []
    for exact in ("", "exact: 1000*sin(40*t)"):
        run = inrfit("pde", spec(DECAY + exact), "--params", 60, "--steps", 12, *QUICK)
        solutions.append(inr_cli.load(run.report["folder"]).render())
    assert np.array_equal(*solutions)
    assert "does not satisfy 'u_t = -u'" in run.err


def test_a_changed_reference_makes_a_new_run(inrfit, spec, no_figures):
    path, t, errors = spec(DECAY + "reference: truth.npz"), np.linspace(0, 1, 5), []
    for factor in (1, 2):
        np.savez("truth.npz", t=t, u=factor * np.exp(-t))
        report = inrfit("pde", path, "--params", 60, "--steps", 10, *QUICK).report
        errors.append(report["metrics"]["relative_l2"])
    assert errors == pytest.approx([0, 0.5], abs=0.01)


def test_a_large_residual_is_a_failure(inrfit, spec, no_figures):
    impossible = DECAY.replace("u = 1}", "u = 1, t = 1: u = 5}")
    run = inrfit("pde", spec(impossible), "--params", 60, "--steps", 20, *QUICK)
    assert run.code == 1
    assert "was not solved" in run.report["failure"]
    assert "was not solved" in run.err


@pytest.mark.parametrize("flags", [(), ("--quiet",)])
def test_a_warning_before_the_fit_is_shown_once(inrfit, spec, no_figures, flags):
    run = inrfit("pde", spec(DECAY + "exact: exp(t)"), "--params", 30, "--steps", 2, *QUICK, *flags)
    assert run.err.count(run.report["warnings"][0]) == 1


def test_a_power_of_a_negative_start_stops_before_the_fit(inrfit, spec):
    run = inrfit("pde", spec(DECAY.replace("-u", "u^1.5").replace("u = 1", "u = -1")))
    assert run.code == 2
    assert "line 3: 'u_t = u^1.5' is infinite or undefined" in run.err


def test_a_power_of_a_solution_that_turns_negative_stops_early(inrfit, spec, no_figures):
    falling = "variables: {x: [0, 1]}\nunknowns: u\nequations: u_xx = u^1.5\n"
    falling += "conditions: {x = 0: u = 3, x = 1: u = -1}"
    run = inrfit("pde", spec(falling), "--params", 60, *QUICK)
    assert run.code == 1
    assert "'u_xx = u^1.5' is infinite or undefined" in run.report["failure"]
    assert run.report["steps"] <= 30


def test_a_version_1_model_and_spec(inrfit, fixtures):
    model = inr_cli.load(fixtures / "v1/pde.safetensors")
    values = model.at([[0.3, -0.5, 0.25], [0.6, 0.8, 1.0], [0.9, 0.9, 0.5]])
    u = np.exp([-0.25, -1]) * np.cos([-0.2, 1.4])
    np.testing.assert_allclose(values[:2], np.stack([u, -u], 1), atol=1e-4)
    assert np.isnan(values[2]).all()
    assert model.render(size=(3, 5, 2)).shape == (3, 5, 2, 2)

    report = inrfit("pde", fixtures / "v1/pde.yaml", "--params", 60, "--steps", 1, *QUICK).report
    assert (report["warnings"], report["pde"]["unknowns"]) == ([], ["u", "v"])
