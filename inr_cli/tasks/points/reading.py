"""A table's rows as points and values."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError, unknown
from inr_cli.formats import limits
from inr_cli.formats.arrays import require_magnitude
from inr_cli.formats.tables import read_table
from inr_cli.tasks.box import CELLS
from inr_cli.tasks.points.task import PointsSettings

_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 10, 2_000_000, 32
_MAGNITUDES = (1e-140, 1e140)  # their squares must fit float64


@dataclass
class Scattered:
    inputs: list[str]
    outputs: list[str]
    points: np.ndarray  # [rows, inputs]: every row of the file, with NaN for a gap
    values: np.ndarray  # [rows, outputs]
    notes: list[str]

    def usable(self) -> tuple[np.ndarray, np.ndarray]:
        """The whole rows, sorted and without repeats: a row's twin would give its value away when
        it is held out."""
        rows = np.hstack([self.points, self.values])
        rows = np.unique(rows[~np.isnan(rows).any(1)], axis=0)
        return rows[:, : len(self.inputs)], rows[:, len(self.inputs) :]


def read_scattered(path: Path, settings: PointsSettings) -> Scattered:
    table = read_table(path, settings.table)
    limits.check(str(path), len(table.values), _MOST_ROWS, "rows", "Thin it out, or split it.")
    width = table.values.shape[1]
    names = [name or str(k + 1) for k, name in enumerate(table.columns or [""] * width)]
    inputs, outputs = _roles(names, settings, path)
    given, fitted = ([names[k] for k in columns] for columns in (inputs, outputs))
    data = Scattered(given, fitted, table.values[:, inputs], table.values[:, outputs], table.notes)
    if len({*data.inputs, *data.outputs}) < len(inputs) + len(outputs):
        raise InputError(f"Two columns of {path} have the same name. Rename one.")
    if gaps := int(np.isnan(table.values[:, inputs + outputs]).any(1).sum()):
        data.notes.append(f"{gaps:,} row(s) with a gap were left out of the fit.")
    _check(data, path)
    return data


def _columns(text: str | None, names: list[str]) -> list[int]:
    if not text:
        return []
    found = []
    for word in [text] if text in names else map(str.strip, text.split(",")):
        if word not in names and not (word.isdecimal() and 1 <= int(word) <= len(names)):
            raise unknown("column", word, names)
        found.append(names.index(word) if word in names else int(word) - 1)
    return found


def _roles(names: list[str], settings: PointsSettings, path: Path) -> tuple[list[int], list[int]]:
    inputs, outputs = (_columns(text, names) for text in (settings.inputs, settings.values))
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise InputError("A column is named twice in --inputs and --values. Name each once.")
    outputs = outputs or [k for k in range(len(names)) if k not in inputs][-1:]
    inputs = inputs or [k for k in range(len(names)) if k not in outputs]
    if not inputs or not outputs:
        raise InputError(f"{path} needs a column of coordinates, and another one of values.")
    limits.check(str(path), len(inputs), max(CELLS), "input columns", "Choose with --inputs.")
    limits.check(str(path), len(outputs), _MOST_VALUES, "value columns", "Choose with --values.")
    return inputs, outputs


def _check(data: Scattered, path: Path) -> None:
    points, values = data.usable()
    if len(points) < _FEWEST_ROWS:
        raise InputError(
            f"{path} has {len(points)} different rows without gaps. A fit needs {_FEWEST_ROWS}."
        )
    for name, column in zip(data.inputs + data.outputs, [*points.T, *values.T], strict=True):
        require_magnitude(column, path, *_MAGNITUDES)
        if np.ptp(column) == 0:
            flag = "--inputs" if name in data.inputs else "--values"
            raise InputError(f"In {path}, column '{name}' is constant. Choose others with {flag}.")
    for name, column in zip(data.inputs, data.points.T, strict=True):
        if len(data.inputs) > 1 and (np.diff(column) == 1).all():
            data.notes.append(f"Column '{name}' counts the rows. If it is no input, use --inputs.")
