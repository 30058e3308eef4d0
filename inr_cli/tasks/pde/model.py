"""A solved equation."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field as Bounded
from pydantic import model_validator

from inr_cli.errors import InputError
from inr_cli.fields.field import Bank, Coordinate, Field
from inr_cli.fields.layout import Axis, Layout
from inr_cli.formats.arrays import write_npz
from inr_cli.formats.images import write_image
from inr_cli.formats.picture import from_floats
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Settings
from inr_cli.tasks.model import FieldModel
from inr_cli.tasks.pde.places import Domain
from inr_cli.tasks.pde.problem import Problem
from inr_cli.tasks.pde.tree import Step, from_steps, to_steps

_CELLS = {1: 1000, 2: 256, 3: 48, 4: 16}  # of the default grid along each axis, by their number


class PdeSignal(Settings):
    variables: list[str]
    ranges: list[tuple[float, float]]
    unknowns: list[str]
    inequalities: list[list[Step]] = Bounded([], max_length=16)  # each is negative in the domain

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.ranges) != len(self.variables) or any(a >= b for a, b in self.ranges):
            raise ValueError("each variable needs an ascending range")
        return self


class PdeModel(FieldModel):
    """Coordinates are the spec's variables, in its order. Outside a `domain` the values are NaN."""

    task = "pde"
    Signal = PdeSignal

    def __init__(self, field: Field, signal: PdeSignal, compute: Compute) -> None:
        super().__init__(field, signal, compute)
        if field.channels != len(signal.unknowns):
            raise ValueError(f"{field.channels} outputs for {len(signal.unknowns)} unknowns")
        low, high = zip(*signal.ranges, strict=True)
        levels = tuple(from_steps(steps, len(low)) for steps in signal.inequalities)
        self.region = Domain(low, high, levels)

    @classmethod
    def of(cls, problem: Problem, bank: Bank, compute: Compute) -> Self:
        """The bank has a network for each time window, and gives the unknowns in their units."""
        domain, cells, windows = problem.domain, _CELLS[problem.domain.axes], len(bank.theta)
        axes = [Axis(cells, cells, 0.0)] * domain.axes
        if domain.time is not None:
            tile = math.ceil(cells / windows)
            axes[domain.time] = Axis(tile * windows, tile, 0.0)
        signal = PdeSignal(
            variables=list(problem.variables),
            ranges=list(zip(domain.low, domain.high, strict=True)),
            unknowns=list(problem.unknowns),
            inequalities=[to_steps(level) for level in domain.levels],
        )
        return cls(Field(Layout(tuple(axes)), [bank]), signal, compute)

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        named = enumerate(zip(self.signal.variables, self.signal.ranges, shape, strict=True))
        return tuple(Coordinate(name, k, a, (b - a) / cells) for k, (name, (a, b), cells) in named)

    def domain(self) -> str:
        named = zip(self.coordinates, self.signal.ranges, strict=True)
        return "where " + " and ".join(
            f"{low:g} ≤ {name} ≤ {high:g}" for name, (low, high) in named
        )

    def _blank_outside(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self.region.levels:
            inside = self.region.holds(torch.from_numpy(np.ascontiguousarray(points.T)))
            values[~inside.numpy()] = np.nan
        return values

    def at(self, points: Any) -> np.ndarray:
        values = super().at(points)
        return self._blank_outside(values, np.asarray(points, np.float64).reshape(len(values), -1))

    def grid(
        self,
        scale: float | None = None,
        size: Sequence[int] | None = None,
        crop: Sequence[float] | None = None,
    ) -> list[np.ndarray]:
        """Each variable's values, ends included. `size` is their numbers, and `crop` is every
        variable's start and then every variable's length."""
        names, axes = self.coordinates, len(self.coordinates)
        if size is not None and len(size) != axes:
            raise InputError(f"The size needs a number of points for each of {', '.join(names)}.")
        if crop is not None and (len(crop) != 2 * axes or not min(crop[axes:]) > 0):
            raise InputError(f"The crop is the starts of {', '.join(names)}, then their lengths.")
        ends = np.array(self.signal.ranges).T
        if crop is not None:
            ends = np.reshape(crop, (2, axes)).cumsum(0)
        first, last = self._positions(ends)
        self._check_inside(first, last, "The crop")
        cells = (last - first) * (1 if scale is None else scale)
        self._check_size(size or list(cells))
        lengths = size or [max(1, round(count)) + 1 for count in cells]
        return [np.linspace(a, b, n) for a, b, n in zip(*ends, lengths, strict=True)]

    def on_grid(self, grid: list[np.ndarray]) -> np.ndarray:
        """The values (*lengths, unknowns), given each variable's ascending values."""
        sides = zip(grid, self.field.coordinates, strict=True)
        values = self._on_grid([(x - along.origin) / along.spacing for x, along in sides])
        if self.region.levels:
            self._blank_outside(values.reshape(-1, values.shape[-1]), mesh_points(grid))
        return values

    def render(self, **options: Any) -> np.ndarray:
        """Floats with an axis for each variable, and one more if there are several unknowns."""
        values = self.on_grid(self.grid(**options))
        return values[..., 0] if values.shape[-1] == 1 else values

    def write_arrays(self, path: Path, grid: list[np.ndarray], values: np.ndarray) -> None:
        each = np.moveaxis(values.reshape(*map(len, grid), -1), -1, 0)
        names = [*self.coordinates, *self.signal.unknowns]
        write_npz(path, dict(zip(names, [*grid, *each], strict=True)))

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        if path.suffix.lower() == ".npz":
            return self.write_arrays(path, self.grid(**options), values)
        if len(self.coordinates) != 2 or values.ndim != 2:
            raise InputError("Only one unknown of two variables makes a picture. Use .npz or .npy.")
        picture = values.T[::-1]  # the first variable runs to the right, and the second upwards
        if path.suffix.lower() not in (".tif", ".tiff"):  # for looking at: from black to white
            low, high = np.nanmin(picture), np.nanmax(picture)
            shades = np.nan_to_num((picture - low) / (high - low or 1))
            picture = from_floats(shades, np.dtype(np.uint16))
        write_image(path, np.ascontiguousarray(picture), None)


def mesh_points(grid: Sequence[np.ndarray]) -> np.ndarray:
    """(points, axes), in row-major order."""
    return np.stack(np.meshgrid(*grid, indexing="ij"), -1).reshape(-1, len(grid))
