"""A function fitted to a table's rows."""

from typing import Self

import numpy as np
from pydantic import model_validator

from inr_cli.settings import Settings
from inr_cli.tasks.box import BoxModel

BEYOND = 0.05  # of a column's range: how far the domain reaches past the outermost rows


class PointsSignal(Settings):
    variables: list[str]
    ranges: list[tuple[float, float]]  # of the domain
    values: list[str]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.ranges) != len(self.variables) or any(a >= b for a, b in self.ranges):
            raise ValueError("each variable needs an ascending range")
        return self


class PointsModel(BoxModel):
    """Coordinates are the input columns, and outputs the value columns, in their own units."""

    task = "points"
    Signal = PointsSignal

    def _ends(self) -> np.ndarray:
        """Those of the rows."""
        low, high = super()._ends()
        inset = (high - low) * BEYOND / (1 + 2 * BEYOND)
        return np.stack([low + inset, high - inset])

    def _named(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.signal.values, outputs, strict=True))
