"""What a solution is used for: as a module, as ONNX, for derivatives, and as a start."""

import re

import numpy as np
import pytest
import torch

import inr_cli
from inr_cli.errors import InputError
from inr_cli.export.onnx import runner

LINE = "variables: {x: [0, 1]}\nunknowns: u\n"
ROD = LINE + "equations: u'' = 5*u\nconditions: {x = 0: u = 300, x = 1: u = 400}\n"
SWING = "variables: {t: [0, 4]}\nunknowns: u\nequations: u'' = -4*u\n"
SWING += "conditions: {t = 0: [u = 1, u' = 0]}\n"
MODES = LINE + "parameters: {k: 7}\nequations: u'' = -k*u\n"
MODES += "conditions: {x = 0: [u = 0, u' = 1], x = 1: u = 0}\n"
KINDS = ["v1/pde.safetensors", "v2/pde.safetensors", "v2/pde_windows.safetensors"]


def points_within(model):
    low, high = np.array(model.signal.ranges).T
    points = np.random.default_rng(0).uniform(low, high, (200, len(low))).astype(np.float32)
    return points[np.isfinite(model.at(points)[:, 0])]


def test_a_saved_model_with_windows_a_jump_a_polygon_and_a_swept_constant(fixtures):
    model, saved = inr_cli.load(fixtures / KINDS[2]), np.load(fixtures / "v2/pde_windows.npz")
    assert np.isnan(saved["values"]).any()
    np.testing.assert_allclose(model.at(saved["points"]), saved["values"], atol=1e-12)


@pytest.mark.parametrize("name", KINDS)
def test_the_module_and_onnx_equal_at(inrfit, fixtures, tmp_path, name):
    model = inr_cli.load(fixtures / name)
    points = points_within(model)
    wanted = model.at(points)
    np.testing.assert_allclose(model.module()(torch.tensor(points)).detach(), wanted, atol=1e-12)
    assert inrfit("export", fixtures / name, "--out", tmp_path / "u.onnx").code == 0
    run = runner((tmp_path / "u.onnx").read_bytes())
    np.testing.assert_allclose(run(points), wanted, atol=1e-5)


def test_a_laplacian_leaves_out_time_and_swept_constants(fixtures):
    model = inr_cli.load(fixtures / KINDS[2])
    assert model.coordinates == ["x", "y", "t", "c"]
    centre, h = np.array([[0.2, 0.3, 0.3, 1.5]]), 1e-4
    around = model.at(centre + h * np.vstack([np.eye(4)[:2], -np.eye(4)[:2]]))
    found = model.differentiated("laplacian", lambda view: view.at(centre))
    np.testing.assert_allclose(found, (around.sum() - 4 * model.at(centre)) / h**2, atol=1e-5)


@pytest.mark.parametrize(
    ("content", "old", "new", "settings"),
    [
        (ROD, "400", "401", {}),
        (SWING, "4*u", "4.01*u", {"windows": 2}),
        (MODES, "1]}", "1.01]}", {}),
    ],
    ids=["boundary values", "windows", "fitted constant"],
)
def test_a_changed_problem_starts_near_its_solution(solve, content, old, new, settings):
    first = solve(content, params=120, tolerance=1e-4, settings=settings)
    changed = content.replace(old, new)
    cold, warm = (
        solve(changed, params=160, steps=2, **flags).report["metrics"]["residual"]
        for flags in ({"settings": settings}, {"init": first.folder})
    )
    assert warm < cold / 10


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (ROD, {}, "the variables t, and this spec has x"),
        (re.sub(r"\bu\b", "w", SWING), {}, "the unknowns u, and this spec has w"),
        (SWING.replace("4*u", "4*u*step(t - 1)"), {}, r"at 0 place\(s\), and this spec's at 1"),
        (SWING.replace("[u = 1, u' = 0]", "u = 1, t = 4: u = 0"), {}, "windows=1"),
        (SWING, {"settings": {"windows": 3}}, "--set windows=2"),
        (SWING, {"model": "siren"}, "--model lrnn"),
        (SWING, {"params": 60}, "--set model.width="),
    ],
)
def test_a_start_that_does_not_match_says_how(solve, content, flags, message):
    first = solve(SWING, params=120, steps=2, settings={"windows": 2})
    with pytest.raises(InputError, match=message):
        solve(content, init=first.folder, **flags)
