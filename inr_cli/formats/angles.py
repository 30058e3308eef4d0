"""A list of view angles, in a text file or an array."""

import re
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError

_ANGLE_NAME = re.compile("angle|theta|θ", re.IGNORECASE)


def read_angles(path: Path) -> np.ndarray:
    """The file's one row or column, or else the column that is named for angles."""
    from inr_cli.formats.tables import read_list  # slow to import, and most scans need none of it

    table = read_list(path)
    rows = len(table.values)
    filled = np.flatnonzero(~np.isnan(table.values).all(axis=0))
    named = [k for k, name in enumerate(table.columns or ()) if _ANGLE_NAME.search(name)]
    columns = named if len(filled) > 1 else filled
    if rows == 1 and sum(side > 1 for side in table.row_shape or ()) < 2:
        angles = table.values[0]
    elif len(columns) == 1:
        angles = table.values[:, columns[0]]
    else:
        raise InputError(
            f"{path} has {rows} rows of {len(filled)} numbers. Keep only the angles, with decimal "
            "points, or put a header above the columns with just one of them named 'angle'."
        )
    if np.isnan(angles).any():
        position = np.isnan(angles).argmax() + 1
        raise InputError(f"{path}: angle {position} is NaN or empty. Give every view its angle.")
    return angles
