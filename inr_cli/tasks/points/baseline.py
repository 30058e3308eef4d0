"""The mean, and SciPy's thin-plate spline, at the rows that score a fit."""

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from scipy.interpolate import RBFInterpolator

from inr_cli.fitting.scattered.folds import Folds
from inr_cli.fitting.scattered.rows import Rows
from inr_cli.fitting.search import line_search

_SMOOTHINGS, _FIRST = (0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1), 4
_MOST_AT_ONCE, _NEIGHBOURS = 1000, 50
_TUNED_ON = 500  # scored rows


def _splits(folds: Folds, most: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each fold: which of the first so many scored rows it holds, and the rows outside it."""
    for k in range(folds.number):
        yield (folds.fold[folds.scored[:most]] == k).numpy(), (folds.fold != k).numpy().nonzero()[0]


def mean_misses(rows: Rows, folds: Folds) -> np.ndarray:
    """The value less the mean of the other readings."""
    values, counts = rows.values.numpy(), rows.counts.numpy()
    misses = values[folds.scored.numpy()]
    for held, others in _splits(folds):
        misses[held] -= np.average(values[others], weights=counts[others])
    return misses


def spline_misses(rows: Rows, folds: Folds, extents: list[float]) -> np.ndarray | None:
    """With its smoothing and units tuned on the same rows; None if they lie in too few dimensions.

    Of many rows, each point uses only the nearest. Those would lie on one track, so across gaps it
    uses a sample of all.
    """
    points, values, counts, _ = (column.numpy() for column in rows)
    points = (points - points.min(0)) / np.ptp(points, axis=0).max()
    units = [np.divide(extents, max(extents))]
    units += [np.ones(len(extents))] * bool(max(extents) > 1.5 * min(extents))

    def misses(unit: int, smoothing: int, most: int | None = None) -> np.ndarray:
        scored, x = folds.scored[:most].numpy(), points * units[unit]
        found = values[scored]
        for held, others in _splits(folds, most):
            others = others[:_MOST_AT_ONCE] if folds.side else others
            near = _NEIGHBOURS if len(others) > _MOST_AT_ONCE else None
            weak = _SMOOTHINGS[smoothing] / counts[others]
            try:
                found[held] -= RBFInterpolator(x[others], values[others], near, weak)(
                    x[scored[held]]
                )
            except (np.linalg.LinAlgError, ValueError):
                return found + math.inf
        return found

    @cache
    def error(unit: int, smoothing: int) -> float:
        return float(np.square(misses(unit, smoothing, _TUNED_ON)).sum())

    def move(smoothing: int, sign: int) -> int:
        return min(max(smoothing + sign, 0), len(_SMOOTHINGS) - 1)

    tuned = [(k, line_search(partial(error, k), _FIRST, move, _FIRST)) for k in range(len(units))]
    found = misses(*min(tuned, key=lambda pair: error(*pair)))
    return found if np.isfinite(found).all() else None
