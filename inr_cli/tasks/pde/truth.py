"""An exact or a reference solution. It is used for scores and figures, and never for training."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.equations.measurements import from_arrays, read_arrays
from inr_cli.equations.places import Place
from inr_cli.equations.problem import Problem
from inr_cli.equations.tree import at_points
from inr_cli.errors import InputError

_EXACT_POINTS = 1 << 15


@dataclass
class Truth:
    name: str  # "exact" or "reference"
    unknowns: list[int]  # those that it gives
    points: np.ndarray  # (points, axes)
    values: np.ndarray  # (points, unknowns); NaN where it says nothing
    grid: list[np.ndarray] | None = None  # if the points are one: each axis's ascending values
    notes: list[str] = field(default_factory=list)

    def scores(self, estimate: np.ndarray, names: tuple[str, ...]) -> dict[str, Any]:
        """For an estimate (points, all unknowns). The first figures pool the unknowns."""
        estimate, known = estimate[:, self.unknowns], np.isfinite(self.values)
        truth, found = self.values[known], estimate[known]
        error, span = metrics.mse(truth, found), float(np.ptp(truth))
        scores: dict[str, Any] = {
            "relative_l2": metrics.relative_l2(truth, found),
            "max_error": float(np.abs(found - truth).max()),
            "mse": error,
            "psnr": metrics.decibels(span**2, error) if span else math.nan,
            "ssim": math.nan,
            "data_range": span,
        }
        if len(names) > 1:
            columns = zip(self.unknowns, self.values.T, estimate.T, known.T, strict=True)
            each = {names[k]: metrics.relative_l2(a[ok], b[ok]) for k, a, b, ok in columns}
            scores["relative_l2_of"] = each
        return scores


def exact_at(problem: Problem, points: np.ndarray) -> np.ndarray:
    """(points, the unknowns that have an exact solution)."""
    return at_points(list(problem.exact.values()), torch.from_numpy(points.T.copy())).T.numpy()


def find_truth(problem: Problem, reference: Path | None) -> Truth | None:
    """A reference from the settings wins over what the spec gives."""
    if path := reference or problem.reference:
        return _read_reference(problem, path)
    if not problem.exact:
        return None
    points = Place().sample(problem.domain, _EXACT_POINTS, 2**62).x.T.numpy()
    values = exact_at(problem, points)
    for k, column in zip(problem.exact, values.T, strict=True):
        if not np.isfinite(column).all():
            where = problem.describe(points[np.isfinite(column).argmin()].tolist())
            raise InputError(
                f"The exact solution for {problem.unknowns[k]} is infinite or undefined at "
                f"{where}. Correct it, or remove 'exact'."
            )
    return Truth("exact", list(problem.exact), points, values)


def _read_reference(problem: Problem, path: Path) -> Truth:
    table = from_arrays(problem, path, read_arrays(path))
    truth = Truth("reference", table.unknowns, table.points, table.values, table.grid, table.notes)
    inside = problem.domain.holds(torch.from_numpy(truth.points.T.copy())).numpy()
    ignored = int((~inside & np.isfinite(truth.values).any(1)).sum())
    truth.values[~inside] = np.nan
    if not np.isfinite(truth.values).any(0).all():
        raise InputError(f"{path} has no finite value within the domain. Check its coordinates.")
    if ignored:
        truth.notes.append(
            f"{ignored:,} point(s) of {path} lie outside the domain and are ignored."
        )
    truth.points = np.clip(np.nan_to_num(truth.points), problem.domain.low, problem.domain.high)
    return truth
