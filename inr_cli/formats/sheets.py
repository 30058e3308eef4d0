"""CSV that a spreadsheet opens without running anything in it."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from inr_cli.formats.files import write_text

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _cell(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    # Where the list separator is a semicolon or a tab, a new cell starts after one.
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@])", r"\1'", value)


def write_rows(path: Path, rows: Iterable[Sequence[Any]], delimiter: str = ",") -> None:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(map(_cell, row) for row in rows)
    write_text(path, text.getvalue())


def write_csv(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """The columns are all the rows' keys, in order of appearance."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    write_rows(path, [columns, *([row.get(column) for column in columns] for row in rows)])
