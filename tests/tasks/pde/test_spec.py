import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inr_cli.equations import checks
from inr_cli.equations.places import Place
from inr_cli.equations.scaling import estimate
from inr_cli.equations.spec import read_spec
from inr_cli.errors import InputError
from inr_cli.tasks.pde.truth import find_truth

BURGERS = """\
variables: {x: [-1, 1], t: [0, 1]}
constants: {nu: 0.01/pi}
unknowns: [u]
equations:
  - u_t + u*u_x = nu*u_xx
conditions:
  t = 0: u = -sin(pi*x)
  boundary: u = 0
"""
PLANE = "variables: {x: [-1, 1], y: [-1, 1]}\nunknowns: u\nequations: laplacian(u) = 1\n"
SAMPLES = sorted((Path(__file__).parents[3] / "samples").glob("*.yaml"))


def viscosity(problem):
    return -problem.equations[0].slopes[2].value


def test_burgers(problem):
    read = problem(BURGERS)
    assert [part.place.fixed for part in read.constraints] == [{}, {1: 0}, {0: -1}, {0: 1}]
    assert viscosity(read) == 0.01 / math.pi
    assert read.is_initial_value
    assert not read.linear


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_samples_are_well_posed_and_their_exact_solutions_fit(path):
    read = read_spec(path)
    assert checks.posing_warnings(read) + checks.exact_warnings(read, estimate(read)) == []


@pytest.mark.parametrize(
    "content",
    [
        BURGERS.replace("\n", "\r\n"),
        BURGERS.encode("utf-8-sig"),
        BURGERS.encode("utf-16"),
        f"# µ\n{BURGERS}".encode("cp1252"),
        BURGERS.replace(": ", ":\t").replace("u_xx", "u_xx\t# diffusion"),
        BURGERS.replace(": ", ":\N{NO-BREAK SPACE}"),
        BURGERS.replace("= nu", "=\n    nu"),
        BURGERS.replace("0.01", "1e-2").replace("[-1, 1]", "[−1, 1.0e0]"),
        BURGERS.replace("nu: 0.01/pi", "nu: no/off, no: 010/1e3, off: pi"),
        BURGERS.replace("0.01/pi", "'max(0.01, 0)/pi'"),
    ],
    ids=range(10),
)
def test_other_ways_to_save_or_type_it(problem, content):
    read = problem(content)
    assert (viscosity(read), read.domain.low) == (pytest.approx(0.01 / math.pi), (-1, 0))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nu*u_xx", "nuu*u_xx", "line 5.*Did you mean 'nu'"),
        ("conditions", "condition", "line 6.*Did you mean 'conditions'"),
        ("boundary", "boundry", "line 8.*Did you mean 'boundary'"),
        ("boundary", "t = 0", "line 8.*given twice"),
        ("t = 0", "t = 2", "line 7.*outside the range"),
        ("t = 0", "u = 0", "line 7.*only on variables"),
        ("t = 0", "x^2 = 9", "line 7.*no such place"),
        ("t = 0: u", "t = 0: u_n", "line 7.*only on the boundary"),
        ("u = 0", "0", "line 8.*one '='"),
        ("u = 0", "x = 0", "line 8.*none of the unknowns"),
        ("u = 0", "u = 0,5", "line 8.*decimal number"),
        ("u = 0", "[u = max(x,0)]", "line 8.*single quotes"),
        ("0.01/pi", "max(1,0)", "line 2.*single quotes"),
        ("0.01/pi", "0,01", "line 2.*decimal"),
        ("0.01/pi", "inf", "line 2.*Unknown name 'inf'"),
        ("0.01/pi", "1:30", "line 2.*cannot stand"),
        ("0.01/pi", "a, a: nu", "line 2.*nu -> a -> nu"),
        ("0.01/pi", "*u", "line 2.*single quotes"),
        ("nu:", "u_x:", "line 2.*a derivative"),
        ("nu:", "x:", "line 2.*already defined"),
        ("[-1, 1]", "[-1 1]", "line 1.*two numbers"),
        ("[-1, 1]", "(-1, 1)", "line 1"),
        ("[-1, 1]", "[1, -1]", "line 1.*lower first"),
        ("[-1, 1]", "[0, t]", "line 1.*only on constants"),
        ("{x", "{" + "".join(f"a{k}: [0, 1], " for k in range(7)) + "x", "line 1.*limit is 8"),
        ("unknowns", "parameters: {C: 1}\nunknowns", "line 3.*No equation or condition uses C"),
        ("[u]", "[u, k(z)]", "line 3.*Unknown variable 'z'"),
        ("nu*u_xx", "diff(step(x), x)*u_x", "line 4.*conservation form"),
        ("t = 0", "x <= 0", "line 7.*A place is"),
        ("u = -sin", "- sin", "line 7.*single quotes"),
        ("  boundary", "\tboundary", "line 8.*tabs"),
        ("unknowns: [u]", "", "has no unknowns"),
        ("unknowns", "---\nunknowns", "second document"),
        ("unknowns", "periodic: [z]\nunknowns", "line 3.*Unknown variable 'z'"),
        ("unknowns", "domain: x^2 > 4\nunknowns", "line 3.*nothing"),
        ("unknowns", "exact: {u: u_x}\nunknowns", "line 3.*only on variables"),
        ("unknowns", 'reference: "C:\\temp\\new.npz"\nunknowns', "line 3.*single quotes"),
        (BURGERS, "a:1", "key: value"),
        (BURGERS, "", "empty"),
    ],
    ids=lambda text: text[:16],
)
def test_errors_give_the_line_and_the_cause(problem, old, new, message):
    with pytest.raises(InputError, match=message):
        problem(BURGERS.replace(old, new))


