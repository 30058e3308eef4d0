"""A table's rows as points and values."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError, unknown
from inr_cli.formats import limits
from inr_cli.formats.arrays import require_magnitude
from inr_cli.formats.delimited import Column
from inr_cli.formats.tables import read_table
from inr_cli.tasks.box import CELLS
from inr_cli.tasks.points import longitude
from inr_cli.tasks.points.task import MOST_ROWS, PointsSettings

_FEWEST_ROWS, _FEWEST_PLACES, _MOST_VALUES = 10, 3, 32
_MAGNITUDES = (1e-140, 1e140)  # their squares must fit float64


@dataclass
class Scattered:
    inputs: list[str]
    outputs: list[str]
    points: np.ndarray  # [rows, inputs]: every row of the file, with NaN for a gap
    values: np.ndarray  # [rows, outputs]
    notes: list[str]
    dates: dict[int, list[str]]  # the inputs that are dates, as the file has them

    @cached_property
    def longitude(self) -> int | None:
        return longitude.find(self.inputs, self.points)

    @cached_property
    def unwrapped(self) -> np.ndarray:
        """The points, with no jump among their longitudes."""
        points = self.points.copy()
        if self.longitude is not None:
            points[:, self.longitude] = longitude.unwrapped(points[:, self.longitude])
        return points

    @cached_property
    def measured(self) -> np.ndarray:
        """[rows, outputs]: the values that are there, and have their coordinates."""
        return ~np.isnan(self.values) & ~np.isnan(self.points).any(1, keepdims=True)

    def readings(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The points and the values of one value column."""
        rows = self.measured[:, column]
        return self.unwrapped[rows], self.values[rows, column]


def read_scattered(path: Path, settings: PointsSettings) -> Scattered:
    inputs: list[Column] = []
    notes: list[str] = []

    def choose(columns: list[Column]) -> list[Column]:
        given, fitted = _roles(columns, settings, path, notes)
        inputs[:] = given
        return given + fitted

    table = read_table(path, settings.table, choose=choose, dates=True)
    limits.check(str(path), len(table.values), MOST_ROWS, "rows", "Thin it out, or split it.")
    names, count = [column.title for column in table.read], len(inputs)
    if len(set(names)) < len(names):
        raise InputError(f"Two columns of {path} have the same name. Rename one.")
    points, values = np.split(table.values, [count], 1)
    dates = {k: table.text[column] for k, column in enumerate(inputs) if column in table.text}
    data = Scattered(names[:count], names[count:], points, values, table.notes + notes, dates)
    if gaps := int(np.isnan(table.values).any(1).sum()):
        whole = int((~data.measured.any(1)).sum())
        rest = f" Of {gaps - whole:,}, the other values are used." * (gaps > whole)
        data.notes.append(f"{gaps:,} row(s) have a gap, and {whole:,} were left out.{rest}")
    _check(data, path)
    if not np.array_equal(data.unwrapped, points, equal_nan=True):
        degrees = data.unwrapped[:, data.longitude]
        west, east = np.nanmin(degrees), np.nanmax(degrees)
        data.notes.append(f"The longitudes were unwrapped, and run from {west:g} to {east:g}.")
    return data


def _named(given: str | tuple[str, ...] | None, columns: list[Column]) -> list[Column]:
    """By name, or by position in the file."""
    known = {str(x.position): x for x in columns} | {x.name: x for x in columns[::-1] if x.name}
    words = given or ()
    if isinstance(words, str):
        words = (words,) if words in known else tuple(map(str.strip, words.split(",")))
    for word in words:
        if word not in known:
            raise unknown("column", word, [column.title for column in columns])
    return [known[word] for word in words]


def _roles(
    columns: list[Column], settings: PointsSettings, path: Path, notes: list[str]
) -> tuple[list[Column], list[Column]]:
    """By default labels have none, and dates are coordinates."""
    inputs, outputs = (_named(given, columns) for given in (settings.inputs, settings.values))
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise InputError("A column is named twice in --inputs and --values. Name each once.")
    left = [column for column in columns if column not in (*inputs, *outputs)]
    labels = [column.title for column in left if column.content == "label"]
    if labels and not (inputs and outputs):
        notes.append(f"Ignored the column(s) of text: {', '.join(labels)[:200]}.")
    left = [column for column in left if column.content != "label"]
    outputs = outputs or [column for column in left if column.content != "date"][-1:]
    inputs = inputs or [column for column in left if column not in outputs]
    if not inputs or not outputs:
        text = f" These hold text: {', '.join(labels)[:200]}." if labels else ""
        raise InputError(f"{path} needs a column of coordinates, and another one of values.{text}")
    limits.check(str(path), len(inputs), max(CELLS), "input columns", "Choose with --inputs.")
    limits.check(str(path), len(outputs), _MOST_VALUES, "value columns", "Choose with --values.")
    return inputs, outputs


def _places(points: np.ndarray) -> int:
    """How many differ, as far as that matters."""
    count = 0
    while len(points) and count < _FEWEST_ROWS:
        points, count = points[(points != points[0]).any(1)], count + 1
    return count


def _check(data: Scattered, path: Path) -> None:
    for name, column in zip(
        data.inputs + data.outputs, [*data.points.T, *data.values.T], strict=True
    ):
        if np.isnan(column).all():
            raise InputError(
                f"In {path}, column '{name}' is empty. Leave it out with --skip-column."
            )
    values = []
    for k, name in enumerate(data.outputs):
        points, column = data.readings(k)
        if len(column) < _FEWEST_ROWS or _places(points) < _FEWEST_PLACES:
            raise InputError(
                f"{path} has {len(column):,} value(s) of '{name}', at {_places(points)} place(s). "
                f"A fit needs {_FEWEST_ROWS} values, at {_FEWEST_PLACES} places."
            )
        values.append(column)
    points = data.unwrapped[data.measured.any(1)]
    for name, column in zip(data.inputs + data.outputs, [*points.T, *values], strict=True):
        require_magnitude(column, path, *_MAGNITUDES)
        if np.ptp(column) == 0:
            flag = "--inputs" if name in data.inputs else "--values"
            raise InputError(f"In {path}, column '{name}' is constant. Choose others with {flag}.")
    for name, column in zip(data.inputs, data.points.T, strict=True):
        if len(data.inputs) > 1 and (np.diff(column) == 1).all():
            data.notes.append(f"Column '{name}' counts the rows. If it is no input, use --inputs.")
