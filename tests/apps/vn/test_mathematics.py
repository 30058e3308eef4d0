from itertools import islice

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, Ridge
from torch.testing import assert_close

from inr_cli.apps.vn import problems
from inr_cli.apps.vn.baselines import LinearBaseline
from inr_cli.apps.vn.hebb import HebbLearner, hebb_directions, hebb_update, revive
from inr_cli.apps.vn.inference import Coder, norm_bound
from inr_cli.apps.vn.model import TableModel
from inr_cli.apps.vn.network import INTERFACES, VectorNetwork
from inr_cli.apps.vn.settings import VnNetworkSettings, VnTrainingSettings
from inr_cli.apps.vn.sparsity import choose_sparsity
from inr_cli.loop import Limits, run

WIDTH = 12
MASKS = ("none", "shared", "each")


def random_coder(atoms, mask="none", seed=0, rows=4, **options):
    torch.manual_seed(seed)
    network = VectorNetwork(WIDTH, atoms, **options).double()
    for dictionary in network.buffers():
        dictionary.copy_(F.normalize(torch.randn_like(dictionary)))
    known = (torch.rand(1 if mask == "shared" else rows, WIDTH) > 0.3).double()
    return Coder(network, torch.randn(rows, WIDTH).double(), None if mask == "none" else known)


@given(
    st.lists(st.integers(1, 20), min_size=1, max_size=3),
    st.sampled_from(MASKS),
    st.floats(0, 0.3),
    st.floats(0.01, 2),
    st.integers(0, 99),
)
def test_ista_never_raises_the_energy(atoms, mask, penalty, feedback, seed):
    coder = random_coder(atoms, mask, seed, feedback=feedback)
    path = [coder.zero_codes(), *islice(coder.sweeps(penalty, momentum=False), 15)]
    energies = torch.stack([coder.energy(codes, penalty) for codes in path])
    assert (energies.diff(dim=0) <= 1e-12).all()


@pytest.mark.parametrize("mask", MASKS)
def test_one_layer_matches_scikit_learns_lasso(mask):
    coder = random_coder([20], mask)
    (codes,) = coder.settle(0.1, 1500)
    known = torch.ones(4, WIDTH) if coder.mask is None else coder.mask.expand(4, -1)
    for row, seen, code in zip(coder.rows, known.bool(), codes, strict=True):
        lasso = Lasso(0.1 * row.norm().item() / seen.sum().item(), fit_intercept=False, tol=1e-12)
        lasso.set_params(max_iter=100_000).fit(coder.network[0].atoms.T[seen], row[seen])
        np.testing.assert_allclose(code, lasso.coef_, atol=1e-5)


def test_fista_and_ista_settle_on_one_energy_in_three_layers():
    coder = random_coder([16, 12, 8], feedback=0.5)
    slow, quick = coder.settle(0.05, 3000, 1e-9, momentum=False), coder.settle(0.05, 150)
    assert_close(coder.energy(quick, 0.05), coder.energy(slow, 0.05), rtol=1e-4, atol=0)


@given(st.integers(1, 40), st.integers(1, 40))
def test_the_step_bound_is_above_the_norm_and_near_it(rows, columns):
    matrix = torch.randn(rows, columns, dtype=torch.float64)
    gram = matrix @ matrix.T
    assert 1 - 1e-12 <= norm_bound(gram) / torch.linalg.matrix_norm(gram, 2) < 1.1


@pytest.mark.parametrize("mask", MASKS)
def test_the_refit_is_least_squares_on_the_chosen_atoms(mask):
    coder = random_coder([20], mask)
    codes = coder.keep_largest(coder.settle(0.05, 50), 3, 0)
    assert ((codes[0] != 0).sum(1) == 3).all()
    correlation = coder.residual(0, codes) @ coder.network[0].atoms.T
    assert correlation[codes[0] != 0].abs().max() < 1e-10


@pytest.mark.parametrize("interface", INTERFACES)
def test_the_hebb_update_is_minus_the_gradient_of_the_energy(interface):
    coder = random_coder([16, 8], "each", interface=interface)
    network, codes = coder.network, coder.settle(0.02, 30)
    for depth, (layer, code) in enumerate(zip(network, codes, strict=True)):
        s, u = layer.atoms.clone().requires_grad_(), layer.messages.clone().requires_grad_()
        x, mask = network.input_of(depth, coder.rows, codes), coder.mask if depth == 0 else 1
        h = 0 if layer.is_top else network.target_of(depth, codes)
        energy = ((x - code @ s) * mask).square().sum() / 2 + (h - code @ u).square().sum() / 2
        gradients = torch.autograd.grad(-energy, [s, u])
        assert gradients[0].abs().max() > 0
        assert_close(hebb_directions(coder, codes, depth), gradients)


def test_only_active_atoms_change_and_they_keep_unit_length():
    coder = random_coder([30, 20], rows=2)
    codes = coder.keep_largest(coder.settle(0.02, 30), 4, 1e-3)
    before = [dictionary.clone() for dictionary in coder.network.buffers()]
    hebb_update(coder, codes, 0.5, 1.0)
    for old, new, code in zip(
        before[:3], coder.network.buffers(), [codes[0], *codes], strict=False
    ):
        assert torch.equal((old != new).any(1), (code != 0).any(0))
        assert_close(new.norm(dim=1), torch.ones(len(new)).double())


