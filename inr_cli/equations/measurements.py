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
_STD = "_std"  # ends the name of a column of noise
_OVERHANG = 1e-4  # of the box: coordinates with four digits may lie this far outside the domain


@dataclass
class Measurements:
    unknowns: list[int]  # those that it gives
    points: np.ndarray  # (points, axes)
    values: np.ndarray  # (points, unknowns); NaN where it says nothing
    grid: list[np.ndarray] | None = None  # if the points are one: each axis's ascending values
    notes: list[str] = field(default_factory=list)
    noise: dict[int, np.ndarray] = field(default_factory=dict)  # of each point, where it is stated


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
    data.noise = _stated_noise(problem, path, arrays, data)
    used = ~np.isnan(data.values).all(1)
    if not used.any() or np.isinf(data.values).any():
        fault = "an infinite value" if used.any() else "no value of an unknown"
        raise InputError(f"{path} has {fault}. Give numbers, with NaN or an empty cell for a gap.")
    for name, gaps in zip(problem.variables, np.isnan(data.points[used]).sum(0), strict=True):
        if gaps:
            raise InputError(f"{gaps:,} row(s) of {path} have no {name}. Fill it in, or drop them.")
    points = torch.from_numpy(data.points.T.copy())
    outside = used & ~problem.domain.holds(points, _OVERHANG).numpy()
    if outside.any():
        raise InputError(
            f"{outside.sum():,} point(s) of {path} lie outside the domain, the first at "
            f"{problem.describe(data.points[outside.argmax()].tolist())}. "
            "Remove them, check their units, or widen the ranges."
        )
    return data


def _stated_noise(
    problem: Problem, path: Path, arrays: dict[str, np.ndarray], data: Measurements
) -> dict[int, np.ndarray]:
    noise = {}
    for name in (name for name in problem.unknowns if name + _STD in arrays):
        if name not in arrays:
            raise InputError(f"{path} has {name}{_STD}, but no {name}. Add it, or remove that.")
        if arrays[name + _STD].size not in (1, arrays[name].size):
            raise InputError(f"In {path}, {name}{_STD} needs one value, or the shape of {name}.")
        own = {name: np.resize(arrays[name + _STD], arrays[name].shape)}
        k, axes = problem.unknowns.index(name), {key: arrays[key] for key in problem.variables}
        noise[k] = from_arrays(problem, path, axes | own).values[:, 0]
        is_bad = np.isfinite(data.values[:, data.unknowns.index(k)]) & ~(noise[k] > 0)
        if is_bad.any():
            first = is_bad.argmax()
            found = "missing" if np.isnan(noise[k][first]) else f"{noise[k][first]:g}"
            raise InputError(
                f"In {path}, {name}{_STD} is {found} at "
                f"{problem.describe(data.points[first].tolist())}. A standard deviation must be "
                "above 0. Correct it, or leave that value out."
            )
    return noise


def _used(problem: Problem, path: Path, names: Collection[str], notes: list[str]) -> list[str]:
    """Those of variables and unknowns. A misspelt one would lose its data, so that is an error."""
    needed = (*problem.variables, *problem.unknowns)
    known = (*needed, *(name + _STD for name in problem.unknowns))
    others = [name for name in names if name not in known]
    absent = {name.casefold(): name for name in needed if name not in names}
    spellings = {name.casefold(): name for name in known if name not in names}
    for other in others:
        words = re.split(r"[\W_]+", other.casefold())  # as in 'u (m/s)', 'u_measured' or 'U Std'
        near = spellings.keys() & {"_".join(words[:2])} or absent.keys() & {words[0]}
        for name in get_close_matches(other.casefold(), absent, 1) or near:
            raise InputError(
                f"{path}: Unknown column '{other[:80]}'. Did you mean '{spellings[name]}'? "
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
    problem: Problem, files: list[Measurements], where: str, is_relative: bool
) -> tuple[list[Constraint], list[str]]:
    """One for each unknown that was measured, and any notes."""
    total = sum(int(np.isfinite(data.values).sum()) for data in files)
    notes, constraints = [note for data in files for note in data.notes], []
    if total > MOST_VALUES:
        notes.append(f"Of the data's {total:,} values, about {MOST_VALUES:,} random ones are used.")
    for k, name in enumerate(problem.unknowns):
        rows = _rows(files, k)
        if not len(rows):
            continue
        kept = np.random.default_rng(0).permutation(len(rows))[
            : -(-len(rows) * MOST_VALUES // total)
        ]
        *x, values, stated = torch.from_numpy(rows[np.sort(kept)].T.copy())
        if 0 < stated.isnan().sum() < len(stated):
            raise InputError(
                f"{where}: some files give {name}{_STD}, and others do not. Give it in all."
            )
        is_stated = not stated.isnan().any()
        assumed = _proportional(values) if is_relative else torch.ones_like(values)
        noise = stated if is_stated else assumed
        typical = float(noise.log().nan_to_num(posinf=torch.nan).nanmean().exp())
        points = Points.at(torch.stack(x))._replace(measured=torch.stack([values, typical / noise]))
        value, precision = (leaf(Symbol("measured", row)) for row in (0, 1))
        misfit = (leaf(Symbol("unknown", k)) - value) * precision
        place = Observed(points=points, noise=typical * is_stated)
        constraints.append(Constraint(place, (Equation(name, where, misfit),), kind="data"))
    return constraints, notes


def _rows(files: list[Measurements], unknown: int) -> np.ndarray:
    """The coordinates of each value, the value, and its stated noise or NaN."""
    tables = []
    for data in files:
        values = (
            data.values[:, data.unknowns.index(unknown)] if unknown in data.unknowns else np.nan
        )
        columns = np.broadcast_arrays(*data.points.T, values, data.noise.get(unknown, np.nan))
        tables.append(np.column_stack(columns))
    rows = np.concatenate(tables or [np.empty((0, 2))])
    return rows[np.isfinite(rows[:, -2])]


def _proportional(values: torch.Tensor) -> torch.Tensor:
    """A reading of 0 is as noisy as the smallest other one."""
    sizes = values.abs()
    return sizes.clamp(min=sizes[sizes > 0].min()) if sizes.any() else sizes + 1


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
