"""CSV that a spreadsheet opens without running anything in it."""

import csv
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inr_cli.formats.files import write_text


def _cell(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def write_csv(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """The columns are all the rows' keys, in order of appearance."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    write_text(path, text.getvalue())
