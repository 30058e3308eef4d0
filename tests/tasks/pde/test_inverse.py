import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import curve_fit

from inr_cli.errors import InputError

T = np.linspace(0, 5, 30)
NOISE = np.random.default_rng(0).standard_normal(len(T))
DECAY = "variables: {t: [0, 5]}\nunknowns: u\nparameters: {k: 2}\nequations: u' = -k*u\n"
DECAY += "data: data.csv\n"


@pytest.fixture
def data(tmp_path):
    def write(**columns):
        table, header = np.column_stack(list(columns.values())), ",".join(columns)
        np.savetxt(tmp_path / "data.csv", table, delimiter=",", header=header, comments="")

    return write


SOLVERS = pytest.mark.parametrize("flags", [{}, {"params": 100}], ids=["tiles", "single"])


@pytest.mark.parametrize(
    ("guess", "flags"),
    [(2, {"params": 100}), (1000, {"params": 100}), (2, {}), (1e4, {}), (1e-5, {}), (-3, {})],
)
def test_a_constant_and_its_error_equal_those_of_curve_fit(solve, data, guess, flags):
    u = 300 * np.exp(-0.7 * T) + 3 * NOISE
    data(t=T, u=u)
    run = solve(DECAY.replace("k: 2", f"k: {guess}"), figure=guess == 2, **flags)
    best, covariance = curve_fit(lambda t, k, start: start * np.exp(-k * t), T, u, (1, 300))
    fitted, error = run.report["pde"]["parameters"]["k"], covariance[0, 0] ** 0.5
    assert fitted["value"] == pytest.approx(best[0], abs=0.1 * error)
    assert fitted["std"] == pytest.approx(error, rel=0.05)
    assert run.report["warnings"] == []
    assert run.load().signal.parameters["k"].value == fitted["value"]


@SOLVERS
def test_constants_that_the_data_cannot_tell_apart(solve, data, flags):
    data(t=T, u=np.exp(-0.7 * T) + 0.01 * NOISE)
    content = DECAY.replace("k: 2", "k: 2, b: 1, c: 0").replace("-k*u", "c - k*b*u")
    assert "cannot tell k and b apart" in solve(content, **flags).report["warnings"][-1]


@SOLVERS
@pytest.mark.parametrize("kind", ["stated", "relative"])
def test_uneven_noise_equals_a_weighted_curve_fit(solve, data, flags, kind):
    u = 300 * np.exp(-0.7 * T) * (1 + 0.05 * NOISE)
    sigma = 0.2 * u
    data(t=T, u=u, **{"u_std": sigma} if kind == "stated" else {})
    report = solve(DECAY + "noise: relative" * (kind == "relative"), **flags).report
    best, covariance = curve_fit(
        lambda t, k, start: start * np.exp(-k * t), T, u, (1, 300), sigma, kind == "stated"
    )
    fitted, error = report["pde"]["parameters"]["k"], covariance[0, 0] ** 0.5
    assert fitted["value"] == pytest.approx(best[0], abs=0.1 * error)
    assert fitted["std"] == pytest.approx(error, rel=0.1)
    assert report["warnings"] == []


def test_rates_of_two_compartments_equal_a_weighted_curve_fit(solve, data):
    """The slow rate shows only in the tail, which is a thousandth of the start."""

    def central(t, out, there, back):
        rates = np.array([[-out - there, back], [there, -back]])
        return 50 * expm(rates * t[:, None, None])[:, 0, 0]

    t = np.geomspace(0.1, 60, 16)
    c = central(t, 1.3, 0.5, 0.1) * (1 + 0.08 * NOISE[:16])
    data(t=t, c=c)
    report = solve("""
        variables: {t: [0, 60]}
        parameters: {out: 0.4, there: 0.4, back: 0.4}
        unknowns: [c, p]
        equations: [c' = back*p - (out + there)*c, p' = there*c - back*p]
        conditions: {t = 0: [c = 50, p = 0]}
        data: data.csv
        noise: relative""").report
    best, _ = curve_fit(central, t, c, (1.3, 0.5, 0.1), sigma=c)
    found = [own["value"] for own in report["pde"]["parameters"].values()]
    assert found == pytest.approx(best, rel=0.02) and not report["failure"]


@SOLVERS
def test_outliers_are_counted_and_left_out(solve, data, flags):
    u, wild = 300 * np.exp(-0.7 * T) + 3 * NOISE, np.isin(range(len(T)), [4, 17])
    data(t=T, u=u + 150 * wild)
    report = solve(DECAY, **flags).report
    best, covariance = curve_fit(lambda t, k, a: a * np.exp(-k * t), T[~wild], u[~wild], (1, 300))
    fitted, error = report["pde"]["parameters"]["k"], covariance[0, 0] ** 0.5
    assert fitted == pytest.approx({"value": best[0], "std": error}, abs=0.1 * error)
    assert report["pde"]["outliers"] == 2 and "2 row(s)" in report["warnings"][0]