VALUES = ["", "1", "u", "[]", "{}", "[x, [1]]", "{x: 1}", "{u: [1]}", "{x = 0: }", "x < 0", "~"]
SECTIONS = ["variables", "constants", "helpers", "unknowns", "equations", "conditions"]


@settings(max_examples=50)
@given(
    st.sampled_from([*SECTIONS, "parameters", "periodic", "domain", "exact", "reference"]),
    st.sampled_from(VALUES),
)
def test_a_section_of_any_shape_gives_a_problem_or_a_clear_error(problem, key, value):
    lines = [line for line in PLANE.splitlines() if not line.startswith(key)]
    try:
        assert problem("\n".join([*lines, f"{key}: {value}"])).unknowns
    except InputError as error:
        assert "spec.yaml" in str(error)


def test_helpers_that_double_each_other_stay_cheap(problem):
    helpers = "".join(f"  h{k + 1}: h{k} + h{k}\n" for k in range(100))
    read = problem(PLANE.replace("= 1", "= h100") + f"helpers:\n  h0: u\n{helpers}")
    assert read.equations[0].slopes[0].value == -(2.0**100)


def test_the_boundary_of_half_a_ring(problem):
    read = problem(PLANE + "domain: ['0.25 < x^2 + y^2 < 1', y > 0]\nconditions: {boundary: u = 0}")
    inner, outer, cut = (part.place.sample(read.domain, 200, 0) for part in read.conditions)
    torch.testing.assert_close(inner.normal, -2 * inner.x)
    torch.testing.assert_close(outer.normal, outer.x)
    assert cut.normal.T.tolist() == [[0, -1]] * 200
    assert cut.x[0].abs().min() > 0.499
    assert outer.x[1].mean() == pytest.approx(2 / math.pi, abs=0.06)
    assert Place().sample(read.domain, 4096, 0).x[1].mean() == pytest.approx(0.495, abs=0.003)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BURGERS.replace("boundary", "x = 1"), "missing.*order 2 by x, and 1 condition"),
        (PLANE + "conditions: {boundary: u_n = 0.5}", "up to a constant"),
        (
            PLANE.replace("laplacian(u)", "u_xy") + "domain: x^2 + y^2 < 1",
            "none on the domain's boundary",
        ),
        (BURGERS + "  x = 1: u_x = 0", "more than its equation needs"),
    ],
    ids=range(4),
)
def test_conditions_are_counted(problem, content, message):
    assert re.search(message, checks.posing_warnings(problem(content))[0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  t = 0: u = -sin(pi*x)\n", "", "initial condition is missing"),
        ("u_t ", "u_tt ", "Give u and u_t"),
        ("[u]", "[u, v]", "no equation has the unknown v"),
    ],
)
def test_a_problem_that_cannot_have_one_solution_is_refused(problem, old, new, message):
    with pytest.raises(InputError, match=message):
        checks.posing_warnings(problem(BURGERS.replace(old, new)))


def test_an_exact_solution_that_does_not_fit_is_named(problem):
    read = problem(PLANE + "conditions: {boundary: u = x^2/2}\nexact: x^2/2 + 1e-3*y")
    (warning,) = checks.exact_warnings(read, estimate(read))
    assert "line 4" in warning
    assert "does not satisfy 'boundary: u = x^2/2'" in warning


X, T = np.linspace(1, -1, 5), np.linspace(0, 1, 3)
MESH = np.meshgrid(X, T)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "t": T, "u": MESH[0] + 10 * MESH[1]},
        {"x": X[:, None], "t": T[None], "u": (MESH[0] + 10 * MESH[1]).T.astype(">f4")},
        {"x": MESH[0], "t": MESH[1], "u": MESH[0] + 10 * MESH[1]},
        {"x": X, "t": X**2, "u": X + 10 * X**2},
        {"x": X, "t": np.array(0.5), "u": X + 5},
    ],
    ids=["t-first", "x-first", "mesh", "list", "one-time"],
)
def test_layouts_of_a_reference(problem, tmp_path, arrays):
    np.savez(tmp_path / "truth.npz", **arrays)
    truth = find_truth(problem(BURGERS + "reference: .\\truth.npz"), None)
    assert truth.notes == []
    np.testing.assert_allclose(truth.values[:, 0], truth.points @ [1, 10], atol=1e-12)
    assert len(truth.points) == arrays["u"].size


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "t": T, "usol": MESH[0]}, "holds x, t, usol"),
        ({"x": X, "t": T, "u": np.zeros((4, 3))}, "has shape"),
        ({"x": X + 9, "t": T, "u": MESH[0]}, "no finite value within"),
    ],
)
def test_a_reference_that_does_not_match_is_refused(problem, tmp_path, arrays, message):
    np.savez(tmp_path / "truth.npz", **arrays)
    with pytest.raises(InputError, match=message):
        find_truth(problem(BURGERS), tmp_path / "truth.npz")


def test_a_square_reference_says_how_it_was_read(problem, tmp_path):
    np.savez(tmp_path / "truth.npz", x=T, t=T, u=np.arange(9.0).reshape(3, 3))
    assert "u[x, t]" in find_truth(problem(BURGERS), tmp_path / "truth.npz").notes[0]
