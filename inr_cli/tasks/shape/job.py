"""Fit a shape's signed distance, and score the surface that it gives."""

import math
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.export.isosurface import Isosurface
from inr_cli.fields.units import Units
from inr_cli.fitting.distance.fit import check_model, fit_distance
from inr_cli.fitting.distance.samples import TOLERANCE, Box
from inr_cli.formats.meshes import Mesh, write_mesh
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.surfaces import voids
from inr_cli.surfaces.triangles import Triangles, libigl
from inr_cli.tasks.base import Result
from inr_cli.tasks.shape.figure import draw
from inr_cli.tasks.shape.model import ShapeModel, ShapeSignal
from inr_cli.tasks.shape.reading import read_input
from inr_cli.tasks.shape.task import ShapeSettings

_SCAN_TOLERANCES = (1.3e-4, 4e-4)  # radii
_PADDING = 0.15  # radii, on each side of the bounding box
_CELLS = 384  # along the box's longest side
_FEWEST_CELLS = 96  # of the surface's grid, which has
_CELLS_A_TILE, _CELLS_A_ROOT = 24, 2  # so many for a tile, or for √parameters of a single network


class ShapeJob:
    def __init__(self, path: Path, settings: ShapeSettings, compute: Compute) -> None:
        self.settings, self.compute = settings, compute
        check_model(settings)
        libigl(compute.threads)
        self.input = read_input(path, settings)
        extent = 2 * (np.abs(self.input.solid.whole.vertices).max(0) + _PADDING)
        cell = float(extent.max()) / _CELLS
        shape = np.ceil(extent / extent.max() * _CELLS).astype(int)
        self.box = Box(-shape * cell / 2, cell, tuple(shape.tolist()))

    def _tolerance(self) -> float:
        """A scan's surface is not worth holding much closer than it is known."""
        noise = self.input.about.get("held_out_distance")
        own = TOLERANCE if noise is None else float(np.clip(noise / 3.5, *_SCAN_TOLERANCES))
        return self.settings.tolerance or own

    def fit(self, trainer: Trainer) -> None:
        given, box = self.input, self.box
        settings = self.settings.model_copy(update={"tolerance": self._tolerance()})
        field, self._extra = fit_distance(given.solid, box, settings, self.compute, trainer)
        if self.settings.single:
            wanted = _CELLS_A_ROOT * math.isqrt(field.parameters)
        else:
            wanted = _CELLS_A_TILE * max(field.layout.counts)
        signal = ShapeSignal(
            ranges=(given.centre + given.radius * np.stack([box.low, -box.low])).T.tolist(),
            radius=given.radius,
            resolution=self.settings.resolution or int(np.clip(wanted, _FEWEST_CELLS, _CELLS)),
        )
        field = replace(field, units=Units(scale=(given.radius,)))
        self._model = ShapeModel(field, signal, self.compute)

    @cached_property
    def _surface(self) -> Mesh:
        """It also settles the model's voids."""
        mesh = self._model.surface()
        if self.input.is_scan and len(mesh.faces):
            scanned, spacing = self.input.solid.surface, self.input.about["spacing"]
            balls = voids.cover(self._in_radii(mesh), scanned, spacing)
            self._model.voids = balls.astype(np.float32).astype(float)
        return self._model.without_voids(mesh)

    def _in_radii(self, mesh: Mesh) -> Triangles:
        return Triangles(mesh.moved(self.input.centre, self.input.radius))

    def stored(self) -> StoredModel:
        if self.input.is_scan:
            _ = self._surface
        return self._model.stored()

    def _grid(self) -> Triangles:
        """The surface of as many exact distances, on a grid that just holds the shape."""
        solid, numbers = self.input.solid, self._model.field.parameters
        low, extent = solid.whole.vertices.min(0), np.ptp(solid.whole.vertices, axis=0)
        steps = np.geomspace(1e-3, 4, 2000)
        counts = np.ceil(extent / steps[:, None]).astype(int) + 2
        finest = min(int(np.count_nonzero(counts.prod(1) > numbers)), len(steps) - 1)
        step, counts = steps[finest], counts[finest]
        first = low + (extent - step * (counts - 1)) / 2
        return Triangles(Isosurface(solid, first, step, counts).search(4, is_distance=True))

    def _about(self, found: Triangles) -> dict[str, Any]:
        radius, is_closed = self.input.radius, bool(found.area) and found.closed
        return {
            "faces": len(found.faces),
            "closed": is_closed,
            "parts": int(found.parts.max()) + 1 if found.area else 0,
            "genus": found.genus if is_closed else None,
            "area": found.area * radius**2,
            "volume": found.volume * radius**3 if is_closed else None,
        }

    def _warnings(self, surface: dict[str, Any], metrics: Any, baselines: Any) -> list[str]:
        warnings, solid = list(self.input.notes), self.input.solid
        if (grid := baselines.get("grid", {}).get("chamfer")) and grid < (metrics["chamfer"] or 0):
            warnings.append("A grid of as many numbers lies nearer to the mesh than the fit does.")
        is_plain = not self.input.is_scan and solid.surface is solid.whole
        if is_plain and surface["closed"] and (genus := solid.whole.genus) is not None:
            parts = int(solid.whole.parts.max()) + 1
            if (surface["parts"], surface["genus"]) != (parts, genus):
                warnings.append(
                    f"The surface has {surface['parts']} part(s) and genus {surface['genus']}, "
                    f"where the mesh has {parts} and {genus}. Raise --params or the setting "
                    "resolution, or lower the setting tolerance."
                )
        return warnings

    def result(self) -> Result:
        given, found = self.input, self._in_radii(self._surface)
        metrics, surface = given.reference.scores(found), self._about(found)
        # A scan's surface is that of the local fits, which the networks then hold.
        name, other = ("mls", given.solid.surface) if given.is_scan else ("grid", self._grid())
        baselines = {name: given.reference.scores(other)}
        about = {"radius": given.radius, "input": given.about, "surface": surface}
        return Result(
            stored=self._model.stored(),
            model=self._model.summary(),
            shape=[given.about.get("points") or given.about["faces"], 3],
            metrics=metrics,
            baselines=baselines,
            write=self._write,
            draw=partial(draw, self._model, given, found),
            warnings=self._warnings(surface, metrics, baselines),
            failure=None if found.area else "The fit has no surface. Raise --params or --steps.",
            extra={"shape": about} | self._extra,
        )

    def _write(self, folder: Path) -> dict[str, Any]:
        if not len(self._surface.faces):
            return {}
        write_mesh(folder / "reconstruction.ply", self._surface)
        return {"file": "reconstruction.ply"}
