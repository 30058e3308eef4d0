"""A few coefficients by least squares, on the host."""

import numpy as np


def regress(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The least c among those that minimise |basis·c - values|², for a basis [rows, terms]."""
    return np.linalg.lstsq(basis, values)[0]


def regress_each(basis: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[problems, terms], for values and weights [problems, rows] that determine every term."""
    rows, terms = basis.shape
    products = (basis[:, :, None] * basis[:, None]).reshape(rows, -1)
    grams = (weights @ products).reshape(-1, terms, terms)
    return np.linalg.solve(grams, ((weights * values) @ basis)[..., None])[..., 0]


def solve_each(
    bases: np.ndarray, values: np.ndarray, weights: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    """As `regress_each`, where each problem has its own basis [problems, rows, terms]. A term's
    `ridge` is relative to the sum of the weights."""
    weighted = (bases * weights[..., None]).mT
    grams = weighted @ bases + weights.sum(1)[:, None, None] * np.diag(ridge)
    return np.linalg.solve(grams, weighted @ values[..., None])[..., 0]
