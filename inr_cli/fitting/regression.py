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
