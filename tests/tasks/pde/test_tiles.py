"""The default solve on tiles, against formulas and SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.special import erfc

import inr_cli
from inr_cli.export.onnx import runner
from inr_cli.kernels.compute import select
from inr_cli.loop import Limits, run
from inr_cli.runs.resolve import resolve
from inr_cli.tasks.pde.job import PdeJob

SQUARE = "variables: {x: [0, 1], y: [0, 1]}\nunknowns: u\n"
RING = """\
variables: {x: [-1, 1], y: [-1, 1]}
domain: 0.09 < x^2 + y^2 < 1
unknowns: u
helpers: {s: 300 + 0.01*log((x - 0.05)^2 + y^2)}
equations: laplacian(u) = 0
conditions: {boundary: u = s}
exact: s
"""
FRONT = """\
variables: {x: [0, 1], t: [0, 1]}
unknowns: u
helpers: {s: 1/(1 + exp((x - 0.2 - t/2)/0.06))}
equations: u_t + u*u_x = 0.03*u_xx
conditions: {t = 0: u = s, boundary: u = s}
exact: s
"""
PROBLEMS = {
    "boundary layer": """
        variables: {x: [0, 0.1]}
        unknowns: c
        equations: 1e-4*c' = 1e-9*c''
        conditions: {x = 0: c = 0, x = 0.1: c = 1}
        exact: exp(1e5*(x - 0.1))""",
    "Stokes flow": """
        variables: {x: [0, 2e-3], y: [0, 1e-3]}
        unknowns: [u, v, p]
        equations: [p_x = 1e-3*laplacian(u), p_y = 1e-3*laplacian(v), u_x + v_y = 0]
        conditions: {boundary: [u = 1e3*y*(1e-3 - y), v = 0], 'x = 0, y = 0': p = 1e5}
        exact: {u: 1e3*y*(1e-3 - y), p: 1e5 - 2*x}""",
    "periodic face": """
        variables: {x: [0, 2*pi], t: [0, 3]}
        unknowns: u
        equations: u_t + u_x = u_xx/10
        conditions: {t = 0: u = sin(x)}
        periodic: x
        exact: exp(-t/10)*sin(x - t)""",
    "round inclusion": """
        variables: {x: [-1, 1], y: [-1, 1]}
        unknowns: u
        helpers:
          inside: step(0.25 - x^2 - y^2)
          k: 1 + 4*inside
          s: x*(inside/3 + (1 - inside)*(1 - 1/6/(x^2 + y^2)))
        equations: diff(k*u_x, x) + diff(k*u_y, y) = 0
        conditions: {boundary: u = x*(1 - 1/6/(x^2 + y^2))}
        exact: s""",
    "jump across a periodic face": """
        variables: {x: [0, 1]}
        unknowns: u
        equations: u'' = 1 - 2*step(x - 0.5)
        conditions: {x = 0: u = 0}
        periodic: x
        exact: (x - 0.5)*(0.5 - abs(x - 0.5))/2""",
    "clamped plate": """
        variables: {x: [0, 1], y: [0, 1]}
        unknowns: w
        helpers: {s: (x*(1 - x)*y*(1 - y))^2*exp(x)}
        equations: laplacian(laplacian(w)) = laplacian(laplacian(s))
        conditions: {boundary: [w = 0, w_n = 0]}
        exact: s""",
    "swept constant": """
        variables: {x: [0, 1]}
        constants: {k: [1, 3]}
        unknowns: u
        equations: u'' = k^2*u
        conditions: {x = 0: u = 1, x = 1: u = exp(k)}
        exact: exp(k*x)""",
    "narrow source": """
        variables: {x: [-1, 1]}
        unknowns: u
        helpers: {s: 1e-4*sqrt(pi)*x*erf(1e4*x) + 1e-8*exp(-1e8*x^2)}
        equations: u'' = 2*exp(-1e8*x^2)
        conditions: {boundary: u = s}
        exact: s""",
    "nonlocal term": """
        variables: {x: [0, 1]}
        unknowns: u
        equations: -u'' = 1 + integral(u)
        conditions: {boundary: u = 0}
        exact: 6/11*x*(1 - x)""",
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_equals_the_formula_and_knows_its_error(solve, name):
    report = solve(PROBLEMS[name]).report
    error, estimate = (report["metrics"][key] for key in ("relative_l2", "estimated_error"))
    assert (report["failure"], report["warnings"]) == (None, [])
    assert report["model"]["trained"] == "readout" and error < 1e-5
    assert error / 10 < estimate < 10 * error or max(error, estimate) < 1e-7


def manufactured(random):
    """Diffusion, flow and decay on a box with up to two holes, in any units."""
    length, size, factor = 10.0 ** random.uniform(-6, 6, 3)
    aspect, origin = 2 ** random.uniform(-1, 1), length * random.choice([0, -0.5, 30])
    a, b, c, flow, decay = random.uniform([-3, -3, -1, -3, 0], [3, 3, 1, 3, 5])
    holes = [
        f"(X - {x + random.uniform(-0.05, 0.05)})^2 + (Y - {aspect * random.uniform(0.4, 0.6)})^2"
        f" > {random.uniform(0.05, 0.14) ** 2}"
        for x in (0.3, 0.7)[: random.integers(3)]
    ]
    operator = f"{factor}*({length}^2*laplacian(W) + {flow * length}*W_x - {decay}*W)"
    edge = random.choice(["W", f"W + {length}*W_n"])
    return f"""
        variables: {{x: [{origin}, {origin + length}], y: [0, {aspect * length}]}}
        domain: [{", ".join(holes)}]
        unknowns: u
        helpers:
          X: (x - ({origin}))/{length}
          Y: y/{length}
          s: {size}*(sin({a}*X + {b}*Y + 1)*exp({c}*X*Y) + {random.choice([0, 1])})
        equations: {operator.replace("W", "u")} = {operator.replace("W", "s")}
        conditions: {{boundary: {edge.replace("W", "u")} = {edge.replace("W", "s")}}}
        exact: s"""


def test_formulas_in_any_units_are_solved_or_reported(solve):
    solved = []

    @settings(max_examples=10, derandomize=True, phases=[Phase.generate], deadline=None)
    @given(st.integers(0, 2**32))
    def check(seed):
        report = solve(manufactured(np.random.default_rng(seed)), tolerance=1e-5).report
        solved.append(not report["failure"])
        assert report["failure"] or report["metrics"]["relative_l2"] < 1e-5

    check()
    assert np.mean(solved) >= 0.9


def reactions(random):
    """Mass action among three species, at rates that span up to 1e8; and the same for SciPy."""
    rates = 10 ** random.permutation([0, random.uniform(4, 8), *random.uniform(0, 4, 2)])
    changes = np.array([[-1, 1, 0], [0, -1, 1], [1, 0, -1], [0, -1, 1]])
    terms = ["a", "b*b", "b*c", "a*b"]
    sums = [
        " + ".join(f"({n * k})*{term}" for n, k, term in zip(column, rates, terms, strict=True))
        for column in changes.T
    ]
    lines = ", ".join(f"{name}' = {total}" for name, total in zip("abc", sums, strict=True))
    spec = f"variables: {{t: [0, 3]}}\nunknowns: [a, b, c]\nequations: [{lines}]\n"

    def slope(t, y):
        a, b, c = y
        return (rates * [a, b * b, b * c, a * b]) @ changes

    return spec + "conditions: {t = 0: [a = 1, b = 0, c = 0]}", slope


def equals_scipy(model, slope, start):
    end = model.signal.ranges[0][1]
    t = np.sort([*np.linspace(0, end, 40), *np.geomspace(1e-7, 0.9, 40) * end])
    truth = solve_ivp(slope, (0, end), start, "LSODA", t, rtol=1e-10, atol=1e-18).y
    found = model.at(t).T
    truth = truth[: len(found)]
    return (np.abs(found - truth).max(1) < 1e-4 * np.abs(truth).max(1)).all()


def test_stiff_reactions_equal_scipy_or_fail(solve):
    solved = []

    @settings(max_examples=10, derandomize=True, phases=[Phase.generate], deadline=None)
    @given(st.integers(0, 2**32))
    def check(seed):
        content, slope = reactions(np.random.default_rng(seed))
        found = solve(content, tolerance=1e-5)
        solved.append(not found.report["failure"])
        assert found.report["failure"] or equals_scipy(found.load(), slope, [1, 0, 0])

    check()
    assert np.mean(solved) >= 0.9


@pytest.mark.xfail(strict=True, reason="c peaks at 1e-5, and is off by 2e-8 in its first transient")
def test_a_trace_species_equals_scipy_from_the_start(solve):
    content, slope = reactions(np.random.default_rng(768))
    assert equals_scipy(solve(content, tolerance=1e-5).load(), slope, [1, 0, 0])


def test_van_der_pol_through_a_jump(solve):
    content = "variables: {t: [0, 12]}\nunknowns: x\nequations: x'' = 10*(1 - x^2)*x' - x\n"
    model = solve(content + "conditions: {t = 0: [x = 2, x' = 0]}").load()
    assert equals_scipy(model, lambda t, y: [y[1], 10 * (1 - y[0] ** 2) * y[1] - y[0]], [2, 0])


KINETICS = """\
variables: {x: [0, 0.01], t: [0, 40]}
unknowns: [a, b, c]
equations:
  - a_t = 1e-9*a_xx - 0.04*a + 1e4*b*c
  - b_t = 1e-9*b_xx + 0.04*a - 1e4*b*c - 3e7*b^2
  - c_t = 1e-9*c_xx + 3e7*b^2
