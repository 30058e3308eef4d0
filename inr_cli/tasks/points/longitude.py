"""Longitudes, which go from -180 to 180 or from 0 to 360, and so jump somewhere."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.field import Field

NAMES = ("lon", "longitude")
TURN = 360.0
_LEAST_SAVED = 5.0  # degrees. Rows all round the globe keep the seam that they came with.


def find(names: list[str], points: np.ndarray) -> int | None:
    """The column that is named as one, if its numbers can be degrees."""
    for k, name in enumerate(names):
        low, high = np.nanmin(points[:, k]), np.nanmax(points[:, k])
        if name.strip().casefold() in NAMES and low >= -TURN and high <= TURN:
            return k
    return None


def unwrapped(degrees: np.ndarray) -> np.ndarray:
    """Eastwards from the end of their widest gap, if that shortens their range."""
    known = np.unique(degrees[~np.isnan(degrees)])
    around = known[np.argsort(known % TURN)]
    gaps = np.diff(around % TURN, append=around[0] % TURN + TURN)
    span, given = TURN - gaps.max(), np.ptp(known)
    if given <= TURN and span > given - _LEAST_SAVED:
        return degrees
    west = (around[(gaps.argmax() + 1) % len(gaps)] + TURN / 2) % TURN - TURN / 2
    return degrees - TURN * np.round((degrees - (west + span / 2)) / TURN)


@dataclass
class WrappedField(Field):
    """It takes a longitude in any convention, as the one that is nearest to its `middle`."""

    column: int = 0
    middle: float = 0.0

    def positions(self, points: Tensor) -> Tensor:
        columns = list(points.unbind(1))
        degrees = columns[self.column]
        columns[self.column] = degrees - TURN * ((degrees - self.middle) / TURN).round()
        return super().positions(torch.stack(columns, 1))
