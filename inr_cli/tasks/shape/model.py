"""A fitted signed distance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from inr_cli.export.isosurface import Isosurface
from inr_cli.export.scene import Scene
from inr_cli.formats.meshes import Mesh
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Positive, Settings
from inr_cli.surfaces.voids import trimmed
from inr_cli.tasks.box import BoxModel
from inr_cli.tasks.isosurfaces import surface_grid

_ARRAY_CELLS = 64  # along the longest side, of a render that is no surface
_FIRST_CELLS = 24  # at least, along that side, where the search for the surface starts


class ShapeSignal(Settings):
    ranges: tuple[tuple[float, float], tuple[float, float], tuple[float, float]]  # of the box
    radius: Positive  # of the input's bounding sphere, whose centre is the box's
    resolution: int = Field(ge=1, le=4096)  # the surface's cells along the longest side

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if any(low >= high for low, high in self.ranges):
            raise ValueError("each axis needs an ascending range")
        return self

    @property
    def variables(self) -> list[str]:
        return ["x", "y", "z"]

    @property
    def centre(self) -> np.ndarray:
        return np.mean(self.ranges, 1)


class ShapeModel(BoxModel):
    """Coordinates and distances are in the file's units. Inside, the distance is negative."""

    task = "shape"
    Signal = ShapeSignal
    voids = np.zeros((0, 4))  # in radii from the centre; see `surfaces.voids`

    @classmethod
    def open(cls, stored: StoredModel, compute: Compute) -> "ShapeModel":
        model: Any = super().open(stored, compute)
        if "voids" in stored.tensors:
            model.voids = stored.tensors["voids"].double().numpy().reshape(-1, 4)
        return model

    def stored(self) -> StoredModel:
        stored = super().stored()
        if len(self.voids):
            stored.tensors["voids"] = torch.tensor(self.voids, dtype=torch.float32)
        return stored

    def summary(self, values: int | None = None, name: str | None = None) -> dict[str, Any]:
        levels = [level.layout.networks for level in self.field.levels]
        own = {"networks": sum(levels), "levels": levels, "parameters_per_value": None}
        return super().summary(values, name) | own

    def _finish(self, values: np.ndarray) -> np.ndarray:
        wide = self.field.units.need_float64
        return super()._finish(values.astype(np.float64) if wide else values)

    def grid(
        self,
        scale: float | None = None,
        size: Sequence[int] | None = None,
        crop: Sequence[float] | None = None,
    ) -> list[np.ndarray]:
        share = _ARRAY_CELLS / max(self.field.layout.shape)
        return super().grid(share * (1 if scale is None else scale), size, crop)

    def _named(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {"distance": outputs[0]}

    def scene(self) -> Scene:
        return replace(super().scene(), names=["distance"], lengths=[1.0] * 3, is_distance=True)

    def surface(self, level: float | None = None, **options: Any) -> Mesh:
        """It faces outwards. A level other than 0 is an offset, and that has no voids."""
        shape = self.field.layout.shape
        own = np.multiply(shape, self.signal.resolution / max(shape))
        ends, cells = surface_grid(self._ends(), own, **options)
        step, side = np.ptp(ends, axis=0) / cells, max(1, int(cells.max()) // _FIRST_CELLS)
        surface = Isosurface(lambda x: self.at(x)[:, 0] - (level or 0), ends[0], step, cells + 1)
        mesh = surface.search(1 << (side.bit_length() - 1), is_distance=True)
        return mesh if level else self.without_voids(mesh)

    def without_voids(self, mesh: Mesh) -> Mesh:
        return trimmed(mesh, self.voids * self.signal.radius + np.r_[self.signal.centre, 0])
