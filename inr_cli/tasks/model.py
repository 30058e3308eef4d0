"""A saved field, ready to be evaluated. Each task subclasses this with its own coordinates."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from inr_cli.errors import InputError
from inr_cli.fields import render, storage
from inr_cli.fields.field import Coordinate, Field
from inr_cli.formats import limits
from inr_cli.formats.arrays import require_finite, write_npy
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Settings


class FieldModel:
    task: ClassVar[str]
    Signal: ClassVar[type[Settings]]  # what the model file records about the fitted signal
    options: ClassVar[tuple[str, ...]] = ("scale", "size", "crop")  # those of `render`

    def __init__(self, field: Field, signal: Any, compute: Compute) -> None:
        self.signal, self.compute = signal, compute
        offset, scale = self._units()
        coordinates = self._coordinates(field.layout.shape)
        if len(coordinates) != len(field.layout.axes):
            raise ValueError(f"{len(field.layout.axes)} axes for the task '{self.task}'")
        self.field = replace(field, coordinates=coordinates, offset=offset, scale=scale)

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        raise NotImplementedError

    def _units(self) -> tuple[float, float]:
        """The field's offset and scale."""
        return 0.0, 1.0

    @classmethod
    def open(cls, stored: StoredModel, compute: Compute) -> "FieldModel":
        field = storage.rebuild(stored.meta["field"], stored.tensors)
        if field.banks[0].theta.dtype == torch.float64:
            compute = compute.for_float64()
        return cls(field.to(compute.device), cls.Signal(**stored.meta["signal"]), compute)

    def stored(self) -> StoredModel:
        description, tensors = storage.describe(self.field)
        meta = {"field": description, "signal": self.signal.model_dump(mode="json")}
        return StoredModel(self.task, meta | {"coordinates": self.coordinates}, tensors)

    def summary(self, values: int | None = None, name: str | None = None) -> dict[str, Any]:
        """The report's `model`. A field of planes alone does not know its `name`."""
        field, model = (
            self.field,
            max((b.network for b in self.field.banks), key=lambda n: n.size).settings,
        )
        values = values or math.prod(field.layout.shape) * field.channels
        return {
            "name": name or model.name,
            "parameters": field.parameters,
            "networks": sum(len(bank.theta) for bank in field.banks),
            "parameters_per_value": field.parameters / values,
            "depth": model.depth,
            "widths": [max(bank.network.width for bank in group) for group in field.groups],
            "tile": [axis.tile for axis in field.layout.axes],
            "omega": self._frequencies(),
        }

    def _frequencies(self) -> dict[str, float] | None:
        """Of the fitted first layers, in radians per unit of ±1. An encoding has its own."""
        banks = [
            bank
            for bank in self.field.banks
            if not bank.network.encoding and bank.network.settings.depth
        ]
        layers = [bank.network.prepare(bank.theta)["layer0"] for bank in banks]
        norms = [layer[:, :-1].norm(dim=1).flatten().cpu() for layer in layers]
        sizes = torch.cat([torch.zeros(0), *norms])
        sizes = sizes[sizes > 0]  # a flat tile has no weights
        return {"top": float(sizes.max()), "median": float(sizes.median())} if len(sizes) else None

    @property
    def coordinates(self) -> list[str]:
        """The names of the columns that `at` takes."""
        return [coordinate.name for coordinate in self.field.coordinates]

    def _positions(self, points: np.ndarray) -> np.ndarray:
        return self.field.positions(torch.from_numpy(points.astype(np.float64))).numpy()

    def _finish(self, values: np.ndarray) -> np.ndarray:
        """The banks' outputs in the field's units, in place. A task may clip them."""
        values *= self.field.scale
        values += self.field.offset
        return values

    def at(self, points: Any) -> np.ndarray:
        """The values (points, outputs) at points (points, coordinates)."""
        points, names = np.asarray(points, np.float64), self.coordinates
        points = points[:, None] if points.ndim == 1 and len(names) == 1 else points
        if points.ndim != 2 or points.shape[1] != len(names) or len(points) == 0:
            raise InputError(
                f"The points have shape {points.shape}. "
                f"Give a row for each point, with the columns {', '.join(names)}."
            )
        require_finite(points, "The list of points")
        positions = self._positions(points)
        self._check_inside(positions.min(0), positions.max(0), "A point")
        with self.compute.configured():
            values = render.at(self.field, torch.from_numpy(positions), self.compute)
        return self._finish(values.numpy())

    def _check_inside(self, low: Sequence[float], high: Sequence[float], what: str) -> None:
        """A network says nothing about what lies beyond its data."""
        for first, last, length in zip(low, high, self.field.layout.shape, strict=True):
            if not (first >= -1e-6 * length and last <= length * (1 + 1e-6)):
                raise InputError(f"{what} lies outside the fitted domain, {self.domain()}.")

    def domain(self) -> str:
        raise NotImplementedError

    def _check_size(self, lengths: Sequence[float]) -> None:
        values = math.prod(lengths) * self.field.channels
        limits.check("The render", values, limits.RENDERED_VALUES, "values", "Use --crop.")
        if not min(lengths) > 0:
            raise InputError("The scale, the size and the rate must be above 0.")

    def _on_grid(self, positions: list[np.ndarray]) -> np.ndarray:
        grid = [torch.from_numpy(axis) for axis in positions]
        with self.compute.configured():
            return self._finish(render.on_grid(self.field, grid, self.compute).numpy())

    def render(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise NotImplementedError

    def render_to(self, path: str | Path, **options: Any) -> tuple[int, ...]:
        """Render into a file whose suffix gives its format, and return the shape."""
        if others := options.keys() - set(self.options):
            allowed = ", ".join(f"--{option}" for option in self.options)
            raise InputError(
                f"--{min(others)} does not apply to this {self.task} model. Use {allowed}."
            )
        path, values = Path(path), self.render(**options)
        if path.suffix.lower() == ".npy":
            write_npy(path, values)
        else:
            self._write(path, values, options)
        return values.shape

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        raise NotImplementedError
