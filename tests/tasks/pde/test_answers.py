"""Problems that are easy to get wrong, against formulas and SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

import inr_cli
from inr_cli.equations.peaks import narrow_peaks
from inr_cli.equations.scaling import estimate

SMALL = {"params": 150, "tolerance": 1e-5}
SQUARE = "variables: {x: [-1, 1], y: [-1, 1]}\nunknowns: u\n"


def ode(equation, conditions, end=1, more=""):
    head = f"variables: {{t: [0, {end}]}}\nunknowns: u\n"
    return f"{head}equations: {equation}\nconditions: {{{conditions}}}\n{more}"


@settings(max_examples=5, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_linear_systems_in_any_units_equal_scipy(solve, seed):
    random = np.random.default_rng(seed)
    count, end = random.integers(2, 4), 10.0 ** random.integers(-6, 7)
    scales = 10.0 ** random.integers(-6, 7, count)
    start = random.integers(1, 100, count) / 100 * (random.random(count) < 0.8)
    start[0] = start[0] or 0.1
    rates = random.uniform(-2, 2, (count, count)).round(2)
    matrix, names = rates * scales[:, None] / scales / end, "abc"[:count]
    sums = [" + ".join(f"{a:.17g}*{n}" for a, n in zip(row, names, strict=True)) for row in matrix]
    run = solve(
        f"variables: {{t: [0, {end}]}}\nunknowns: [{', '.join(names)}]\nequations:\n"
        + "".join(f"- {name}' = {total}\n" for name, total in zip(names, sums, strict=True))
        + "conditions:\n  t = 0:\n"
        + "".join(f"  - {n} = {x:.3g}\n" for n, x in zip(names, start * scales, strict=True))
    )
    shares = np.linspace(0, 1, 50)
    truth = np.array([expm(rates * share) @ start for share in shares])
    error = run.load().at(shares * end) / scales - truth
    assert (np.linalg.norm(error, axis=0) < 1e-5 * np.linalg.norm(truth, axis=0)).all()
    assert (run.report["failure"], run.report["warnings"]) == (None, [])


@pytest.mark.parametrize("start", ["0.1", "1/3", "sin(pi*(t + 1))"])
def test_a_rounding_error_is_no_size(problem, start):
    chain = "variables: {t: [0, 1]}\nunknowns: [a, b]\nequations: [a' = -a, b' = a - b]\n"
    scale = estimate(problem(f"{chain}conditions: {{t = 0: [a = 0.7, b = {start}]}}")).scale
    assert 0.05 < min(scale) <= max(scale) < 2


@pytest.mark.parametrize(("end", "single"), [(7, True), (60, False)])
def test_growth_from_a_tiny_start(solve, end, single):
    growth = ode("u' = u", "t = 0: u = 1e-9", end, "exact: 1e-9*exp(t)")
    report = solve(growth, tolerance=1e-5, single=single).report
    assert report["pde"]["windows"] > 1
    assert report["metrics"]["relative_l2"] < 1e-4


def test_an_error_that_grows_is_estimated_and_reported(solve):
    unstable = ode("u' = 12*(u - cos(t)) - sin(t)", "t = 0: u = 1", 1.5, "exact: cos(t)")
    report = solve(unstable, settings={"windows": 4}, params=200, tolerance=1e-4).report
    assert report["metrics"]["residual"] < 1e-3
    assert "amplify small errors" in report["failure"]
    assert report["metrics"]["estimated_error"] > 0.5


@pytest.mark.parametrize(
    ("equation", "conditions", "exact"),
    [
        ("diff(k*u_x, x) = 0", "x = 0: u = 0, x = 1: u = 0.37", "min(x, 0.27 + x/10)"),
        ("diff(k*u_x, x)/k = 0", "x = 0: u = 0, x = 1: u = 0.37", "min(x, 0.27 + x/10)"),
        ("-u'' = k_x/9", "boundary: u = 0", "min(0.7*x, 0.3*(1 - x))"),
        (
            "diff(k*u'', x, x) = 0",
            "x = 0: [u = 0, u' = 0], x = 1: [u'' = 0.2, u''' = 0]",
            "x^2 - 0.9*max(x - 0.3, 0)^2",
        ),
    ],
    ids=["two materials", "outer factor", "point load", "stepped beam"],
)
def test_a_jump_in_a_coefficient(solve, equation, conditions, exact):
    head = "variables: {x: [0, 1]}\nunknowns: u\nhelpers: {k: 1 + 9*step(x - 0.3)}\n"
    run = solve(
        f"{head}equations: {equation}\nconditions: {{{conditions}}}\nexact: {exact}", **SMALL
    )
    assert run.report["metrics"]["relative_l2"] < 1e-4
    model, x = run.load(), torch.linspace(0, 1, 11, dtype=torch.float64)[:, None]
    np.testing.assert_allclose(model.field(x), model.at(x), atol=1e-12)
    np.testing.assert_allclose(model.render(size=[11]), model.at(x)[:, 0], atol=1e-7)


def test_a_complex_unknown(solve):
    run = solve(ode("i*u' = abs(u)^2*u", "t = 0: u = 1 + i"), **SMALL)
    saved = np.load(run.folder / "reconstruction.npz")
    np.testing.assert_allclose(saved["u"], (1 + 1j) * np.exp(-2j * saved["t"]), atol=1e-4)
    assert run.report["pde"]["unknowns"] == ["u_re", "u_im"]


def test_a_constant_with_a_range_is_covered_by_one_fit(solve):
    family = "variables: {x: [0, 1]}\nconstants: {k: [1, 2]}\nunknowns: u\n"
    run = solve(family + "equations: laplacian(u) = 2*k\nconditions: {boundary: u = 0}", **SMALL)
    np.testing.assert_allclose(run.load().at([[0.5, 1], [0.5, 1.8]]), [[-0.25], [-0.45]], atol=1e-4)
    assert run.report["warnings"] == []


def test_a_jump_in_the_start_is_a_warning_that_names_it(solve):
    heat = "variables: {x: [-1, 1], t: [0, 1]}\nunknowns: u\nequations: u_t = 0.1*u_xx\n"
    heat += "conditions: {t = 0: u = step(x - 0.25), boundary: u_x = 0}"
    report = solve(heat, params=250, steps=70).report
    assert report["failure"] is None
    assert "jumps at x = 0.25, t = 0" in report["warnings"][0]


def test_conditions_that_disagree_where_they_meet_are_found(problem):
    head = SQUARE + "equations: laplacian(u) = 0\nconditions: {abs(x) = 1: u = 0, y = 1: u = "
    assert "disagree at x = -1, y = 1" in problem(head + "1}").discontinuities[0].text
    assert problem(head + "step(x)*sin(pi*x)}").discontinuities == ()


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("exp(-r2/1e-8)", 1),
        ("step(1e-6 - r2)", 1),
        ("1e-6/(r2 + 1e-6)", 1),
        ("exp(-r2/0.01) + tanh(1000*x)", 0),
        ("1/sqrt(r2)", 0),
    ],
)
def test_a_narrow_source_is_found(problem, source, count):
    helpers = "helpers: {r2: (x - 0.31)^2 + (y + 0.4)^2}\n"
    read = problem(f"{SQUARE}{helpers}equations: laplacian(u) = 1 + {source}")
    places = [peak.text(read).partition(" at ")[2] for peak in narrow_peaks(read)]
    assert places == count * ["x = 0.31, y = -0.4"]


def test_a_source_that_every_point_misses_is_a_failure(solve):
    source = "equations: laplacian(u) = 2 + 1e8*exp(-(x^2 + y^2)/1e-8)\n"
    report = solve(
        f"{SQUARE}{source}conditions: {{boundary: u = x^2}}", params=100, steps=20
    ).report
    assert report["metrics"]["residual"] < 1e-2
    assert "narrow source" in report["failure"]


@pytest.mark.parametrize(
    ("content", "flags", "advice"),
    [
        (ode("u' = 9*cos(9*t)", "t = 0: u = 0"), {"steps": 1}, "more --steps"),
        (ode("u' = -u", "t = 0: u = 1, t = 1: u = 5"), {}, "conditions agree"),
        (ode("u' = u^2", "t = 0: u = 1", 1.2), {"settings": {"windows": 2}}, "t = 0.6 and 1.2"),
    ],
    ids=["limit", "contradiction", "blow-up"],
)
def test_the_advice_fits_the_cause(solve, content, flags, advice):
    assert advice in solve(content, params=100, tolerance=1e-3, **flags).report["failure"]


def test_a_problem_that_zero_solves_gets_a_warning(solve):
    report = solve(ode("u'' = -pi^2*u", "t = 0 or t = 1: u = 0"), params=40, steps=10).report
    assert "A constant solves" in report["warnings"][0]


def test_a_version_2_model(fixtures):
    model = inr_cli.load(fixtures / "v2/pde.safetensors")
    np.testing.assert_allclose(model.at([0.25, 0.75]), [[0.25, 0.5], [0.55, 1.1]], atol=1e-4)
    assert model.signal.parameters["k"].value == pytest.approx(4, rel=1e-3)
    assert model.signal.complex_unknowns == ["u"]