@pytest.mark.parametrize("atoms", [[20], [20, 10]])
@pytest.mark.parametrize("k", [1, 3])
def test_the_synthesised_matrix_has_rank_at_most_k(atoms, k):
    coder = random_coder(atoms)
    layer, code = coder.network[0], coder.keep_largest(coder.settle(0.01, 30), k, 1e-3)[0]
    matrices, outputs = layer.weight_matrix(code), layer.atoms if layer.is_top else layer.messages
    assert torch.linalg.matrix_rank(matrices).tolist() == [k] * 4
    terms = zip(code[0], outputs, layer.atoms, strict=True)
    assert_close(matrices[0], sum(g * torch.outer(u, s) for g, u, s in terms))


def test_revival_replaces_unused_and_duplicate_atoms_only():
    atoms = torch.eye(6)[[0, 1, 1, 2]]
    residuals = torch.cat([3 * torch.eye(6)[4:5], 2 * torch.eye(6)[5:], torch.zeros(6, 6)])
    revive(atoms, torch.tensor([0.0, 2, 1, 1]), residuals)
    assert torch.equal(atoms, torch.eye(6)[[4, 1, 5, 2]])


def test_a_step_stays_on_its_device():
    network, rows = VectorNetwork(WIDTH, [6, 4]).to("meta"), torch.empty(9, WIDTH, device="meta")
    learner = HebbLearner(network, rows, rows, rows[:1], 2, VnTrainingSettings(sweeps=2), 0)
    learner.steps = 19  # the next one revives atoms too
    assert learner.step(0.1).is_meta


@pytest.fixture(scope="module")
def planted():
    rows, truth = problems.planted(np.random.default_rng(0), 1500, 16, 16, 2)
    model = TableModel(16, 0, VnNetworkSettings(atoms=24, k=2))
    run(model.learner(rows, VnTrainingSettings(), 0), Limits(steps=150))
    return model, truth


def test_a_planted_dictionary_is_recovered(planted):
    model, truth = planted
    assert (np.abs(truth @ model.network[0].atoms.numpy().T).max(1) > 0.99).all()


def test_sums_of_more_parts_get_more_atoms(planted):
    model, truth = planted
    rng = np.random.default_rng(1)
    few, many = ((rng.random((60, 16)).argsort(1) < parts) @ truth for parts in (1, 4))
    sparsity = choose_sparsity(model, many)
    assert sparsity.k > choose_sparsity(model, few + 0.02 * rng.normal(size=few.shape)).k
    assert np.square(model.complete(many, sparsity).rows - many).mean() < 1e-3


def test_a_resumed_learner_ends_where_an_unbroken_one_does():
    rows = np.random.default_rng(0).normal(size=(40, WIDTH))
    models = [
        TableModel(WIDTH, 2, VnNetworkSettings(atoms=30, k=2, layers=2, upper_atoms=4))
        for _ in "ab"
    ]
    whole, resumed = (m.learner(rows, VnTrainingSettings(sweeps=3, batch=8), 0) for m in models)
    for step in range(25):
        if step == 12:
            resumed.load_state_dict(whole.state_dict())
        for learner in (whole, resumed)[: 1 + (step >= 12)]:
            learner.advance(step / 50)
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_the_linear_baseline_is_ridge_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5))
    rows = np.column_stack([x, 3 + x @ rng.normal(size=5) + 0.01 * rng.normal(size=600)])
    given_rows = np.column_stack([x[500:], np.full(100, np.nan)])
    expected = Ridge(1e-6).fit(x[:500], rows[:500, 5]).predict(x[500:])
    np.testing.assert_allclose(
        LinearBaseline(rows[:500]).fill(given_rows)[:, 5], expected, atol=0.01
    )


@pytest.mark.parametrize("name", ["bumps", "functions", "nbody", "hierarchy"])
def test_a_problems_test_rows_are_new(name):
    problem = problems.PROBLEMS[name](np.random.default_rng(0))
    seen = {row.tobytes() for row in problem.train}
    for case in problem.cases.values():
        assert case.truth.shape == (problems.TEST_ROWS, problem.train.shape[1])
        assert not any(row.tobytes() in seen for row in case.truth)
        assert case.mse(case.truth + 2) == pytest.approx(4)


def test_a_rollout_is_exact_for_the_true_forces_and_ballistic_for_none():
    case = problems.rollouts(np.random.default_rng(0)).cases["two forces"]

    def exact(rows):
        state = rows[:, :80].reshape(-1, 4, 20).sum(1) / 2
        return problems._body_rows(state, case.flags)

    assert case.score(exact) < 1e-20 < 1 < case.score(np.nan_to_num)
    coasting = case._integrate(lambda state: 0 * state[:, :10])
    np.testing.assert_allclose(coasting[:, :10], case.state[:, :10] + 5 * case.state[:, 10:])
