"""Tables of numbers, a row for each sample: text, arrays, or a folder of pictures."""

import csv
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import datasets
from inr_cli.formats.arrays import write_npy
from inr_cli.formats.delimited import Table, TableError, TableOptions, is_counter, is_text, parse
from inr_cli.formats.sheets import write_rows
from inr_cli.formats.text import read_text

SUFFIXES = (".npy", ".csv", ".tsv")  # that `write_table` knows
LARGEST_PICTURE = 64  # pixels a side
# In a list: brackets, degree signs, an end-of-file mark, and padding or a comment at a line's end.
_DECORATION = re.compile(r"[][°'\x1a]|[\s,;|]*(#(?!N/A).*)?$")


def read_table(
    path: Path,
    options: TableOptions | None = None,
    width: int = 0,
    picture: Sequence[int] | None = None,
    names: Sequence[str] = datasets.DATA_NAMES,
) -> Table:
    """A text table, an array (in a .npz, one of `names`), or a folder of pictures.

    Empty columns at the end of a text table are dropped, but never below the expected `width`.
    A folder's pictures are brought to the shape `picture`, if that is given. A command without
    --header, --decimal and --skip-column gives no `options`, and then no message names them.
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
    table = _parse(path, read_text(path), options or TableOptions(), options is not None, width)
    if options and not table.columns and _starts_with_axis(table.values):
        first = table.first_row
        table.notes.append(f"Row {first} is unlike the rest. If it is a header, add --header.")
    return table


def read_list(path: Path) -> Table:
    """A table that may be a bare list under any title: a column, a row, or [0, 1.5]."""
    if datasets.holds_array(path):
        return read_table(path)
    lines = read_text(path).replace(", ", ";").split("\n")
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
    table = _parse(path, "\n" * start + body, options)
    return table if 1 in table.values.shape else _parse(path, title + body, options)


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
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0] + 1
        raise InputError(f"{path}, row {row}, column {column} is infinite. Use NaN for a gap.")
    return Table(values, row_shape=array.shape[1:] if array.ndim > 2 else None)


def _parse(
    path: Path, text: str, options: TableOptions, has_flags: bool = False, width: int = 0
) -> Table:
    if "\0" in text:
        raise InputError(f"{path} is not a table. Give CSV, TSV, .npy or .npz.")
    try:
        return parse(text, options, width)
    except (TableError, csv.Error) as error:
        parts = filter(None, error.args if has_flags else error.args[:1])
        raise InputError(f"{path}: {', or add '.join(parts)}.") from None


def _starts_with_axis(values: np.ndarray) -> bool:
    """Whether the first row looks like an axis, such as wavelengths, above the samples."""
    ordered = np.abs(np.sign(np.diff(values)).sum(axis=1)) == values.shape[1] - 1
    return bool(min(values.shape) >= 4 and ordered[0] and not ordered[1:].any())
