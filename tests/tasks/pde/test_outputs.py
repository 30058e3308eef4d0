"""Outputs, integrals, first guesses, and edges that lack a condition."""

import math

import numpy as np
import pytest
from scipy.special import jn_zeros

from inr_cli.equations.checks import posing_warnings
from inr_cli.equations.quadrature import quadrature
from inr_cli.equations.tree import at_points
from inr_cli.errors import InputError
from inr_cli.runs.scores import facts

PLANE = "variables: {x: [-2, 2], y: [-1, 1]}\nunknowns: u\n"
LAPLACE = PLANE + "equations: laplacian(u) = 0\n"
DRUM = """\
variables: {x: [-1, 1], y: [-1, 1]}
domain: x^2 + y^2 < 1
unknowns: u
equations: [-laplacian(u) = k*u, integral(u^2) = 1]
conditions: {boundary: u = 0}
"""


@pytest.mark.parametrize(
    ("domain", "integral", "wanted"),
    [
        ("[]", "x^2*exp(y)", 16 / 3 * (math.e - 1 / math.e)),
        ("x^2/4 + y^2 < 1", "x^2", 2 * math.pi),
        ("x^2 + y^2 > 0.25", "1, x^2 + y^2 = 0.25", math.pi),
        ("x^2 + y^2 > 0.25", "y^2, x = 0", 2 * (1 - 0.125) / 3),
        ("x^2 + y^2 < 1", "y, boundary, y > 0", 2),
        ("x^2 + y^2 < 1", "1, x > 0.5", math.pi / 3 - math.sqrt(3) / 4),
        ("polygon((0, 0), (1.2, 0), (0, 0.9))", "1", 0.54),
        ("polygon((0, 0), (1.2, 0), (0, 0.9))", "1, boundary", 3.6),
        ("polygon((-2, -1), (2, -1), (2, 0))", "1, boundary", 5 + math.sqrt(17)),
        ("x < 0 or y < 0", "1, boundary", 12),
    ],
)
def test_integrals_over_curved_places(problem, domain, integral, wanted):
    read = problem(f"{LAPLACE}domain: {domain}\noutputs:\n  a: integral({integral})")
    total = 0
    for place, integrand, _ in read.integrals:
        points, weights = quadrature(place, read.domain)
        total += float(at_points([integrand], points.x)[0] @ weights)
    has_tips = "polygon" in domain and "boundary" in integral  # which can slip between the probes
    assert total == pytest.approx(wanted, rel=1e-5 if has_tips else 2e-6)


def test_a_sphere(problem):
    content = "variables: {x: [-1, 1], y: [-1, 1], z: [0, 2]}\nunknowns: u\nequations: u = x\n"
    content += "domain: x^2 + y^2 + (z - 1)^2 < 0.81\n"
    read = problem(content + "outputs: {a: integral(1), b: 'integral(1, boundary)'}")
    found = [float(quadrature(own.place, read.domain)[1].sum()) for own in read.integrals]
    assert found == pytest.approx([4 / 3 * math.pi * 0.729, 4 * math.pi * 0.81], rel=1e-4)


@pytest.mark.parametrize("flags", [{}, {"params": 200, "tolerance": 1e-5}], ids=["tiles", "single"])
def test_derived_fields_and_numbers(solve, flags):
    content = """
        variables: {x: [0, 2]}
        unknowns: T
        equations: -5*T'' = 30
        conditions: {boundary: T = 0}
        outputs:
          flux: -5*T'
          lost: integral(-5*T_n, boundary)
          mean: integral(T)/integral(1)
          peak: value(T, x = 1)/mean
          wave: T*exp(i*x)"""
    run = solve(content, figure=not flags, **flags)
    assert run.report["pde"]["outputs"] == pytest.approx({"lost": 60, "mean": 2, "peak": 1.5}, 1e-4)
    assert float(dict(facts(run.report))["lost"]) == pytest.approx(60, 1e-4)
    saved = np.load(run.folder / "reconstruction.npz")
    np.testing.assert_allclose(saved["flux"], 30 * (saved["x"] - 1), atol=1e-2)
    np.testing.assert_allclose(saved["wave"], saved["T"] * np.exp(1j * saved["x"]), atol=1e-9)


def test_the_stress_at_a_hole_is_kirschs(solve):
    content = """
        variables: {x: [0, 2], y: [0, 2]}
        domain: x^2 + y^2 > 1
        unknowns: F
        helpers:
          r2: x^2 + y^2
          s: (r2 - log(r2) - (r2 - 2 + 1/r2)*(x^2 - y^2)/r2)/4
        equations: laplacian(laplacian(F)) = 0
        conditions: {boundary: [F = s, F_n = s_n]}
        outputs: {concentration: 'value(F_yy, x = 0, y = 1)'}"""
    outputs = solve(content, tolerance=1e-4).report["pde"]["outputs"]
    assert outputs["concentration"] == pytest.approx(3, rel=1e-3)


