"""Many small pictures as one."""

import math
from pathlib import Path

import numpy as np

from inr_cli.formats.images import write_image
from inr_cli.formats.picture import from_floats


def grid(pictures: np.ndarray, columns: int | None = None) -> np.ndarray:
    """(N, H, W, C) in 0..1 as one picture, row by row, with a grey line between them."""
    count, height, width, channels = pictures.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    cells = np.full((rows * columns, height + 1, width + 1, channels), 0.5, np.float32)
    cells[:count, :height, :width] = np.nan_to_num(pictures).clip(0, 1)
    sheet = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    return sheet.reshape(rows * (height + 1), -1, channels)[:-1, :-1]


def write_grid(path: Path, pictures: np.ndarray, columns: int | None = None) -> None:
    write_image(path, from_floats(grid(pictures, columns), np.dtype(np.uint8)))