def test_noise_that_is_large_in_one_region_is_no_outlier(solve, data):
    data(t=T, u=300 * np.exp(-2 * T) * (1 + 0.05 * NOISE))
    assert solve(DECAY).report["pde"]["outliers"] == 0


@SOLVERS
def test_a_fit_with_no_freedom_left_has_no_error_bar(solve, data, flags):
    data(t=[0, 0.62], u=[3.01, 1.17])
    report = solve(DECAY.replace("[0, 5]", "[0, 2]"), **flags).report
    assert report["pde"]["parameters"]["k"] == {"value": pytest.approx(1.524, 1e-3), "std": None}
    assert "no error bar for k" in report["warnings"][-1]


def test_a_misfit_worse_than_a_constants_is_a_failure(solve, data):
    data(t=T, u=1 + T / 5)
    content = DECAY + "conditions: {t = 0: u = 10}"
    assert "a constant only by" in solve(content).report["failure"]


@SOLVERS
def test_data_that_the_equation_does_not_describe(solve, data, flags):
    data(t=T, u=np.exp(-0.3 * T**2) + 0.003 * NOISE)
    assert "not noise" in solve(DECAY, **flags).report["warnings"][0]


def test_data_that_leave_the_solution_open(solve, data):
    data(t=[1], u=[2])
    content = "variables: {t: [0, 2]}\nunknowns: u\nequations: u'' = -u\ndata: data.csv"
    assert "do not determine u" in solve(content, params=60, steps=30).report["warnings"][0]


def test_an_unknown_source(solve, data):
    x = np.linspace(0, 1, 100)
    data(x=x, u=np.sin(3 * x) + x**4)
    content = "variables: {x: [0, 1]}\nunknowns: [u, f]\nequations: -u'' = f\ndata: data.csv\n"
    report = solve(content + "exact: {f: 9*sin(3*x) - 12*x^2}", params=150, tolerance=1e-5).report
    assert report["metrics"]["relative_l2"] < 0.01
    assert report["warnings"] == []


def test_a_function_of_fewer_variables(problem, data):
    data(x=T / 5, t=T / 5, u=T)
    head = "variables: {x: [0, 1], t: [0, 1]}\nunknowns: [u, k(x)]\ndata: data.csv\n"
    read = problem(head + "equations: diff(k(x)*u, t) = k'*u_x")
    assert [read.name(s) for s in read.equations[0].unknowns] == ["u_x", "u_t", "k", "k_x"]
    assert [e.label for e in read.of_kind("flat")[0].equations] == ["k_t = 0"]


def test_a_further_condition_stands_in_for_data(solve):
    content = "variables: {x: [0, 1]}\nunknowns: u\nparameters: {k: 7}\nequations: u'' = -k*u\n"
    report = solve(content + "conditions: {boundary: u = 0, x = 0: u' = 1}", params=100).report
    assert report["pde"]["parameters"]["k"]["value"] == pytest.approx(np.pi**2, rel=1e-5)
    assert report["warnings"] == []


def test_changed_data_make_a_new_run(solve, data):
    folders = set()
    for rate in (1, 2):
        data(t=T, u=np.exp(-rate * T))
        folders.add(solve(DECAY, params=40, steps=1).folder)
    assert len(folders) == 2


def test_gaps_files_and_complex_arrays(problem, tmp_path):
    (tmp_path / "a.csv").write_text("u_im;t;u_re\n;0;1,5\n2,5;1;\n")
    np.savez(tmp_path / "b.npz", t=[2, 3], u=[3 + 4j, 5 + 6j])
    read = problem(DECAY.replace("-k", "i*k").replace("data.csv", "[a.csv, b.npz]"))
    real, imaginary = read.observations.values()
    assert (real.x.tolist(), real.measured[:1].tolist()) == ([[0, 2, 3]], [[1.5, 3, 5]])
    assert (imaginary.x.tolist(), imaginary.measured[:1].tolist()) == ([[1, 2, 3]], [[2.5, 4, 6]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,uu\n0,1\n1,2\n", "Unknown column 'uu'. Did you mean 'u'"),
        ("t,u\n0,1\n7,2\n", "outside the domain, the first at t = 7"),
        ("t,u\n", "no row"),
        ("t,u\n,1\n1,2\n", "have no t"),
        ("t,u,U Std\n0,1,1\n1,2,1\n", "Did you mean 'u_std'"),
        ("t,u,u_std\n0,1,0.1\n1,2,0\n", "u_std is 0 at t = 1"),
        ("t,u,u_std\n0,1,-0.1\n1,2,1\n", "u_std is -0.1 at t = 0"),
        ("t,u,u_std\n0,1,\n1,2,1\n", "u_std is missing at t = 0"),
        ("0,1.5\n1,2.5\n", "names each column"),
        ("u\n1\n2\n", "needs values for each of t"),
        ("t,u\n0,\n1,\n", "no value of an unknown"),
    ],
)
def test_bad_data_is_refused_with_its_cause(problem, tmp_path, content, message):
    (tmp_path / "data.csv").write_text(content)
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        problem(DECAY)
