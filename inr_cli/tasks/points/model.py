"""A function fitted to a table's rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import model_validator

from inr_cli.export.scene import Scene
from inr_cli.fields.field import Field
from inr_cli.formats import tiff
from inr_cli.formats.grid import Volume
from inr_cli.formats.tiff.geo import north_up
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Settings
from inr_cli.tasks.box import CELLS, BoxModel
from inr_cli.tasks.points import longitude

BEYOND = 0.05  # of a column's range: how far the domain reaches past the outermost rows
LENGTHS = CELLS | {1: 4096, 3: 64}  # of the layout along each axis: tiles must divide them
_EASTWARDS = (*longitude.NAMES, "easting", "x")


class PointsSignal(Settings):
    variables: list[str]
    ranges: list[tuple[float, float]]  # of the domain
    values: list[str]
    longitude: int | None = None  # the variable that is one

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.ranges) != len(self.variables) or any(a >= b for a, b in self.ranges):
            raise ValueError("each variable needs an ascending range")
        if self.longitude not in (None, *range(len(self.variables))):
            raise ValueError("its longitude is none of its variables")
        return self

    def ends(self) -> np.ndarray:
        """[2, variables]: those of the rows."""
        low, high = np.array(self.ranges).T
        inset = (high - low) * BEYOND / (1 + 2 * BEYOND)
        return np.stack([low + inset, high - inset])

    def grid(self) -> list[np.ndarray]:
        """Over the rows' range, about as fine as the layout."""
        count = round(LENGTHS[len(self.variables)] / (1 + 2 * BEYOND)) + 1
        return [np.linspace(first, last, count) for first, last in self.ends().T]

    def positions(self, points: np.ndarray) -> np.ndarray:
        """In the layout."""
        low, high = np.array(self.ranges).T
        return (points - low) / (high - low) * LENGTHS[len(low)]


class PointsModel(BoxModel):
    """Coordinates are the input columns, and outputs the value columns, in their own units."""

    task = "points"
    Signal = PointsSignal

    def __init__(self, field: Field, signal: PointsSignal, compute: Compute) -> None:
        super().__init__(field, signal, compute)
        if (column := signal.longitude) is not None:
            middle = sum(signal.ranges[column]) / 2
            self.field = longitude.WrappedField(**vars(self.field), column=column, middle=middle)

    def _ends(self) -> np.ndarray:
        return self.signal.ends()

    def _cropped(self, crop: Sequence[float]) -> np.ndarray:
        """A crop in the other convention of longitudes moves as a whole."""
        ends = super()._cropped(crop)
        if isinstance(field := self.field, longitude.WrappedField):
            turns = round((ends[:, field.column].mean() - field.middle) / longitude.TURN)
            ends[:, field.column] -= turns * longitude.TURN
        return ends

    def _box_positions(self, ends: np.ndarray) -> np.ndarray:
        return Field.positions(self.field, torch.from_numpy(ends)).numpy()

    def scene(self) -> Scene:
        scene = replace(super().scene(), names=self.signal.values)
        column = self.signal.longitude
        return scene if column is None else replace(scene, periods={column: longitude.TURN})

    def _named(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.signal.values, outputs, strict=True))

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        """A TIFF is a map, with a band for each value and a pixel around each point of the grid."""
        if len(self.coordinates) != 2 or path.suffix.lower() not in (".tif", ".tiff"):
            return super()._write(path, values, options)
        grid = self.grid(**options)
        values = values.reshape(*map(len, grid), -1)
        steps = [
            (x[-1] - x[0]) / (len(x) - 1) if len(x) > 1 else along.spacing
            for x, along in zip(grid, self.field.coordinates, strict=True)
        ]
        east = int(self.coordinates[1].casefold() in _EASTWARDS)
        bands = values if east else values.swapaxes(0, 1)  # [north, east, values]
        corner = grid[east][0], grid[1 - east][-1]
        geometry = north_up(corner, (steps[east], steps[1 - east]), bands.shape[2])
        tiff.write(path, Volume(np.ascontiguousarray(bands[::-1]), geometry))