@pytest.mark.parametrize(("order", "shape", "guess"), [(0, "1", 5), (1, "x", 15), (2, "x*y", 25)])
def test_the_modes_of_a_drum(solve, order, shape, guess):
    more = f"parameters: {{k: {guess}}}\nguess: {shape}*(1 - x^2 - y^2)\n"
    report = solve(DRUM + more + "outputs: {norm: integral(u^2)}").report
    found = report["pde"]["parameters"]["k"]["value"]
    assert found == pytest.approx(jn_zeros(order, 1)[0] ** 2, rel=1e-6)
    assert report["pde"]["outputs"]["norm"] == pytest.approx(1) and not report["failure"]


def test_one_network_takes_a_guess_and_an_integral(solve):
    content = (
        "variables: {x: [0, 1]}\nunknowns: u\nparameters: {k: 35}\nguess: x*(1 - x)*(1 - 2*x)\n"
    )
    content += "equations: [u'' = -k*u, integral(u^2) = 0.005]\nconditions: {boundary: u = 0}"
    run = solve(content, params=120, tolerance=1e-5)
    assert run.report["pde"]["parameters"]["k"]["value"] == pytest.approx(4 * math.pi**2, 1e-4)
    assert run.load().at([0.25])[0, 0] == pytest.approx(0.1, 1e-3)


def test_an_eigenstate_that_another_unknown_normalises(solve):
    report = solve("""
        variables: {x: [-6, 6]}
        parameters: {E: 0.3}
        unknowns: [psi, N]
        equations: [-psi''/2 + x^2/2*psi = E*psi, N' = psi^2]
        conditions: {x = -6: [psi = 0, N = 0], x = 6: [psi = 0, N = 1]}
        outputs: {norm: integral(psi^2)}""").report
    assert report["pde"]["parameters"]["E"]["value"] == pytest.approx(0.5)
    assert report["pde"]["outputs"]["norm"] == pytest.approx(1)


def test_an_integral_fixes_a_constant_offset(solve):
    content = "variables: {x: [0, 1]}\nunknowns: u\nequations: [u'' = cos(pi*x), integral(u) = 0]\n"
    report = solve(content + "conditions: {boundary: u' = 0}\nexact: -cos(pi*x)/pi^2").report
    assert report["metrics"]["relative_l2"] < 1e-7 and report["warnings"] == []


def test_a_guess_selects_the_root_and_without_one_the_other_is_named(solve):
    content = "variables: {x: [0, 1]}\nunknowns: R\nequations: R'' = R^2 - 4 - x/10\n"
    content += "conditions: {boundary: R' = 0}\n"
    assert "another solution, in which R is -2" in solve(content).report["warnings"][0]
    for sign in (1, -1):
        run = solve(content + f"guess: {sign * 3}")
        assert run.load().at([0.5])[0, 0] == pytest.approx(sign * 2.012, abs=0.01)
        assert run.report["warnings"] == []


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("outputs: {a: 'integral(u, x = 7)'}", "outside|no such place"),
        ("outputs: {a: 'integral(u, x^2 + y^2 = 25)'}", "no such place"),
        ("outputs: {a: 'integral(u, x > 5)'}", "no such place"),
        ("outputs: {a: 'integral(u, rim)'}", "Unknown place 'rim'"),
        ("outputs: {a: 'integral(u,)'}", "place"),
        ("outputs: {a: 'value(u, x = 0)'}", "needs one point"),
        ("outputs: {stress: E*u_x}", "line 4, at 'E.u_x': Unknown name 'E'"),
        ("outputs: {a: integral(u_n)}", "needs a place"),
        ("outputs: {a: u_n}", "needs a place"),
        ("outputs: {u: u_x}", "already defined"),
        ("guess: {v: 1}", "Unknown unknown 'v'"),
        ("guess: {u: u_x}", "only on variables"),
        ("conditions: {x = 2: sqrt(integral(u^2)) = 1}", "linear in its integrals"),
        ("noise: pink", "'pink'"),
    ],
)
def test_mistakes_are_named(problem, more, message):
    with pytest.raises(InputError, match=message):
        problem(LAPLACE + more)


def test_a_spec_may_still_define_value(problem):
    assert problem(LAPLACE + "constants: {value: 2, integral: 3}\nexact: value*integral").exact


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "domain: x^2 + y^2 > 0.25\nconditions: {abs(x) = 2: u = x, abs(y) = 1: u_y = 0}",
            "on the curved edge of 'domain'.*u_n = 0",
        ),
        ("conditions: {abs(x) = 2: u = x, y = 1: u = 0}", "on the face y = -1"),
        ("conditions: {abs(x) = 2: u = x, 'abs(y) = 1, x < 0': u = 0}", "a part of the face y ="),
    ],
)
def test_an_edge_without_a_condition_is_refused(problem, content, message):
    with pytest.raises(InputError, match=message):
        posing_warnings(problem(LAPLACE + content))


@pytest.mark.parametrize("equation", ["u_rr + u_r/r + u_zz = 1", "r*u_rr + u_r + r*u_zz = r"])
def test_an_axis_needs_no_condition(problem, equation):
    content = f"variables: {{r: [0, 1], z: [0, 1]}}\nunknowns: u\nequations: {equation}\n"
    warnings = posing_warnings(problem(content + "conditions: {r = 1 or z = 0 or z = 1: u = 0}"))
    assert len(warnings) <= 1