conditions: {t = 0: [a = 1, b = 0, c = 0], boundary: [a_x = 0, b_x = 0, c_x = 0]}
"""


def test_stiff_kinetics_with_diffusion(solve):
    found = solve(KINETICS, tolerance=1e-4).load().at([[0.004, 40]])[0]
    np.testing.assert_allclose(found, [0.715827, 9.18553e-6, 0.284164], rtol=1e-4)


def test_one_network_is_judged_by_the_terms_that_it_has(solve):
    assert "not solved" in solve(KINETICS, params=100, steps=10).report["failure"]


def test_a_slender_strip_sags_as_a_beam_does(solve):
    report = solve("""
        variables: {x: [0, 1], y: [-0.005, 0.005]}
        unknowns: [u, v]
        helpers: {sxx: 210e9*u_x, syy: 210e9*v_y, sxy: 105e9*(u_y + v_x)}
        equations: [sxx_x + sxy_y = 0, sxy_x + syy_y = 7850*9.81]
        conditions:
          x = 0: [u = 0, v = 0]
          x = 1: [sxx = 0, sxy = 0]
          y = -0.005 or y = 0.005: [syy = 0, sxy = 0]
        outputs: {sag: '-value(v, x = 1, y = 0)'}""").report
    assert report["pde"]["outputs"]["sag"] == pytest.approx(1.5 * 7850 * 9.81 / 21e6, rel=5e-4)
    assert (report["failure"], report["warnings"]) == (None, [])


def test_an_end_that_is_heated_at_once(solve):
    """The start and that end disagree, so the finest tiles are not the best ones."""
    content = "variables: {x: [0, 1], t: [0, 0.28]}\nunknowns: u\nequations: u_t = u_xx\n"
    model = solve(content + "conditions: {t = 0: u = 0, x = 0: u = 80, x = 1: u = 0}").load()
    x = np.linspace(0, 1, 21)
    found = model.at(np.column_stack([x, 0 * x + 0.01]))[:, 0]
    np.testing.assert_allclose(found, 80 * erfc(x / 0.2), atol=1e-3)


def test_the_peak_on_an_l(solve):
    content = "variables: {x: [-1, 1], y: [-1, 1]}\ndomain: x < 0 or y < 0\nunknowns: u\n"
    found = solve(content + "equations: laplacian(u) = -1\nconditions: {boundary: u = 0}", steps=8)
    values = found.load().render()
    assert np.nanmax(values) == pytest.approx(0.14941, rel=2e-3)
    assert np.abs(values[128, 140:]).max() < 1e-3  # on the edge itself


@pytest.mark.parametrize("model", ["siren", "spder", "hermite", "fourier", "wire", "gauss"])
def test_every_smooth_model_has_tiles(solve, model):
    content = SQUARE + "equations: laplacian(u) = 0\nconditions: {boundary: u = exp(2*x)*sin(2*y)}"
    report = solve(content + "\nexact: exp(2*x)*sin(2*y)", model=model, tolerance=1e-5).report
    assert report["model"]["trained"] == "readout" and report["metrics"]["relative_l2"] < 1e-5


@pytest.mark.parametrize(
    ("end", "equation", "conditions", "advice"),
    [
        (1, "u' = -u", "t = 0: u = 1, t = 1: u = 5", "conditions agree"),
        (1, "u'' = 1", "t = 0 or t = 1: u' = 0", "conditions agree"),
        (1, "u'' + pi^2*u = 1", "t = 0 or t = 1: u = 0", ""),
        (1.2, "u' = u^2", "t = 0: u = 1", "fails at t = 1, where the solution seems to blow up"),
        (4, "u' = 12*(u - cos(20*t)) - 20*sin(20*t)", "t = 0: u = 1", "amplify small errors"),
    ],
    ids=["contradiction", "net source", "resonance", "blow-up", "instability"],
)
def test_what_has_no_trustworthy_solution_fails(solve, end, equation, conditions, advice):
    content = f"variables: {{t: [0, {end}]}}\nunknowns: u\nequations: {equation}\n"
    assert advice in solve(f"{content}conditions: {{{conditions}}}").report["failure"]


def test_a_limit_says_how_far_it_came(solve):
    report = solve(FRONT, steps=3).report
    assert report["steps"] == 3 and "Allow more --steps" in report["failure"]


@pytest.mark.parametrize(
    ("flags", "trained"),
    [
        ({}, "readout"),
        ({"single": True}, "all"),
        ({"params": 60}, "all"),
        *(({"settings": {key: 1}}, "all") for key in ("grow", "windows", "model.depth")),
    ],
)
def test_what_asks_for_one_network(solve, flags, trained):
    content = "variables: {t: [0, 1]}\nunknowns: u\nequations: u' = -u\nconditions: {t = 0: u = 1}"
    first = solve(content, steps=2, **flags)
    again = solve(content + "\n", preset=first.folder / "config.yaml")
    assert first.report["model"]["trained"] == again.report["model"]["trained"] == trained


def test_many_variables_get_one_network(solve):
    content = "variables: {a: [0, 1], b: [0, 1], c: [0, 1], t: [0, 1]}\nunknowns: u\n"
    report = solve(content + "equations: u_t = a\nconditions: {t = 0: u = b*c}", steps=1).report
    assert report["model"]["trained"] == "all"


def test_all_that_works_on_a_field(inrfit, solve, tmp_path):
    found = solve(RING, tolerance=1e-5, figure=True)
    model, random = found.load(), np.random.default_rng(0)
    z = random.uniform(0.3, 1, 500) * np.exp(2j * np.pi * random.random(500))
    points = np.stack([z.real, z.imag], 1).astype(np.float32).astype(float)
    wanted = model.at(points)
    span, centred = np.ptp(wanted), points - [0.05, 0]
    assert np.abs(wanted[:, 0] - 300 - 0.01 * np.log((centred**2).sum(1))).max() < 1e-5 * span

    single = model.module().float()(torch.tensor(points).float()).detach()
    np.testing.assert_allclose(single, wanted, atol=1e-4 * span, rtol=0)
    assert inrfit("export", found.folder, "--out", "u.onnx").code == 0
    onnx = runner((tmp_path / "u.onnx").read_bytes())(points.astype(np.float32))
    np.testing.assert_allclose(onnx, wanted, atol=1e-4 * span, rtol=0)
    assert inrfit("export", found.folder, "--bits", 16, "--out", "u.safetensors").code == 0
    np.testing.assert_allclose(
        inr_cli.load("u.safetensors").at(points), wanted, atol=0.02 * span, rtol=0
    )
    slopes = model.differentiated("gradient", lambda view: view.at(points))[:, 0]
    np.testing.assert_allclose(slopes, 0.02 * centred / (centred**2).sum(1)[:, None], atol=2e-5)

    changed = RING.replace("0.01*", "0.011*")
    warm = solve(changed, tolerance=1e-5, init=found.folder).report
    assert warm["steps"] < found.report["steps"] and warm["metrics"]["max_error"] < 1e-5 * span
    cold, warm = (solve(changed, params=200, steps=1, **o) for o in ({}, {"init": found.folder}))
    assert warm.report["metrics"]["max_error"] < cold.report["metrics"]["max_error"] / 3


class Resuming:
    """A trainer that saves the state after each step, and starts from the middle of `states`."""

    def __init__(self, states=None):
        self.states, self.saved = states, []

    def run(self, learner, limits, *_):
        if self.states:
            learner.load_state_dict(self.states[len(self.states) // 2])

        def save(_):
            self.saved.append({key: own.clone() for key, own in learner.state_dict().items()})

        return run(learner, Limits(), observe=save)

    def aside(self, *_):
        pass


@pytest.mark.parametrize("content", [RING, FRONT], ids=["steady", "slabs"])
def test_a_resumed_solve_equals_an_uninterrupted_one(spec, content):
    def solved(trainer):
        job = PdeJob(spec(content), resolve("pde", None, {"tolerance": 1e-4}), select("cpu"))
        job.fit(trainer)
        return job.model.render()

    whole = Resuming()
    wanted, resumed = solved(whole), Resuming(whole.saved)
    np.testing.assert_array_equal(solved(resumed), wanted)
    assert 0 < len(resumed.saved) == len(whole.saved) - len(whole.saved) // 2 - 1
