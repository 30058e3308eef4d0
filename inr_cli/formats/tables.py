"""Tables of numbers, a row for each sample: CSV or TSV as spreadsheets save it, or arrays."""

import csv
import io
import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from inr_cli.errors import InputError, unknown
from inr_cli.formats import datasets
from inr_cli.formats.arrays import write_npy
from inr_cli.formats.files import decoding
from inr_cli.formats.sheets import write_rows
from inr_cli.formats.text import read_text
from inr_cli.settings import Settings

SUFFIXES = (".npy", ".csv", ".tsv")  # that `write_table` knows
LARGEST_PICTURE = 64  # pixels a side
_GAPS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?"}
_SAME_MEANING = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class TableOptions(Settings):
    """What a text table cannot say for itself."""

    header: bool = False  # the first full row names the columns, even if it is numbers
    decimal: Literal["auto", "point", "comma"] = "auto"
    skip_columns: tuple[str, ...] = ()  # by name, or by position from 1


@dataclass
class Table:
    values: np.ndarray  # (rows, columns), float64, with NaN in empty cells
    columns: list[str] | None = None
    row_shape: tuple[int, ...] | None = None  # if each row was an array, such as a picture
    notes: list[str] = field(default_factory=list)
    first_row: int = 1  # where the numbers start in the file


class _Row(NamedTuple):
    number: int  # in the file, from 1
    cells: list[str]


def read_table(
    path: Path,
    options: TableOptions | None = None,
    width: int = 0,
    picture: Sequence[int] | None = None,
    names: Sequence[str] = datasets.DATA_NAMES,
) -> Table:
    """A text table, an array (in a .npz, one of `names`), or a folder of pictures.

    Empty columns at the end of a text table are dropped, but never below the expected `width`.
    A folder's pictures are brought to the shape `picture`, if that is given.
    """
    if path.is_dir():
        size, channels = None, None
        if picture and len(picture) in (2, 3):
            size, channels = (picture[0], picture[1]), 3 if tuple(picture[2:]) == (3,) else 1
        pictures = datasets.read_pictures(path, size, channels, LARGEST_PICTURE)
        pixels = pictures.pixels
        table = _from_array(pixels[..., 0] if pixels.shape[3] == 1 else pixels, path)
        table.notes = pictures.notes
        if pictures.names != sorted(pictures.names):
            table.notes.append("The rows follow the numbers in the files' names: 2 before 10.")
        return table
    if datasets.holds_array(path):
        return _from_array(datasets.read_array(path, names), path)
    return _from_text(path, options or TableOptions(), width)


def write_table(path: Path, table: Table) -> None:
    """.npy, or CSV or TSV with decimal points."""
    if path.suffix.lower() == ".npy":
        shape = table.row_shape or table.values.shape[1:]
        write_npy(path, table.values.reshape(len(table.values), *shape))
        return
    header = [table.columns] if table.columns else []
    write_rows(path, header + table.values.tolist(), "\t" if path.suffix.lower() == ".tsv" else ",")


def _from_array(array: np.ndarray, path: Path) -> Table:
    if array.size == 0 or array.ndim == 0:
        raise InputError(f"{path} has shape {array.shape}. Save a row for each sample.")
    values = array.reshape(len(array), -1).astype(np.float64)
    for row, column in np.argwhere(np.isinf(values))[:1] + 1:
        raise InputError(f"{path}, row {row}, column {column} is infinite. Use NaN for a gap.")
    return Table(values, row_shape=array.shape[1:] if array.ndim > 2 else None)


def _from_text(path: Path, options: TableOptions, least_width: int) -> Table:
    rows, delimiter = _split(path, options.decimal)
    header, rows, notes = _find_header(path, rows, options.header)
    width = _checked_width(path, header, rows)
    names = (header.cells + [""] * width)[:width] if header else None
    kept = _kept_columns(names, rows, width, options.skip_columns, notes)
    while len(kept) > max(1, least_width) and _is_blank(kept[-1], names, rows):
        kept.pop()
    cells = _Cells(path, rows, kept, names)
    values = cells.values(options.decimal, delimiter)
    if header is None and _stands_apart(values):
        notes.append(f"Row {rows[0].number} is unlike the rest. If it is a header, add --header.")
    columns = [names[column] for column in kept] if names else None
    return Table(values, columns, None, notes, rows[0].number)


