"""Values of the unknowns in a file: data to train on, or a reference to score against."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import permutations
from pathlib import Path

import numpy as np
import torch

from inr_cli.equations.names import PART_SUFFIXES
from inr_cli.equations.places import Observed, Points, mesh_points
from inr_cli.equations.problem import Constraint, Equation, Problem
from inr_cli.equations.tree import Symbol, leaf
from inr_cli.errors import InputError
from inr_cli.formats.arrays import read_npz
from inr_cli.formats.delimited import Column
from inr_cli.formats.kinds import identify
from inr_cli.formats.tables import read_table

MOST_VALUES = 20_000  # that are trained on; each is a row of the Jacobian
_OVERHANG = 1e-4  # of the box: coordinates with four digits may lie this far outside the domain


@dataclass
class Measurements:
    unknowns: list[int]  # those that it gives
    points: np.ndarray  # (points, axes)
    values: np.ndarray  # (points, unknowns); NaN where it says nothing
    grid: list[np.ndarray] | None = None  # if the points are one: each axis's ascending values
    notes: list[str] = field(default_factory=list)


def read_data(problem: Problem, path: Path) -> Measurements:
    """Unlike a reference, data is refused if any of its values cannot be used."""
    notes: list[str] = []
    if identify(path) == "npz":
        every = read_arrays(path)
        arrays = {name: every[name] for name in _used(problem, path, every, notes)}
    else:
        arrays = _columns(problem, path, notes)
    if not all(array.size for array in arrays.values()):
        raise InputError(f"{path} has no rows. Give a row for each measurement.")
    data = from_arrays(problem, path, arrays)
    data.notes += [f"{path}: {note}" for note in notes]
    used = ~np.isnan(data.values).all(1)
    if not used.any() or np.isinf(data.values).any():
        fault = "an infinite value" if used.any() else "no value of an unknown"
        raise InputError(f"{path} has {fault}. Give numbers, with NaN or an empty cell for a gap.")
    points = torch.from_numpy(data.points.T.copy())
    outside = used & ~problem.domain.holds(points, _OVERHANG).numpy()
    if outside.any():
        raise InputError(
            f"{outside.sum():,} point(s) of {path} lie outside the domain, the first at "
            f"{problem.describe(data.points[outside.argmax()].tolist())}. "
            "Remove them, check their units, or widen the ranges."
        )
    return data


def _used(problem: Problem, path: Path, names: Collection[str], notes: list[str]) -> list[str]:
    """Those of variables and unknowns. A misspelt one would lose its data, so that is an error."""
    known = (*problem.variables, *problem.unknowns)
    others = [name for name in names if name not in known]
    absent = {name.casefold(): name for name in known if name not in names}
    for other in others:
        first_word = re.split(r"[\W_]", other.casefold())[0]  # as in 'u (m/s)' or 'u_measured'
        near = get_close_matches(other.casefold(), absent, 1) or absent.keys() & {first_word}
        for name in near:
            raise InputError(
                f"{path}: Unknown column '{other[:80]}'. Did you mean '{absent[name]}'? "
                "If not, give it a name that is less alike."
            )
    if not set(problem.unknowns) & set(names) or not set(problem.variables) <= set(names):
        raise _lacking(problem, path, names)
    if others:
        notes.append(f"Ignored the column(s) {', '.join(others)[:200]}, which the spec lacks.")
    return [name for name in names if name in known]


def _lacking(problem: Problem, path: Path, names: Collection[str]) -> InputError:
    return InputError(
        f"{path} holds {', '.join(names)[:200]}. It needs values for each of "
        f"{', '.join(problem.variables)}, and for {' or '.join(problem.unknowns)}."
    )


def _columns(problem: Problem, path: Path, notes: list[str]) -> dict[str, np.ndarray]:
    def choose(columns: list[Column]) -> list[Column]:
        names = [column.title for column in columns]
        if not any(column.name for column in columns) or len(set(names)) < len(names):
            raise InputError(
                f"{path} needs a first row that names each column once, as the spec names its "
                "variables and unknowns."
            )
        return [columns[names.index(name)] for name in _used(problem, path, names, notes)]

    table = read_table(path, choose=choose, dates=True)
    notes += table.notes
    return {column.name: values for column, values in zip(table.read, table.values.T, strict=True)}


def data_constraints(
    problem: Problem, files: list[Measurements], where: str
) -> tuple[list[Constraint], list[str]]:
    """One for each unknown that was measured, and any notes."""
    total = sum(int(np.isfinite(data.values).sum()) for data in files)
    notes, constraints = [note for data in files for note in data.notes], []
    if total > MOST_VALUES:
        notes.append(f"Of the data's {total:,} values, about {MOST_VALUES:,} random ones are used.")
    for k, name in enumerate(problem.unknowns):
        tables = [
            np.column_stack([data.points, data.values[:, data.unknowns.index(k)]])
            for data in files
            if k in data.unknowns
        ]
        rows = np.concatenate(tables or [np.empty((0, 1))])
        rows = rows[np.isfinite(rows[:, -1])]
        if not len(rows):
            continue
        kept = np.random.default_rng(0).permutation(len(rows))[
            : -(-len(rows) * MOST_VALUES // total)
        ]
        columns = torch.from_numpy(rows[np.sort(kept)].T.copy())
        place = Observed(points=Points.at(columns[:-1])._replace(measured=columns[-1:]))
        misfit = leaf(Symbol("unknown", k)) - leaf(Symbol("measured", 0))
        constraints.append(Constraint(place, (Equation(name, where, misfit),), kind="data"))
    return constraints, notes


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """A complex array becomes its two parts."""
    arrays: dict[str, np.ndarray] = {}
    for name, array in read_npz(path, complex_too=True).items():
        if array.dtype.kind == "c":
            real, imaginary = (name + suffix for suffix in PART_SUFFIXES)
            arrays |= {real: array.real, imaginary: array.imag}
        else:
            arrays[name] = array
    return {name: array.astype(np.float64) for name, array in arrays.items()}


def from_arrays(problem: Problem, path: Path, arrays: dict[str, np.ndarray]) -> Measurements:
    """The arrays list points, or the variables' arrays are the axes of a grid."""
    given = [k for k, name in enumerate(problem.unknowns) if name in arrays]
    if not given or not arrays.keys() >= set(problem.variables):
        raise _lacking(problem, path, arrays)
    axes = [arrays[name].squeeze() for name in problem.variables]
    fields = [arrays[problem.unknowns[k]].squeeze() for k in given]
    if len(axes) > 1 and len({array.shape for array in axes + fields}) == 1:  # a list, or a mesh
        points, values = (np.stack([a.ravel() for a in part], 1) for part in (axes, fields))
        return Measurements(given, points, values)
    return _gridded(problem, path, [np.atleast_1d(axis) for axis in axes], given, fields)


