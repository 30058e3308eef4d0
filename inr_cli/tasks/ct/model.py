"""A reconstructed slice."""

from typing import Any

import numpy as np

from inr_cli.settings import Positive
from inr_cli.tasks.image.model import ImageModel, ImageSignal


class CtSignal(ImageSignal):
    axis: float  # the row, and the column, of the rotation axis
    radius: Positive  # of the scanned circle, in pixels; the slice is zero outside it
    pixel_size: Positive
    non_negative: bool


class CtModel(ImageModel):
    """Values are attenuation per unit of `pixel_size`. Coordinates are pixels, as for a picture."""

    task = "ct"
    Signal = CtSignal

    def _finish(self, values: np.ndarray) -> np.ndarray:
        values = super()._finish(values)
        return values.clip(0, None, out=values) if self.signal.non_negative else values

    def _inside(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (np.hypot(x - self.signal.axis, y - self.signal.axis) <= self.signal.radius)[
            ..., None
        ]

    def _on_grid(self, positions: list[np.ndarray]) -> np.ndarray:
        return super()._on_grid(positions) * self._inside(
            positions[1] - 0.5, positions[0][:, None] - 0.5
        )

    def at(self, points: Any) -> np.ndarray:
        return super().at(points) * self._inside(*np.asarray(points, np.float64).T)
