"""A list of numbers: a .npy array, or text with one a line or all on one line."""

import re
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.arrays import NPY_MAGIC, read_npy
from inr_cli.formats.files import first_bytes
from inr_cli.formats.text import read_text

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PADDING = " \t\u00a0,;|\"'[]"  # empty cells, quotes, and the brackets of a printed list


def read_list(path: Path) -> np.ndarray:
    if first_bytes(path).startswith(NPY_MAGIC):
        array = read_npy(path).squeeze()
        if array.ndim != 1:
            raise InputError(f"{path} has shape {array.shape}. Save a 1-D array.")
        return array.astype(float)
    text = read_text(path).replace("\N{MINUS SIGN}", "-").replace("°", "").replace("\x1a", "")
    lines = [
        (k, line.partition("#")[0].strip(_PADDING)) for k, line in enumerate(text.split("\n"), 1)
    ]
    lines = [(k, line) for k, line in lines if line]
    while lines and (re.search(r"[^\W\deE]", lines[0][1]) or not re.search(r"\d", lines[0][1])):
        lines.pop(0)  # a title, a header or a rule
    if not lines:
        raise InputError(f"{path} has no line of numbers alone. Give one column, or one row.")
    cells = [(lines[0][0], cell) for cell in _cells(lines[0][1])] if len(lines) == 1 else lines
    for k, cell in cells:
        if not _NUMBER.fullmatch(cell):
            raise InputError(f"{path}, line {k}: '{cell[:40]}' is not one number. Give one a line.")
    return np.array([float(cell.replace(",", ".")) for _, cell in cells])


def _cells(line: str) -> list[str]:
    """A comma separates only where nothing else does; otherwise it is a decimal mark."""
    parts = re.split(r"[\s;|]+", line) if re.search(r"[\s;|]", line) else line.split(",")
    return [part.strip(_PADDING) for part in parts if part.strip(_PADDING)]