def _split(path: Path, decimal: str) -> tuple[list[_Row], str]:
    """The rows that hold anything, and the delimiter."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(
            f"{path} is not a table. Give CSV, TSV, .npy, .npz or a folder of pictures."
        )
    lines = [line for line in text.split("\n") if line.strip()]
    with decoding(path, "CSV"):
        # A comma comes last, since it may be a decimal mark between other delimiters.
        for delimiter in "\t;|, ":
            widths = [len(cells) for cells in csv.reader(lines[-50:], delimiter=delimiter)]
            if widths and statistics.median_high(widths) > 1:
                break
        else:
            delimiter = "\t"
        if delimiter == "," and _is_one_column(path, lines, decimal):
            delimiter = ";"
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [_Row(number, [c.strip() for c in cells]) for number, cells in enumerate(reader, 1)]
    return [
        row for row in rows if any(row.cells) and not _is_comment(row.cells, delimiter)
    ], delimiter


def _is_one_column(path: Path, lines: list[str], decimal: str) -> bool:
    """Lines such as 1,5 are one column with decimal commas, or two columns of whole numbers."""
    fits = [re.fullmatch(r"[+-]?\d+(,\d+([eE][+-]\d+)?)?", line.strip()) for line in lines]
    if decimal == "point" or len(lines) < 2 or not all(fits[1:]):
        return False
    if decimal == "auto" and fits[0]:
        raise InputError(
            f"{path}, row 1, column 1: '{lines[0]}' could be one number or two. "
            "Add --decimal comma for one, or --decimal point for two."
        )
    return bool(fits[0]) or "," not in lines[0]


def _is_comment(cells: list[str], delimiter: str) -> bool:
    """'# text' is one. '#,a,b' and '# a,b' are headers, and '#N/A' is a gap."""
    return cells[0] == "#" if delimiter == " " else cells[0][:2] == "# " and not any(cells[1:])


def _is_number(cell: str) -> bool:
    cell = cell.translate(_SAME_MEANING)
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def _filled(row: _Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _find_header(
    path: Path, rows: list[_Row], forced: bool
) -> tuple[_Row | None, list[_Row], list[str]]:
    """Above the numbers there may be titles, a header, and a row of units."""
    if not rows:
        raise InputError(f"{path} holds only empty rows. Export the table again.")
    full = statistics.median_high(len(_filled(row)) for row in rows[-50:])

    def is_data(row: _Row) -> bool:
        text = sum(not _is_number(cell) and cell.lower() not in _GAPS for cell in row.cells)
        is_title = text > 0 and 2 * len(_filled(row)) <= full
        is_units = set(_filled(row)) == {"-"}
        return 2 * text <= len(_filled(row)) and not is_title and not is_units

    first = next((index for index, row in enumerate(rows) if is_data(row)), len(rows))
    wide = [row for row in rows[:first] if 2 * len(_filled(row)) > full]
    notes = []
    if not wide and first < len(rows):
        filled = _filled(rows[first])
        numbered = len(filled) > 3 and filled == [str(index) for index in range(len(filled))]
        if forced or numbered:  # pandas numbers the columns of an array from 0
            wide, first = [rows[first]], first + 1
            notes += [] if forced else [f"Row {wide[0].number} counts from 0: read as a header."]
    if first == len(rows):
        # Mostly text throughout. Read on from the second row, so that the error names a cell.
        if len(rows) == 1:
            raise InputError(f"{path} holds no row of numbers. Give a row for each sample.")
        wide, first = rows[:1], 1
    header = wide[0] if wide else None
    if skipped := [str(row.number) for row in rows[:first] if row is not header]:
        notes.append(f"Skipped the text above the numbers, in row(s) {', '.join(skipped)}.")
    return header, rows[first:], notes


def _checked_width(path: Path, header: _Row | None, rows: list[_Row]) -> int:
    """The number of cells that a row has. Empty ones beyond it do not matter."""
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    source = "most rows have"
    if header and (any(header.cells[width:]) or len(header.cells) < width):
        width, source = len(header.cells), f"the header (row {header.number}) has"
    for row in rows:
        if len(row.cells) < width or any(row.cells[width:]):
            fault = "is missing" if len(row.cells) < width else "is one too many"
            raise InputError(
                f"{path}, row {row.number}, column {min(len(row.cells), width) + 1} {fault}: the "
                f"row has {len(row.cells)} cells and {source} {width}. Give every row as many; "
                "a cell may be empty."
            )
    return width


def _kept_columns(
    names: list[str] | None, rows: list[_Row], width: int, skip: Sequence[str], notes: list[str]
) -> list[int]:
    places = {str(column + 1): column for column in range(width)}
    places |= {name: column for column, name in enumerate(names or [])}
    for name in (name for name in skip if name not in places):
        raise unknown("column", name, (names or list(places))[:12])
    dropped = {places[name] for name in skip}
    if names and not names[0] and any(names) and all(row.cells[0].isdigit() for row in rows):
        notes.append("Skipped column 1, which has no name and numbers the rows.")
        dropped.add(0)
    if len(dropped) == width:
        raise InputError("Every column is skipped. Keep at least one.")
    return [column for column in range(width) if column not in dropped]


def _is_blank(column: int, names: list[str] | None, rows: list[_Row]) -> bool:
    return not (names and names[column]) and not any(row.cells[column] for row in rows)


def _stands_apart(values: np.ndarray) -> bool:
    """Whether the first row looks like an axis, such as wavelengths, above the samples."""
    if min(values.shape) < 4:
        return False
    ordered = np.abs(np.sign(np.diff(values)).sum(axis=1)) == values.shape[1] - 1
    return bool(ordered[0] and not ordered[1:].any())


@dataclass
class _Cells:
    """The text of a table's body, on its way to numbers."""

    path: Path
    rows: list[_Row]
    columns: list[int]
    names: list[str] | None

    def values(self, decimal: str, delimiter: str) -> np.ndarray:
        mark = {"point": ".", "comma": ","}.get(decimal) or self._decimal_mark(delimiter)
        plain = re.compile(rf"[-+\deE{mark}\n]*")
        values = np.empty((len(self.rows), len(self.columns)))
        for index, row in enumerate(self.rows):
            joined = "\n".join(row.cells[column] for column in self.columns)
            try:  # most rows need no more than float(), which is ten times as fast
                if not plain.fullmatch(joined):
                    raise ValueError
                numbers = [float(cell or "nan") for cell in joined.replace(",", ".").split("\n")]
                if len(numbers) != len(self.columns) or any(map(math.isinf, numbers)):
                    raise ValueError
            except ValueError:
                numbers = [self._number(row, column, mark) for column in self.columns]
            values[index] = numbers
        return values

    def _decimal_mark(self, delimiter: str) -> str:
        """The first cell that can be read only one way decides for the file."""
        doubtful = None
        for row in self.rows:
            for column in self.columns:
                cell = row.cells[column]
                if "," not in cell and "." not in cell:
                    continue
                cell = cell.translate(_SAME_MEANING)
                marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
                if len(marks) == 1:
                    return marks[0]
                if marks and ("," in cell or delimiter == ";"):
                    doubtful = doubtful or (row, column)
        if doubtful:
            raise self._error(
                *doubtful,
                "could have decimals or thousands. Add --decimal point or --decimal comma.",
            )
        return "."

    def _number(self, row: _Row, column: int, mark: str) -> float:
        cell = row.cells[column].translate(_SAME_MEANING)
        if cell.lower() in _GAPS:
            return math.nan
        if _NUMBERS[mark].fullmatch(cell):
            digits = re.sub(rf"[^-+\deE{mark}]", "", cell)
            if math.isfinite(value := float(digits.replace(",", "."))):
                return value
        elif _is_number(cell):
            name = "point" if mark == "." else "comma"
            raise self._error(row, column, f"does not use the table's decimal {name}. Correct it.")
        first = row is self.rows[0] and not self.names
        raise self._error(
            row,
            column,
            f"is not a finite number. Correct or empty it, or add --skip-column {column + 1}"
            + ("; if this row is the header, add --header." if first else "."),
        )

    def _error(self, row: _Row, column: int, problem: str) -> InputError:
        name = f" ({self.names[column][:40]})" if self.names and self.names[column] else ""
        place = f"{self.path}, row {row.number}, column {column + 1}{name}"
        return InputError(f"{place}: '{row.cells[column][:40]}' {problem}")