def _gridded(
    problem: Problem, path: Path, axes: list[np.ndarray], given: list[int], fields: list[np.ndarray]
) -> Measurements:
    """An unknown's axes may come in any order that their lengths show."""
    lengths, columns, notes = tuple(axis.size for axis in axes), [], []
    sorting = [np.argsort(axis, axis=None) for axis in axes]
    for k, values in zip(given, fields, strict=True):
        values = values.reshape(values.shape + (1,) * (len(axes) - values.ndim))
        orders = permutations(range(values.ndim))
        fitting = [order for order in orders if values.transpose(order).shape == lengths]
        name = f"{problem.unknowns[k]}[{', '.join(problem.variables)}]"
        if not fitting or any(axis.ndim > 1 for axis in axes):
            raise InputError(
                f"In {path}, {problem.unknowns[k]} has shape {values.shape}, and the variables "
                f"have {' and '.join(str(axis.shape) for axis in axes)}. Save {name} with a list "
                "of values for each variable, or give all arrays one shape."
            )
        ordered = values.transpose(fitting[0])
        if not np.array_equal(ordered, values.transpose(fitting[-1]), equal_nan=True):
            notes.append(
                f"Axes of {path} are equally long, so they were read in the spec's order: {name}. "
                "If that is wrong, transpose the array."
            )
        columns.append(ordered[np.ix_(*sorting)].ravel())
    grid = [axis[order] for axis, order in zip(axes, sorting, strict=True)]
    return Measurements(given, mesh_points(grid), np.stack(columns, 1), grid, notes)
