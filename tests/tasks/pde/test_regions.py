import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Outline

from inr_cli.equations import checks
from inr_cli.equations.places import Place

PLANE = "variables: {x: [-1, 1], y: [-1, 1]}\nunknowns: u\nequations: laplacian(u) = 1\n"
POINTS = torch.rand(2, 2000, generator=torch.Generator().manual_seed(0)).double() * 2 - 1
X, Y = POINTS


@pytest.mark.parametrize(
    ("text", "inside"),
    [
        ("x < 0 or y < 0", (X < 0) | (Y < 0)),
        ("x < 0 and y < 0 or x > 0.5", (X < 0) & (Y < 0) | (X > 0.5)),
        ("(x + y)/2 < 0 and (y < 0 or 0 < x < 0.5)", (X + Y < 0) & ((Y < 0) | (X > 0) & (X < 0.5))),
        ("not (abs(x) < 0.5, abs(y) < 0.5)", POINTS.abs().amax(0) > 0.5),
    ],
    ids=range(4),
)
def test_and_or_not(problem, text, inside):
    assert torch.equal(problem(f"{PLANE}domain: {text}").domain.holds(POINTS), inside)


@settings(max_examples=8, phases=[Phase.generate])
@given(st.lists(st.floats(0.3, 1), min_size=3, max_size=9), st.sampled_from([1, -1]))
def test_a_polygon_equals_matplotlibs(problem, radii, turn):
    angles = turn * np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = (np.stack([np.cos(angles), np.sin(angles)]) * radii).T.round(2)
    text = ", ".join(f"({x}, {y})" for x, y in corners)
    domain = problem(f"{PLANE}domain: polygon({text})").domain
    inside = domain.holds(POINTS, tolerance=0)  # by default, a point just beyond an edge counts
    assert np.array_equal(inside, Outline(corners).contains_points(POINTS.T))
    edge = Place(surface=domain.levels[0]).sample(domain, 20, 0)
    beyond = Outline(corners).contains_points((edge.x + 1e-5 * edge.normal).T)
    before = Outline(corners).contains_points((edge.x - 1e-5 * edge.normal).T)
    assert before.all() and not beyond.any()


def test_places_joined_by_or_and_cut_by_inequalities(problem):
    read = problem(
        PLANE + "conditions:\n  (x = -1 or x = 1) and y > 0: u = 0\n  boundary, y < -0.5: u = 1"
    )
    points = [part.place.sample(read.domain, 64, 0).x for part in read.conditions]
    assert [part.place.fixed for part in read.conditions] == [
        {0: -1},
        {0: 1},
        {0: -1},
        {0: 1},
        {1: -1},
    ]
    assert min(x[1].min() for x in points[:2]) > 0
    assert max(x[1].max() for x in points[2:]) < -0.5


def test_many_conditions_and_inequalities(problem):
    holes = "".join(f"- (x - {k / 12 - 0.9})^2 + y^2 > 1e-3\n" for k in range(20))
    values = "".join(f"  x = {k / 100}, y = 0.5: u = 0\n" for k in range(70))
    read = problem(f"{PLANE}domain:\n{holes}conditions:\n{values}")
    assert (len(read.domain.levels), len(read.conditions)) == (20, 70)


@pytest.mark.parametrize(
    "content",
    [
        "unknowns: [u, m]\nequations: [u'' = m, m'' = 1]\nconditions: {boundary: [u = 0, u' = 0]}",
        "unknowns: u\nequations: u'' = 1\nconditions: {abs(x) = 1: u = 0}",
        "unknowns: u\nequations: u'''' = 1\nconditions: {x = -1 or x = 1: [u = 0, u_nn = 0]}",
    ],
    ids=range(3),
)
def test_enough_conditions_get_no_warning(problem, content):
    assert checks.posing_warnings(problem("variables: {x: [-1, 1]}\n" + content)) == []


@pytest.mark.parametrize(
    ("gauge", "warns"), [("", True), (", 'x = 0, t = 0': p = 0", True), (", x = 0: p = 0", False)]
)
def test_a_pressure_must_be_fixed_at_all_times(problem, gauge, warns):
    flow = "variables: {x: [0, 1], t: [0, 1]}\nunknowns: [u, p]\nequations: [u_t = -p_x, u_x = 0]\n"
    warnings = checks.posing_warnings(problem(f"{flow}conditions: {{t = 0: u = 1{gauge}}}"))
    assert len(warnings) == warns
    assert all("for all t, as in 'x = 0: p = 0'" in warning for warning in warnings)


def test_a_laplacian_that_may_include_a_constant_is_questioned(problem):
    assert "also differentiates by k" in problem(PLANE.replace("{x", "{k: [0, 1], x")).notes[0]


def test_check_draws_and_fits_nothing(inrfit, spec, tmp_path):
    path = spec(PLANE + "conditions: {x = -1 or x = 1: u_n = 0, abs(y) = 1: u_y = 0}")
    run = inrfit("pde", path, "--check")
    assert run.code == 0
    assert "x = -1 or x = 1: u_n = 0" in run.out
    assert "up to a constant" in run.err
    (drawing,) = (tmp_path / "runs").glob("[!.]*")
    assert drawing.name == "spec-check.png" and drawing.stat().st_size > 5000

    (tmp_path / "spec-check.png").write_text("mine")
    assert inrfit("pde", path, "--check", "--out-root", tmp_path).code == 2
    assert inrfit("pde", path, "--check", "--out", path).code == 2
    assert (tmp_path / "spec-check.png").read_text() == "mine"
