"""Numbers in delimited text, as spreadsheets, scripts and instruments write them."""

import csv
import io
import math
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, product, takewhile
from typing import Literal, NamedTuple

import numpy as np

from inr_cli.errors import unknown
from inr_cli.formats.cells import DECIMALS, Content, content, is_text, to_number, to_seconds
from inr_cli.settings import Settings

_SAMPLE = 200  # rows that show what a column holds
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.I)
_DECIMAL_COMMAS = re.compile(r" *(([+\u2212-]?\d+(,\d+)?(e[+-]\d+)?|-?nan?)( +|$))+", re.I)


class TableOptions(Settings):
    """What a text table cannot say for itself."""

    header: bool = False  # the first full row names the columns, even if it is numbers
    decimal: Literal["auto", "point", "comma"] = "auto"  # the decimal mark
    skip_columns: tuple[str, ...] = ()  # columns to leave out, by name or by position from 1


class Column(NamedTuple):
    position: int  # in the file, from 1
    name: str  # empty if it has none
    content: Content = "number"

    @property
    def title(self) -> str:
        return self.name or str(self.position)


# From the columns that no option skips, to those that are read, in the order wanted.
Choose = Callable[[list[Column]], list[Column]]


@dataclass
class Table:
    values: np.ndarray  # (rows, columns), float64, with NaN in empty cells
    columns: list[str] | None = None
    row_shape: tuple[int, ...] | None = None  # if each row was an array, such as a picture
    notes: list[str] = field(default_factory=list)
    first_row: int = 1  # where the numbers start in the file
    read: list[Column] = field(default_factory=list)  # where the values come from
    text: dict[Column, list[str]] = field(default_factory=dict)  # the other columns, and the dates


class _Row(NamedTuple):
    number: int  # in the file, from 1
    cells: list[str]
    filled: int  # how many are not empty


class TableError(Exception):
    """Its arguments are a fault with its remedy and, if there are any, the flags that settle it."""


