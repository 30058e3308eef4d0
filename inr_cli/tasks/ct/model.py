"""A reconstructed slice or volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from inr_cli.equations.tree import to_steps, variable
from inr_cli.errors import InputError
from inr_cli.export.scene import Scene
from inr_cli.fields.field import Coordinate, Field
from inr_cli.formats import tiff
from inr_cli.formats.grid import Geometry
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Positive
from inr_cli.tasks.image.model import ImageModel, ImageSignal
from inr_cli.tasks.model import FieldModel


class CtSignal(ImageSignal):
    axis: float  # the row, and the column, of the rotation axis
    radius: Positive  # of the scanned circle, in pixels; the slice is zero outside it
    pixel_size: Positive
    non_negative: bool


def _within_circle(axis: float, radius: float, field: Field, points: Tensor) -> Tensor:
    values, square = field(points), (points[:, :2] - axis).square().sum(1, keepdim=True)
    return values * (square <= radius**2).to(values.dtype)


class CtModel(ImageModel):
    """Values are attenuation per unit of `pixel_size`. Coordinates are pixels, as for a picture."""

    task = "ct"
    Signal = CtSignal

    @classmethod
    def open(cls, stored: StoredModel, compute: Compute) -> FieldModel:
        if cls is CtModel and len(stored.meta["field"]["axes"]) == 3:
            return CtVolume.open(stored, compute)
        return super().open(stored, compute)

    def _limits(self) -> tuple[float, float] | None:
        return (0.0, math.inf) if self.signal.non_negative else None

    def _geometry(self) -> Geometry:
        axes = len(self.field.layout.axes)
        return Geometry.plain("npy", axes, spacing=(self.signal.pixel_size,) * axes)

    def _function(self) -> Callable[[Field, Tensor], Tensor]:
        return partial(_within_circle, self.signal.axis, self.signal.radius)

    def scene(self) -> Scene:
        x, y = (variable(axis) - self.signal.axis for axis in (0, 1))
        circle = to_steps(x * x + y * y - self.signal.radius**2)
        return replace(super().scene(), names=["attenuation"], region=[circle], outside=0.0)

    def _inside(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (np.hypot(x - self.signal.axis, y - self.signal.axis) <= self.signal.radius)[
            ..., None
        ]

    def _on_grid(self, positions: list[np.ndarray]) -> np.ndarray:
        return super()._on_grid(positions) * self._inside(
            positions[-1] - 0.5, positions[-2][:, None] - 0.5
        )

    def at(self, points: Any) -> np.ndarray:
        return super().at(points) * self._inside(*np.asarray(points, np.float64).T[:2])


class CtVolume(CtModel):
    """The third coordinate, z, counts the reconstructed slices from 0. `render` gives every slice,
    as (slices, H, W), and its options apply to each."""

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        return tuple(Coordinate(name, 2 - k, -0.5, 1.0) for k, name in enumerate("xyz"))

    def domain(self) -> str:
        return f"{super().domain()}, with {self.field.layout.shape[0]} slices"

    def _check_inside(self, low: Sequence[float], high: Sequence[float], what: str) -> None:
        depth = (0.0,) if len(low) == 2 else ()  # a crop has no z
        super()._check_inside((*depth, *low), (*depth, *high), what)

    def _check_size(self, lengths: Sequence[float]) -> None:
        super()._check_size((self.field.layout.shape[0], *lengths))

    def _on_grid(self, positions: list[np.ndarray]) -> np.ndarray:
        return super()._on_grid([np.arange(self.field.layout.shape[0]) + 0.5, *positions])

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        if path.suffix.lower() not in (".tif", ".tiff"):
            raise InputError(f"A volume cannot be written as {path.name}. Name it .tif or .npy.")
        tiff.write_stack(path, values)
