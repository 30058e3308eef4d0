"""Tables as they come: with a background, unlike units, and variation that is not sparse."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits, load_wine

import inr_cli
from inr_cli.apps.vn import units
from inr_cli.apps.vn.dense import DenseRefit, principal_components, sparse_bayes
from inr_cli.apps.vn.inference import Sparsity
from inr_cli.apps.vn.search import Search
from inr_cli.apps.vn.settings import VnSettings
from inr_cli.formats.tables import Table, read_table, write_table
from inr_cli.loop import Limits, run

AXIS = np.arange(24)


def peaks(centres):
    return 1 / (1 + np.square((AXIS - centres[:, None]) / 2))


def hidden(rows, share):
    return np.where(np.random.default_rng(9).random(rows.shape) < share, np.nan, rows)


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.setattr("inr_cli.apps.vn.search.VALIDATION_ROWS", (20, 20))
    monkeypatch.setattr("inr_cli.apps.vn.sparsity.PROBE_ROWS", 40)

    def run(rows, columns=None, **settings):
        write_table(tmp_path / "rows.csv", Table(rows, columns))
        settings = {"table.header": bool(columns)} | settings
        return inr_cli.fit("vn", tmp_path / "rows.csv", settings=settings, steps=40, **where)

    where = {"out": tmp_path / "run", "threads": 1}
    return run


@given(st.integers(0, 99), st.sampled_from([1e-4, 0.1, 1.0]))
def test_without_atoms_the_dense_refit_is_the_gaussian_conditional_mean(seed, ridge):
    rng = np.random.default_rng(seed)
    train = rng.normal(size=(30, 6)) @ rng.normal(size=(6, 6))
    row, known = rng.normal(size=6), rng.permutation(6) < 4
    covariance = train.T @ train / 30
    damped = covariance[known][:, known] + ridge / 6 * np.eye(4)
    expected = covariance[:, known] @ np.linalg.solve(damped, row[known])

    atoms = torch.tensor(rng.normal(size=(9, 6)))
    refit = DenseRefit(atoms, principal_components(torch.tensor(train)), free=False)
    arguments = torch.tensor(row * known)[None], torch.tensor(known)[None], torch.ones(1, 9)
    ((estimate, codes),) = refit.solve(*arguments, [Sparsity(9, 0, ridge, 0)])
    np.testing.assert_allclose(estimate[0], expected, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(codes @ atoms, estimate)


def test_sparse_bayes_tells_similar_atoms_apart():
    atoms = peaks(np.arange(4, 20, 0.5))
    truth = np.zeros(len(atoms))
    truth[[7, 20]] = 1, -0.5
    both = torch.tensor(np.vstack([atoms, truth @ atoms]))[None]
    code = sparse_bayes(both @ both.mT, torch.tensor([[24.0]]), torch.ones(1, 32).double())
    np.testing.assert_allclose(code[0], truth, atol=0.02)


def test_unlike_units_are_told_from_pictures_and_rare_peaks():
    rng = np.random.default_rng(0)
    lines = 0.01 * rng.normal(size=(200, 24))
    lines[:, ::5] += rng.random((200, 5)) < 0.1
    assert units.have_unlike_units(hidden(load_wine().data, 0.2))
    for rows in (load_digits().data, lines, peaks(rng.uniform(2, 6, 200)), np.ones((20, 3))):
        assert not units.have_unlike_units(rows)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["400 nm", "405 nm", "415 nm"], ([400, 405, 415], "nm")),
        (["1550,5", "1548", "1e3"], ([1550.5, 1548, 1000], "")),
        (["t0", "t1"], ([0, 1], "t")),
        (["3 kg", "4 m"], None),
        (["1", "3", "2"], None),
        (["ash", "2"], None),
    ],
)
def test_a_header_as_an_axis(names, expected):
    axis = units.header_axis(names)
    assert (axis and (axis[0].tolist(), axis[1])) == expected


def test_parts_are_learnt_above_a_background(fit):
    rng = np.random.default_rng(0)
    parts, background = peaks(np.array([4, 12, 19])), 50 + 10 * np.sin(AXIS / 5)
    rows = background + rng.normal(size=(150, 1)) * parts[np.arange(150) % 3]
    names = [str(950 + 3 * index) for index in AXIS]
    done = fit(
        rows + 0.001 * rng.normal(size=rows.shape), names, **{"network": {"atoms": 4, "k": 1}}
    )
    model = done.report["model"]
    assert (model["atoms"], model["k"], model["background"]) == ([4], 1, True)
    assert max(done.report["metrics"]["atom_usage"]) < 0.5

    atoms, saved = (read_table(done.folder / f"{name}.csv") for name in ("atoms", "background"))
    assert (done.folder / "atoms.csv").read_text().splitlines()[0].endswith(",".join(names))
    cosines = np.corrcoef(parts, atoms.values[-4:])[:3, 3:]
    assert (np.abs(cosines).max(1) > 0.98).all()
    np.testing.assert_allclose(saved.values[-1], background, atol=0.1)
    found = done.load().infer(rows[:5])
    np.testing.assert_allclose(found.rows, found.codes @ atoms.values[-4:] + saved.values[-1])


def test_columns_in_unlike_units_are_filled_as_well_as_by_the_true_covariance(fit, no_figures):
    rng = np.random.default_rng(0)
    mixing = np.vstack([rng.normal(size=(2, 8)), 0.5 * np.eye(8)])
    scales = 10.0 ** np.array([0, 3, -2, 0, 1, -3, 2, 0])
    plain = rng.normal(size=(500, 10)) @ mixing
    done = fit(hidden((plain[:300] + 5) * scales, 0.05))
    assert done.report["model"]["standardized"]
    assert done.report["baselines"]["linear"]["scaled_gap_mse"] < 0.6

    given, covariance = hidden(plain[300:], 0.3), mixing.T @ mixing
    best = np.array(
        [
            covariance[:, known] @ np.linalg.solve(covariance[known][:, known], row[known])
            for row, known in zip(given, ~np.isnan(given), strict=True)
        ]
    )
    own = done.load().infer((given + 5) * scales).rows / scales - 5
    errors = [np.square(each - plain[300:])[np.isnan(given)].mean() for each in (own, best)]
    assert errors[0] < 1.15 * errors[1]


def test_gaps_in_sums_of_peaks_are_filled_and_a_given_k_is_obeyed(fit, no_figures):
    rng = np.random.default_rng(0)
    done = fit(peaks(rng.uniform(2, 22, 150)), **{"network.atoms": 40})
    sums = peaks(rng.uniform(2, 22, 60)) + peaks(rng.uniform(2, 22, 60))
    given, model = hidden(sums, 0.3), done.load()
    lines = np.array([np.interp(AXIS, AXIS[~np.isnan(r)], r[~np.isnan(r)]) for r in given])
    found = model.infer(given)
    assert np.square(found.rows - sums).mean() < 0.15 * np.square(lines - sums).mean()
    assert not done.report["model"]["background"]
    np.testing.assert_allclose(found.rows, found.codes @ model.atoms())
    assert np.count_nonzero(model.infer(given, k=3).codes, axis=1).max() == 3


def test_a_resumed_search_makes_the_same_choice(fit):
    rows = peaks(np.random.default_rng(0).uniform(2, 22, 100))
    whole, resumed = (
        Search(rows, rows, 0, False, VnSettings(steps=3), torch.device("cpu")) for _ in "ab"
    )
    whole.advance(0), whole.advance(0)
    resumed.load_state_dict(whole.state_dict())
    for search in (whole, resumed):
        assert run(search, Limits()).steps == 0
    assert (resumed.choice, resumed.filling()) == (whole.choice, whole.filling())