def parse(
    text: str,
    options: TableOptions,
    least_width: int = 0,
    choose: Choose | None = None,
    dates: bool = False,
) -> Table:
    """With `dates`, a column of ISO dates is read as seconds since 1970."""
    delimiter = _delimiter(text, options.decimal)
    notes: list[str] = []
    header, rows = _find_header(_split(text, delimiter), options.header, notes)
    if _ends_with_total(rows):
        notes.append(f"Skipped row {rows.pop().number}, which sums up the others.")
    names = _names(header, rows, "1" in options.skip_columns)
    skipped = skipped_columns(names, options.skip_columns)
    kept = _kept_columns(names, rows, skipped, notes)
    used = [k for k, c in enumerate(kept) if names[c] or any(row.cells[c] for row in rows)]
    kept = kept[: max(least_width, max(used, default=0) + 1)]  # a delimiter may end each row
    sample = rows[:: 1 + len(rows) // _SAMPLE]
    every = [Column(k + 1, x, content(row.cells[k] for row in sample)) for k, x in enumerate(names)]
    read = (choose or list)([every[k] for k in kept])
    chosen = [column.position - 1 for column in read]
    timed = {k for k in chosen if dates and every[k].content == "date"}
    notes += [f"Column '{every[k].title}' was read as seconds since 1970, in UTC." for k in timed]
    decimal = _decimal(rows, chosen, delimiter) if options.decimal == "auto" else options.decimal
    others = sorted(skipped | set(kept) - set(chosen) | timed)
    return Table(
        _values(rows, chosen, names, decimal, timed),
        [column.name for column in read] if header else None,
        notes=notes,
        first_row=rows[0].number,
        read=read,
        text={every[k]: [row.cells[k] for row in rows] for k in others},
    )


def first_row(text: str, options: TableOptions) -> int:
    """Where the numbers start, from 1."""
    rows = _split(text, _delimiter(text, options.decimal))
    return _find_header(rows, options.header, [])[1][0].number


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
    labels = _text_columns(rows[len(rows) // 2 :][-_SAMPLE:])
    is_data = partial(_is_data, full=full, labels=labels)
    first = next((k for k, row in enumerate(rows) if is_data(row)), len(rows))
    step = min((b.number - a.number for a, b in pairwise(rows)), default=1)  # 2 if double-spaced
    # 'Gain,5' passes for data, so look for text or an empty line as far as a row of pure numbers.
    plain = next((k for k in range(first, len(rows)) if _is_plain(rows[k], full, labels)), 0)
    for k in range(first, plain):
        if not is_data(rows[k]) or rows[k + 1].number > rows[k].number + step:
            first = k + 1
    block: list[_Row] = []  # the last run of wide rows of text: the names, then their units
    for row in rows[:first]:
        if is_data(row):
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


def _ends_with_total(rows: list[_Row]) -> bool:
    """A word that other rows have too is a label like any other."""
    word = next(filter(None, rows[-1].cells))
    return bool(rows[1:] and _TOTAL.fullmatch(word)) and all(word not in x.cells for x in rows[:-1])


def _text_columns(rows: list[_Row]) -> set[int]:
    """Those of labels or dates, beside at least one of numbers."""
    cells = list(zip(*(row.cells for row in rows), strict=False))
    found = {k for k, column in enumerate(cells) if content(column) != "number"}
    has_numbers = any(any(column) for k, column in enumerate(cells) if k not in found)
    return found if has_numbers and len(rows) > 1 else set()


def _is_plain(row: _Row, full: int, labels: set[int]) -> bool:
    others = (cell for k, cell in enumerate(row.cells) if k not in labels)
    return not any(map(is_text, others)) and (not labels or len(row.cells) >= full)


def _is_data(row: _Row, full: int, labels: set[int]) -> bool:
    """`full` is the number of filled cells in a typical row, which has text in `labels`."""
    others = [cell for k, cell in enumerate(row.cells) if cell and k not in labels]
    is_title = 2 * row.filled <= full and any(map(is_text, row.cells))
    is_units = set(row.cells) - {""} == {"-"}
    return 2 * sum(map(is_text, others)) <= len(others) and not is_title and not is_units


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


def skipped_columns(names: list[str], skip: tuple[str, ...]) -> set[int]:
    """From 0."""
    places = {str(column + 1): column for column in range(len(names))}
    places |= {name: column for column, name in enumerate(names) if name}
    if missing := [name for name in skip if name not in places]:
        raise unknown("column", missing[0], (names if any(names) else list(places))[:12])
    return {places[name] for name in skip}


def _kept_columns(
    names: list[str], rows: list[_Row], skipped: set[int], notes: list[str]
) -> list[int]:
    dropped = set(skipped)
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
        marks = [mark for mark in DECIMALS if to_number(cell, mark) is not None]
        if len(marks) == 1:
            return marks[0]
        if marks and not doubt and ("," in cell or ("." in cell and delimiter == ";")):
            doubt = f"row {row.number}, column {column + 1}: '{cell}' has decimals or thousands"
    if doubt:
        raise TableError(f"{doubt}. Write a fourth decimal", "--decimal point or --decimal comma")
    return "point"


def _values(
    rows: list[_Row], kept: list[int], names: list[str], decimal: str, timed: set[int]
) -> np.ndarray:
    values = np.empty((len(rows), len(kept)))
    for index, row in enumerate(rows):
        numbers = [
            to_seconds(row.cells[k]) if k in timed else to_number(row.cells[k], decimal)
            for k in kept
        ]
        values[index] = [math.inf if number is None else number for number in numbers]
    if not np.isinf(values).any():
        return values
    index, place = np.argwhere(np.isinf(values))[0]
    row, column = rows[index], kept[place]
    cell, name = row.cells[column], names[column] and f" ({names[column][:40]})"
    found = f"row {row.number}, column {column + 1}{name}: '{cell[:40]}'"
    if column in timed:
        raise TableError(f"{found} is not a date like 2024-01-31T12:00. Correct or empty it")
    if to_number(cell, decimal) is None and not is_text(cell):
        raise TableError(f"{found} does not use the table's decimal {decimal}. Correct it")
    flags = f"--skip-column {column + 1}"
    if index == 0 and not any(names):
        flags += "; if this row is the header, add --header"
    remedy = "Correct or empty it"
    if re.match(r"\d\d?[./-]\d\d?[./-]\d\d|\d{4}[./]\d\d?[./]\d", cell):
        remedy = "Write a date that is a coordinate as 2024-01-31"
    raise TableError(f"{found} is not a finite number. {remedy}", flags)
