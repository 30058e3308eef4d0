import numpy as np
import pytest
import torch

from inr_cli.solvers.ridge import PENALTIES, Ridge


def by_numpy(phi, y, penalty):
    return np.linalg.solve(phi.T @ phi + penalty * np.eye(phi.shape[1]), phi.T @ y)


@pytest.mark.parametrize("rows, features", [(9, 20), (20, 6)])
def test_the_solution_and_the_left_out_error_equal_those_of_refitting(rows, features):
    random = np.random.default_rng(0)
    phi, y = random.normal(size=(rows, features)), random.normal(size=(rows, 2))
    ridge = Ridge(torch.from_numpy(phi).__getitem__, torch.from_numpy(y), features)
    wanted = np.stack([by_numpy(phi, y[:, 0], 0.1), by_numpy(phi, y[:, 1], 5)], 1)
    np.testing.assert_allclose(ridge.solve([0.1, 5]), wanted, atol=1e-10)
    penalty, others = float(PENALTIES[33]), ~np.eye(rows, dtype=bool)
    misses = [
        y[k] - phi[k] @ by_numpy(phi[keep], y[keep], penalty) for k, keep in enumerate(others)
    ]
    np.testing.assert_allclose(ridge.left_out()[33], np.square(misses).sum(0))
