"""Numbers in delimited text, as spreadsheets, scripts and instruments write them."""

import csv
import io
import math
import re
import statistics
from dataclasses import dataclass, field
from itertools import pairwise, product, takewhile
from typing import Literal, NamedTuple

import numpy as np

from inr_cli.errors import unknown
from inr_cli.settings import Settings

_GAPS = {"", "na", "n/a", "#n/a", "null", "none", "-", "?", "-nan(ind)"}
# To Python's spelling. float() would take an underscore, so that becomes a letter.
_SPELLING = {
    "point": str.maketrans("\u2212\u00a0\u202f\u2019_", "-  'x"),
    "comma": str.maketrans("\u2212\u00a0\u202f\u2019_,.", "-  'x.,"),
}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?([eE][+-]?\d+)?")
_DECIMAL_COMMAS = re.compile(r" *(([+\u2212-]?\d+(,\d+)?(e[+-]\d+)?|-?nan?)( +|$))+", re.I)


class TableOptions(Settings):
    """What a text table cannot say for itself."""

    header: bool = False  # the first full row names the columns, even if it is numbers
    decimal: Literal["auto", "point", "comma"] = "auto"  # the decimal mark
    skip_columns: tuple[str, ...] = ()  # columns to leave out, by name or by position from 1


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
    filled: int  # how many are not empty


class TableError(Exception):
    """Its arguments are a fault with its remedy and, if there are any, the flags that settle it."""


def parse(text: str, options: TableOptions, least_width: int = 0) -> Table:
    delimiter = _delimiter(text, options.decimal)
    notes: list[str] = []
    header, rows = _find_header(_split(text, delimiter), options.header, notes)
    names = _names(header, rows, "1" in options.skip_columns)
    kept = _kept_columns(names, rows, options.skip_columns, notes)
    used = [k for k, c in enumerate(kept) if names[c] or any(row.cells[c] for row in rows)]
    kept = kept[: max(least_width, max(used, default=0) + 1)]  # a delimiter may end each row
    decimal = _decimal(rows, kept, delimiter) if options.decimal == "auto" else options.decimal
    columns = [names[column] for column in kept] if header else None
    return Table(_values(rows, kept, names, decimal), columns, None, notes, rows[0].number)


def _to_number(cell: str, decimal: str) -> float | None:
    """NaN for a gap, and None for text."""
    cell = cell.translate(_SPELLING[decimal])
    try:
        return float(re.sub("[, ']", "", cell) if _THOUSANDS.fullmatch(cell) else cell)
    except ValueError:
        return math.nan if cell.lower() in _GAPS else None


def is_text(cell: str) -> bool:
    return all(_to_number(cell, decimal) is None for decimal in _SPELLING)


def is_counter(cells: list[str]) -> bool:
    return any(cells == [str(start + k) for k in range(len(cells))] for start in (0, 1))


