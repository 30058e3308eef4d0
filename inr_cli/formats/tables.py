"""Tables of numbers, a row for each sample: text, arrays, or a folder of pictures."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import datasets, delimited, limits, markers
from inr_cli.formats.arrays import write_npy
from inr_cli.formats.cells import is_text
from inr_cli.formats.delimited import Choose, Column, Table, TableError, TableOptions, is_counter
from inr_cli.formats.kinds import identify, wrong_kind
from inr_cli.formats.sheets import write_rows
from inr_cli.formats.text import read_text

SUFFIXES = (".npy", ".csv", ".tsv")  # that `write_table` knows
LARGEST_PICTURE = 64  # pixels a side
_HEAD = 1 << 16  # characters that show where the numbers start
_LARGEST_MARKER, _ENOUGH_ROWS = 1e39, 10
# In a list: brackets, degree signs, an end-of-file mark, and padding or a comment at a line's end.
_DECORATION = re.compile(r"[][°'\x1a]|[\s,;|]*(#(?!N/A).*)?$")


def read_table(
    path: Path,
    options: TableOptions | None = None,
    width: int = 0,
    picture: Sequence[int] | None = None,
    names: Sequence[str] = datasets.DATA_NAMES,
    choose: Choose | None = None,
    dates: bool = False,
) -> Table:
    """A text table, an array (in a .npz, one of `names`), or a folder of pictures.

    Empty columns at the end of a text table are dropped, but never below the expected `width`.
    A folder's pictures are brought to the shape `picture`, if that is given. A command without
    --header, --decimal and --skip-column gives no `options`, and then no message names them.
    Only the columns that `choose` picks need hold numbers, or with `dates` ISO dates.
    """
    if path.is_dir():
        size, channels = None, None
        if picture and len(picture) in (2, 3):
            size, channels = (picture[0], picture[1]), 3 if tuple(picture[2:]) == (3,) else 1
        pictures = datasets.read_pictures(path, size, channels, LARGEST_PICTURE)
        pixels = pictures.pixels
        table = _from_array(pixels[..., 0] if pixels.shape[3] == 1 else pixels, path, (), choose)
        table.notes = pictures.notes
        if pictures.names != sorted(pictures.names):
            table.notes.append("The rows follow the numbers in the files' names: 2 before 10.")
        return table
    given = options or TableOptions()
    if datasets.holds_array(path):
        table = _from_array(datasets.read_array(path, names), path, given.skip_columns, choose)
    else:
        with _explained(path, options is not None):
            table = delimited.parse(_text(path), given, width, choose, dates)
        if options and not table.columns and _starts_with_axis(table.values):
            first = table.first_row
            table.notes.append(f"Row {first} is unlike the rest. If it is a header, add --header.")
    _blank_markers(table)
    return table


def _blank_markers(table: Table) -> None:
    """Each column has its own range, so each is judged alone. A column may well span many orders
    of magnitude, so a huge marker must be one that float32 holds, among enough other rows."""
    most = _LARGEST_MARKER if len(table.values) >= _ENOUGH_ROWS else markers.HUGE / 2
    sizes = np.fmax.reduce(np.abs(table.values), 0)
    suspects = np.flatnonzero((sizes >= markers.LEAST) & (sizes < most))
    found = {k: each for k in suspects if (each := markers.find(table.values[:, k]))}
    for k, (marked, _) in found.items():
        table.values[marked, k] = np.nan
    notes = [f"In column '{table.read[k].title}', {notice}" for k, (_, notice) in found.items()]
    table.notes += notes[:3] + [f"So were some in {len(notes) - 3:,} more columns."] * (
        len(notes) > 3
    )


def check_table(path: Path, options: TableOptions, most: int = limits.VALUES) -> None:
    """Refuse a file that is cut off, too large, or has over `most` rows, without parsing it."""
    if path.is_dir():
        return
    rows = 0
    if datasets.holds_array(path):
        rows = (*datasets.array_shape(path), 0)[0]
    elif path.stat().st_size > min(2 * most, limits.TEXT_BYTES):
        text = _text(path)
        if (lines := text.count("\n") + (text[-1:] != "\n")) > most:
            with _explained(path, True):
                first = delimited.first_row(text[:_HEAD].rpartition("\n")[0] or text, options)
            body = text.split("\n", first - 1)[-1]
            rows = lines - first + 1 - len(re.findall(r"\n(?=[ \t,;|]*\n|# )", body))
    limits.check(path, rows, most, "rows", "Thin it out, or split it.")


def _text(path: Path) -> str:
    remedy = "Give CSV, TSV, .npy or .npz."
    if identify(path) not in ("table", "unknown"):
        raise wrong_kind(path, "a table", remedy)
    if "\0" in (text := read_text(path)):
        raise InputError(f"{path} is not a table. {remedy}")
    return text


def read_list(path: Path) -> Table:
    """A table that may be a bare list under any title: a column, a row, or [0, 1.5]."""
    if datasets.holds_array(path):
        return read_table(path)
    lines = _text(path).replace(", ", ";").split("\n")
    bare = [_DECORATION.sub("", line) for line in lines]
    is_title = (not line or any(map(is_text, re.split(r'[\s,;|"]', line))) for line in bare)
    start = len(list(takewhile(bool, is_title)))
    title, body = "\n".join([*lines[:start], ""]), "\n".join(bare[start:])
    # A comma is a decimal mark, unless the header has one too, or it follows a count of the rows.
    pairs = re.findall(r"^(\d+),(0|[1-9]\d*)$", body, re.MULTILINE)
    is_indexed = len(pairs) == len(body.split()) and is_counter([index for index, _ in pairs])
    varies = len({value for _, value in pairs}) > 2  # unlike 0,5 1,5 2,5
    separates = "." in body or (is_indexed and varies) or re.search(r',["\w].*\s*\Z', title)
    options = TableOptions(decimal="point" if separates else "comma")
    with _explained(path, False):
        table = delimited.parse("\n" * start + body, options)
        return table if 1 in table.values.shape else delimited.parse(title + body, options)


def write_table(path: Path, table: Table) -> None:
    """.npy; or CSV or TSV with decimal points, and with the columns of text at their positions."""
    if path.suffix.lower() == ".npy":
        shape = table.row_shape or table.values.shape[1:]
        write_npy(path, table.values.reshape(len(table.values), *shape))
        return
    header, rows = list(table.columns or ()), table.values.tolist()
    for column, cells in sorted(table.text.items()):
        header[column.position - 1 : column.position - 1] = [column.name] if table.columns else []
        for row, cell in zip(rows, cells, strict=True):
            row.insert(column.position - 1, str(cell))
    rows = [header, *rows] if header else rows
    write_rows(path, rows, "\t" if path.suffix.lower() == ".tsv" else ",")


def _from_array(
    array: np.ndarray, path: Path, skip: tuple[str, ...], choose: Choose | None
) -> Table:
    if array.size == 0 or array.ndim == 0:
        raise InputError(f"{path} has shape {array.shape}. Save a row for each sample.")
    every = array.reshape(len(array), -1)
    columns = [Column(k + 1, "") for k in range(every.shape[1])]
    skipped = delimited.skipped_columns([""] * len(columns), skip)
    read = (choose or list)([x for k, x in enumerate(columns) if k not in skipped])
    whole = read == columns
    values = (every if whole else every[:, [x.position - 1 for x in read]]).astype(np.float64)
    if np.isinf(values).any():
        index, place = np.argwhere(np.isinf(values))[0]
        row, column = index + 1, read[place].position
        raise InputError(f"{path}, row {row}, column {column} is infinite. Use NaN for a gap.")
    text: dict[Column, Any] = {x: every[:, x.position - 1] for x in sorted({*columns} - {*read})}
    return Table(
        values, None, array.shape[1:] if array.ndim > 2 and whole else None, read=read, text=text
    )


@contextmanager
def _explained(path: Path, has_flags: bool) -> Iterator[None]:
    try:
        yield
    except (TableError, csv.Error) as error:
        parts = filter(None, error.args if has_flags else error.args[:1])
        raise InputError(f"{path}: {', or add '.join(parts)}.") from None


def _starts_with_axis(values: np.ndarray) -> bool:
    """Whether the first row looks like an axis, such as wavelengths, above the samples."""
    ordered = np.abs(np.sign(np.diff(values)).sum(axis=1)) == values.shape[1] - 1
    return bool(min(values.shape) >= 4 and ordered[0] and not ordered[1:].any())
