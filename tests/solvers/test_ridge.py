import numpy as np
import torch
from scipy.stats import multivariate_normal

from inr_cli.solvers.ridge import PENALTIES, Ridge, by_normal_equations

RANDOM = np.random.default_rng(0)
PHI, Y = RANDOM.normal(size=(9, 6)), RANDOM.normal(size=9)
COUNTS, FLOOR = RANDOM.integers(1, 5, 9).astype(float), RANDOM.random(9)
INDEX = 90
PENALTY = float(PENALTIES[INDEX])


def tensors(*arrays):
    return map(torch.tensor, arrays)


def posterior(phi, y, noise):
    """The mean and the covariance of weights with a standard normal prior."""
    covariance = np.linalg.inv(phi.T / noise @ phi + np.eye(phi.shape[1]))
    return covariance @ phi.T @ (y / noise), covariance


def test_the_evidence_is_the_normal_density():
    misfit, volume = Ridge(*tensors(PHI, COUNTS, FLOOR)).evidence(torch.tensor(Y))[:, INDEX]
    density = multivariate_normal(cov=PHI @ PHI.T + np.diag(FLOOR + PENALTY / COUNTS)).logpdf(Y)
    np.testing.assert_allclose(misfit + volume + 9 * np.log(2 * np.pi), -2 * density)


def test_the_solution_and_its_errors_are_the_posteriors():
    mean, covariance = posterior(PHI, Y, FLOOR + PENALTY / COUNTS)
    ridge = Ridge(*tensors(PHI, COUNTS, FLOOR))
    np.testing.assert_allclose(ridge.solve(torch.tensor(Y[:, None]), PENALTY)[:, 0], mean)
    weights, noise = torch.eye(15, dtype=torch.float64).split([6, 9])  # exactly uncorrelated draws
    errors = weights - ridge.solve(ridge.simulated(weights, noise, PENALTY), PENALTY)
    np.testing.assert_allclose(errors @ errors.T, covariance)


def test_so_are_those_of_the_normal_equations():
    mean, covariance = posterior(PHI, Y, PENALTY / COUNTS)
    gram, right, draws = tensors(PHI.T * COUNTS @ PHI, PHI.T * COUNTS @ Y[:, None], np.eye(6))
    found, errors = by_normal_equations(gram, right, PENALTY, draws)
    np.testing.assert_allclose(found[:, 0], mean)
    np.testing.assert_allclose(errors @ errors.T, covariance)


def test_rows_can_be_dropped_and_replaced():
    kept, phi = np.array([0, 2, 3, 7, 8]), PHI.copy()
    phi[[2, 8]] = 2 - PHI[[1, 4]]
    ridge = Ridge(*tensors(PHI, COUNTS, FLOOR)).of_rows(*tensors(kept, np.ones(5)))
    ridge.replace_rows(*tensors([1, 4], phi[[2, 8]]))
    mean, _ = posterior(phi[kept], Y[kept], FLOOR[kept] + PENALTY)
    np.testing.assert_allclose(ridge.solve(torch.tensor(Y[kept, None]), PENALTY)[:, 0], mean)