def _delimiter(text: str, decimal: str) -> str:
    """A comma comes late, since it may be a decimal mark between other delimiters."""
    lines = [line for line in text.split("\n") if line.strip()] or [""]
    # The second half of a file shows its layout, whatever titles stand above.
    sample = [re.sub('"[^"]*"', "x", line).strip(" ") for line in lines[len(lines) // 2 :]]
    for delimiter in "\t;|, ":
        splits = statistics.median_high(line.count(delimiter) for line in sample) > 0
        if splits and (delimiter != "," or _commas_separate(text.split("\n"), decimal)):
            return delimiter
    return "\t"


def _commas_separate(lines: list[str], decimal: str) -> bool:
    """'1,5' is two numbers or one, and '400,5 672,63' is three or two."""
    above = list(takewhile(lambda line: not _DECIMAL_COMMAS.fullmatch(line), lines))
    body = [line for line in lines[len(above) :] if line.strip() and not line.startswith("# ")]
    if decimal == "point" or not body or not all(map(_DECIMAL_COMMAS.fullmatch, body)):
        return True
    heading = "\n".join(above).strip().rpartition("\n")[2]
    if re.search(r",\S" if decimal == "comma" else ",", heading):
        return True
    if above and above[-1].strip() and not heading.startswith("#"):
        return False  # a header would have the same delimiter
    if decimal == "auto" and len(" ".join(lines).split()) > 1:
        fault = f"the comma in '{body[-1][:40]}' could make one number or two. Add a header"
        raise TableError(fault, "--decimal comma for one or --decimal point for two")
    return decimal == "auto"


def _split(text: str, delimiter: str) -> list[_Row]:
    """The rows that hold anything. '# text' is a comment, '# a,b' a header, and '#N/A' a gap."""
    rows = []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for number, cells in enumerate(([cell.strip() for cell in line] or [""] for line in reader), 1):
        filled = len(cells) - cells.count("")
        is_comment = cells[0] == "#" if delimiter == " " else cells[0][:2] == "# " and filled == 1
        if filled and not is_comment:
            rows.append(_Row(number, cells, filled))
    if not rows:
        raise TableError("it holds only empty rows or text. Give rows of plain numbers")
    return rows


def _find_header(
    rows: list[_Row], forced: bool, notes: list[str]
) -> tuple[_Row | None, list[_Row]]:
    """Above the numbers there may be titles, `key,value` lines, a header and a row of units."""
    full = statistics.median_high(row.filled for row in rows[len(rows) // 2 :])
    first = next((k for k, row in enumerate(rows) if _is_data(row, full)), len(rows))
    step = min((b.number - a.number for a, b in pairwise(rows)), default=1)  # 2 if double-spaced
    # 'Gain,5' passes for data, so look for text or an empty line as far as a row of pure numbers.
    plain = next((k for k in range(first, len(rows)) if not any(map(is_text, rows[k].cells))), 0)
    for k in range(first, plain):
        if not _is_data(rows[k], full) or rows[k + 1].number > rows[k].number + step:
            first = k + 1
    block: list[_Row] = []  # the last run of wide rows of text: the names, then their units
    for row in rows[:first]:
        if _is_data(row, full):
            block = []
        elif 2 * row.filled > full:
            block = [*block, row] if block and block[-1].number == row.number - step else [row]
    header = max(block, key=lambda row: min(row.filled + (not row.cells[0]), full), default=None)
    if not header and first < len(rows) and (forced or _is_from_pandas(rows[first:])):
        header = rows[first]
        first += 1
        notes += [] if forced else [f"Row {header.number} was read as pandas' header."]
    if first == len(rows) == 1:
        raise TableError("it holds no row of numbers. Give a row for each sample")
    if first == len(rows):
        return rows[0], rows[1:]  # mostly text throughout: an error will name a cell
    if skipped := ", ".join(str(row.number) for row in rows[:first] if row is not header):
        notes.append(f"Skipped the text above the numbers, in row(s) {skipped}.")
    return header, rows[first:]


def _is_data(row: _Row, full: int) -> bool:
    """`full` is the number of filled cells in a typical row."""
    text = sum(map(is_text, row.cells))
    is_title = text > 0 and 2 * row.filled <= full
    is_units = set(row.cells) - {""} == {"-"}
    return 2 * text <= row.filled and not is_title and not is_units


def _is_from_pandas(rows: list[_Row]) -> bool:
    """It numbers an array's columns from 0, and leaves the cell above its index empty."""
    if not rows[0].cells[0]:
        return len(rows) > 2 and is_counter([row.cells[0] for row in rows[1:]])
    cells = rows[0].cells[: rows[0].filled]
    return len(rows) > 1 and len(cells) > 3 and cells[0] == "0" and is_counter(cells)


def _names(header: _Row | None, rows: list[_Row], skips_first: bool) -> list[str]:
    """One for each cell that a row must have. Empty cells beyond them do not matter."""
    width = statistics.mode(len(row.cells) for row in rows)
    names = header.cells if header else [""] * width
    lacks_one = len(names) == width - 1 and any(rows[0].cells[len(names) :])
    if lacks_one and (skips_first or is_counter([row.cells[0] for row in rows])):
        names = ["", *names]  # R's write.table gives the row labels no name
    width = len(names) if any(names[width:]) else min(width, len(names))
    for row in rows:
        if len(row.cells) < width or any(row.cells[width:]):
            fault = "is missing" if len(row.cells) < width else "is one too many"
            header_flag = "--header if it is one" if row is rows[0] and not header else ""
            raise TableError(
                f"row {row.number}, column {min(len(row.cells), width) + 1} {fault}: the table has "
                f"{width} and this row {len(row.cells)}. Give every row as many cells",
                "--skip-column 1 if that one labels the rows" if lacks_one else header_flag,
            )
    return names[:width]


def _kept_columns(
    names: list[str], rows: list[_Row], skip: tuple[str, ...], notes: list[str]
) -> list[int]:
    places = {str(column + 1): column for column in range(len(names))}
    places |= {name: column for column, name in enumerate(names) if name}
    if missing := [name for name in skip if name not in places]:
        raise unknown("column", missing[0], (names if any(names) else list(places))[:12])
    dropped = {places[name] for name in skip}
    if any(names) and not names[0] and all(row.cells[0].isdigit() for row in rows):
        notes.append("Skipped column 1, which has no name and numbers the rows.")
        dropped.add(0)
    if len(dropped) == len(names):
        raise TableError("every column is skipped. Keep at least one")
    return [column for column in range(len(names)) if column not in dropped]


def _decimal(rows: list[_Row], kept: list[int], delimiter: str) -> str:
    """The first cell that can be read only one way decides for the file."""
    doubt = ""
    for row, column in product(rows, kept):
        cell = row.cells[column]
        marks = [mark for mark in _SPELLING if _to_number(cell, mark) is not None]
        if len(marks) == 1:
            return marks[0]
        if marks and not doubt and ("," in cell or ("." in cell and delimiter == ";")):
            doubt = f"row {row.number}, column {column + 1}: '{cell}' has decimals or thousands"
    if doubt:
        raise TableError(f"{doubt}. Write a fourth decimal", "--decimal point or --decimal comma")
    return "point"


def _values(rows: list[_Row], kept: list[int], names: list[str], decimal: str) -> np.ndarray:
    values = np.empty((len(rows), len(kept)))
    for index, row in enumerate(rows):
        numbers = [_to_number(row.cells[column], decimal) for column in kept]
        values[index] = [math.inf if number is None else number for number in numbers]
    if not np.isinf(values).any():
        return values
    index, place = np.argwhere(np.isinf(values))[0]
    row, column = rows[index], kept[place]
    cell, name = row.cells[column], names[column] and f" ({names[column][:40]})"
    found = f"row {row.number}, column {column + 1}{name}: '{cell[:40]}'"
    if _to_number(cell, decimal) is None and not is_text(cell):
        raise TableError(f"{found} does not use the table's decimal {decimal}. Correct it")
    flags = f"--skip-column {column + 1}"
    if index == 0 and not any(names):
        flags += "; if this row is the header, add --header"
    raise TableError(f"{found} is not a finite number. Correct or empty it", flags)
