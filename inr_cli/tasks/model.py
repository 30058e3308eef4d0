"""A saved field, ready to be evaluated. Each task subclasses this with its own coordinates."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch

from inr_cli.errors import InputError, unknown
from inr_cli.export.scene import Scene
from inr_cli.fields import filters, render, storage
from inr_cli.fields.boxes import Boxes
from inr_cli.fields.field import Coordinate, Field
from inr_cli.fields.module import FieldModule, derivative
from inr_cli.formats import limits
from inr_cli.formats.arrays import require_finite, write_npy
from inr_cli.formats.grid import Geometry, slabs
from inr_cli.formats.meshes import MESH_SUFFIXES, Mesh, write_mesh
from inr_cli.formats.models import StoredModel, read_model, rebuilding
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Settings
from inr_cli.tasks.isosurfaces import isosurface

DERIVATIVES = {"gradient": 1, "laplacian": 2}  # and their orders
_DERIVATIVE_CHUNK = 2048  # points; each holds a copy of its tile's weights
_EVEN = 1e-2  # steps that differ by less than this share of their mean were only rounded


class FieldModel:
    task: ClassVar[str]
    Signal: ClassVar[type[Settings]]  # what the model file records about the fitted signal
    options: ClassVar[tuple[str, ...]] = ("scale", "size", "crop")  # those of `render`

    def __init__(self, field: Field, signal: Any, compute: Compute) -> None:
        self.signal, self.compute = signal, compute
        self._instead: Callable[[np.ndarray], np.ndarray] | None = None  # see `differentiated`
        self.held_out: str | None = None  # the fingerprint of the samples that its fit never saw
        coordinates = self._coordinates(field.layout.shape)
        if len(coordinates) != len(field.layout.axes):
            raise ValueError(f"{len(field.layout.axes)} axes for the task '{self.task}'")
        self.field = replace(field, coordinates=coordinates)

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        raise NotImplementedError

    def _limits(self) -> tuple[float, float] | None:
        """What the values are clipped to."""
        return None

    @classmethod
    def open(cls, stored: StoredModel, compute: Compute) -> "FieldModel":
        field = storage.rebuild(stored.meta["field"], stored.tensors)
        if field.banks[0].theta.dtype == torch.float64:
            compute = compute.for_float64()
        return cls(field.to(compute.device), cls.Signal(**stored.meta["signal"]), compute)

    @classmethod
    def earlier(cls, path: Path, compute: Compute, held_out: str | None = None) -> Self:
        """The model that `--init` names, for a fit that holds these samples out."""
        stored = read_model(path, cls.task)
        with rebuilding(path):
            if held_out not in (None, stored.meta["held_out"]):
                raise InputError(
                    f"--init {path} may have seen the samples that --holdout hides, and spoil "
                    "their score. Fit it again with the same --holdout and --seed, or drop one."
                )
            return cast(Self, cls.open(stored, compute))

    def stored(self) -> StoredModel:
        description, tensors = storage.describe(self.field)
        meta: dict[str, Any] = {"field": description, "signal": self.signal.model_dump(mode="json")}
        meta |= {"coordinates": self.coordinates, "held_out": self.held_out}
        return StoredModel(self.task, meta, tensors)

    def summary(self, values: int | None = None, name: str | None = None) -> dict[str, Any]:
        """The report's `model`. A field of planes alone does not know its `name`."""
        field = self.field
        model = max((bank.network for bank in field.banks), key=lambda n: n.size).settings
        values = values or math.prod(field.layout.shape) * field.channels
        return {
            "name": name or model.name,
            "parameters": field.parameters,
            "networks": sum(len(bank.theta) for bank in field.banks),
            "parameters_per_value": field.parameters / values,
            "depth": model.depth,
            "widths": [max(bank.network.width for bank in group) for group in field.groups],
            "tile": None
            if isinstance(field.layout, Boxes)
            else [a.tile for a in field.layout.axes],
            "omega": self._frequencies(),
        }

    def _frequencies(self) -> dict[str, float] | None:
        """Of the fitted first layers, in radians per unit of ±1. An encoding has its own."""
        banks = [
            bank
            for bank in self.field.banks
            if not bank.network.encoding and bank.network.settings.depth
        ]
        thetas = [bank.theta if bank.hidden is None else bank.first() for bank in banks]
        layers = [b.network.prepare(t)["layer0"] for b, t in zip(banks, thetas, strict=True)]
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
        """The banks' outputs in the field's units, in place."""
        return self.clipped(self.field.units.to_values(values))

    def clipped(self, values: np.ndarray) -> np.ndarray:
        """In place. A derivative has no limits."""
        limits = None if self._instead else self._limits()
        return values.clip(*limits, out=values) if limits else values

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
        if self._instead:
            return self._instead(points)
        return self.at_positions(positions)

    def at_positions(self, positions: np.ndarray) -> np.ndarray:
        """The values at positions [points, axes] in the layout."""
        with self.compute.configured():
            values = render.at(self.field, torch.from_numpy(positions), self.compute)
        return self._finish(values.numpy())

    def module(self) -> FieldModule:
        """The field as a `torch.nn.Module` from points [N, coordinates] to values [N, outputs].

        It equals `at`, but does not check that the points lie in the domain.
        """
        return FieldModule(self.field, self._function(), self._limits())

    def _function(self) -> Callable[[Field, torch.Tensor], torch.Tensor]:
        """From the field and points to what `at` gives."""
        return Field.__call__

    def differentiated(
        self, kind: str, evaluate: Callable[[Self], np.ndarray], physical: bool = False
    ) -> np.ndarray:
        """The "gradient" or "laplacian" of what `evaluate` takes from a model, per unit of the
        coordinates, or if `physical` of the file's spacing. A gradient adds a last axis."""
        if kind not in DERIVATIVES:
            raise unknown("derivative", kind, DERIVATIVES)
        order, module = DERIVATIVES[kind], self.module().cpu().double().requires_grad_(False)
        if order == 2 and not all(bank.network.smooth for bank in self.field.banks):
            self.compute.notice("This model's activation has kinks, so its Laplacian means little.")

        def along(axis: int, points: np.ndarray) -> np.ndarray:
            parts = torch.from_numpy(np.ascontiguousarray(points)).split(_DERIVATIVE_CHUNK)
            return torch.cat([derivative(module, part, axis, order) for part in parts]).numpy()

        axes = range(len(self.coordinates)) if order == 1 else self._space()
        spacings = dict.fromkeys(axes, 1.0)
        if physical and (geometry := self._geometry()):
            spacings = self._spacings(geometry, with_time=order == 1)
        view, parts = copy.copy(self), []
        for axis, spacing in spacings.items():
            view._instead = partial(along, axis)
            parts.append(evaluate(view) / spacing**order)
        return np.stack(parts, -1) if order == 1 else np.sum(parts, axis=0)

    def _geometry(self) -> Geometry | None:
        """Of the fitted grid. None: the coordinates are in the file's own units already."""
        return None

    def _spacings(self, geometry: Geometry, with_time: bool) -> dict[int, float]:
        """For each coordinate, the length of a sample."""
        names = {k: geometry.axes[c.axis] for k, c in enumerate(self.field.coordinates)}
        if not with_time and set(names.values()) != {"t"}:
            names = {k: name for k, name in names.items() if name != "t"}
        for name in names.values():
            gaps = np.diff(geometry.ticks.get(name, ()))
            if len(gaps) and np.ptp(gaps) > _EVEN * np.abs(gaps).mean():
                raise InputError(
                    f"The axis {name} is unevenly spaced. Drop --physical, and divide the gradient "
                    "by the steps between its coordinates."
                )
        spacings, units = zip(*map(geometry.step, names.values()), strict=True)
        if not any(units) and set(spacings) == {1}:
            self.compute.notice("The input records no spacing, so --physical changes nothing.")
        if not with_time and len(set(units)) > 1:
            self.compute.notice(f"This Laplacian adds up unlike units: {', '.join(units)}.")
        return dict(zip(names, spacings, strict=True))

    def _space(self) -> list[int]:
        """The coordinates that a Laplacian sums over."""
        return list(range(len(self.coordinates)))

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

    def on_samples(self) -> np.ndarray:
        """The values [*shape, channels] at the fitted grid's own samples."""
        return self._on_grid([np.arange(length) + 0.5 for length in self.field.layout.shape])

    def _on_grid(self, positions: list[np.ndarray]) -> np.ndarray:
        if self._instead:
            mesh = np.meshgrid(*positions, indexing="ij")
            columns = [c.origin + c.spacing * mesh[c.axis].ravel() for c in self.field.coordinates]
            return self._instead(np.stack(columns, 1)).reshape(*mesh[0].shape, -1)
        grid = [torch.from_numpy(axis) for axis in positions]
        with self.compute.configured():
            return self._finish(render.on_grid(self.field, grid, self.compute).numpy())

    def _filtered(self, positions: list[np.ndarray], steps: Sequence[float]) -> np.ndarray:
        """`_on_grid`, for the layout's last axes. Along one whose positions lie more than a sample
        apart, the field is evaluated at every sample and then low-pass filtered."""
        # Beside a highlight, a negative lobe would outweigh the scene.
        lobes = 1 if any(self.field.units.bend) else filters.LOBES
        grid, matrices = list(positions), {}  # by the result's axes, counted from its last
        for k in range(-len(grid), 0):
            if steps[k] > 1 + 1e-9:
                length = self.field.layout.shape[k]
                grid[k], matrices[k - 1] = filters.resampling(grid[k], steps[k], length, lobes)
        if not matrices:
            return self._on_grid(grid)
        first = -len(grid) - 1
        lines = matrices.pop(first, None)
        sums: Any = 0
        parts = []
        for part in slabs((*map(len, grid), self.field.channels)):  # the fine grid may be large
            values = self._on_grid([grid[0][part], *grid[1:]])
            dtype = values.dtype
            for axis, matrix in matrices.items():
                values = filters.along(matrix, values, axis)
            if lines is None:
                parts.append(values)
            else:
                sums += filters.along(lines[:, part], values, first)
        return self.clipped((np.concatenate(parts, first) if parts else sums).astype(dtype))

    def render(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise NotImplementedError

    def scene(self) -> Scene:
        """For a shader or a page."""
        field, geometry = self.field, self._geometry()
        names = (
            [f"value {k + 1}" for k in range(field.channels)] if field.channels > 1 else ["value"]
        )
        scene = Scene(field, names, self._limits())
        if not geometry:
            return scene
        axes, is_picture = [c.axis for c in field.coordinates], geometry.format == "picture"
        order = [*geometry.spatial, *(k for k in range(len(axes)) if k not in geometry.spatial)]
        return replace(
            scene,
            order=[axes.index(axis) for axis in order],
            lengths=[geometry.spacing[axis] for axis in axes],
            downwards=True,
            colour=field.channels in (3, 4) and (field.opponent or geometry.colour or is_picture),
            unit=geometry.value_unit,
        )

    def surface(self, level: float | None = None, **options: Any) -> Mesh:
        """Where a field of three axes has this value. It takes `scale`, `size` and `crop`."""
        return isosurface(self, self._geometry(), level, **options)

    def _write_surface(self, path: Path, options: dict[str, Any]) -> tuple[int, ...]:
        if others := options.keys() - {"level", "scale", "size", "crop"}:
            raise InputError(f"--{min(others)} does not apply to a surface.")
        if not len((mesh := self.surface(**options)).faces):
            raise InputError("The field nowhere crosses that level. Choose another --level.")
        for note in write_mesh(path, mesh):
            self.compute.notice(note)
        return mesh.faces.shape

    def render_to(
        self,
        path: str | Path,
        derivative: str | None = None,
        physical: bool = False,
        **options: Any,
    ) -> tuple[int, ...]:
        """Render into a file whose suffix gives its format, and return the shape."""
        if Path(path).suffix.lower() in MESH_SUFFIXES and not derivative:
            return self._write_surface(Path(path), options)
        if "level" in options:
            raise InputError(f"--level is a surface's. Name the file {', '.join(MESH_SUFFIXES)}.")
        if others := options.keys() - set(self.options):
            allowed = ", ".join(f"--{option}" for option in self.options)
            raise InputError(
                f"--{min(others)} does not apply to this {self.task} model. Use {allowed}."
            )
        path = Path(path)
        if derivative and path.suffix.lower() != ".npy":
            raise InputError("A derivative is written as floats. Name the file .npy.")
        if derivative:
            values = self.differentiated(
                derivative, lambda model: model.render(**options), physical
            )
        else:
            values = self.render(**options)
        if path.suffix.lower() == ".npy":
            write_npy(path, values)
        else:
            self._write(path, values, options)
        return values.shape

    def _write(self, path: Path, values: np.ndarray, options: dict[str, Any]) -> None:
        raise NotImplementedError
