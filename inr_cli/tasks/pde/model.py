"""A solved equation."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field as Bounded
from pydantic import model_validator
from torch import Tensor

from inr_cli.equations.interfaces import MOST_INTERFACES
from inr_cli.equations.names import PART_SUFFIXES, TIME
from inr_cli.equations.places import Domain, mesh_points, side_code, side_expression
from inr_cli.equations.problem import Problem
from inr_cli.equations.regions import MOST_INEQUALITIES
from inr_cli.equations.tree import Node, Step, from_steps, to_steps
from inr_cli.export.scene import Scene
from inr_cli.fields import render
from inr_cli.fields.field import Coordinate, Field
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Settings
from inr_cli.tasks.box import BoxModel

_SIDE = Coordinate("side", -1, 0.0, 1.0)


class FittedConstant(Settings):
    value: float
    std: float | None  # None if it is not finite

    def text(self) -> str:
        """With the digits that the error leaves."""
        if self.std is None:
            return f"{self.value:.6g}, with no error bar"
        std = self.std
        digits = np.log10(np.clip(abs(self.value) / max(std, 1e-300), 1, 1e8))
        return f"{self.value:#.{int(digits) + 2}g} ± {std:.2g}"


class PdeSignal(Settings):
    variables: list[str]
    ranges: list[tuple[float, float]]
    unknowns: list[str]  # real ones
    complex_unknowns: list[str] = Bounded([])  # each is two of those, with the suffixes _re and _im
    swept: list[str] = Bounded([])  # the variables that are constants with a range
    inequalities: list[list[Step]] = Bounded([], max_length=MOST_INEQUALITIES)  # negative inside
    interfaces: list[list[Step]] = Bounded([], max_length=MOST_INTERFACES)  # see `SidedField`
    parameters: dict[str, FittedConstant] = Bounded({})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.ranges) != len(self.variables) or any(a >= b for a, b in self.ranges):
            raise ValueError("each variable needs an ascending range")
        parts = {name + suffix for name in self.complex_unknowns for suffix in PART_SUFFIXES}
        if not parts <= set(self.unknowns):
            raise ValueError("a complex unknown lacks a part")
        return self


@dataclass
class SidedField(Field):
    """A solution with kinks. Its layout has one more axis, which it computes from the points."""

    interfaces: tuple[Node, ...] = ()

    def positions(self, points: Tensor) -> Tensor:
        side = side_code(self.interfaces, points.T)
        return torch.cat([super().positions(points), side[:, None]], 1)


class PdeModel(BoxModel):
    """Coordinates are the spec's variables, in its order. Outside a `domain` the values are NaN."""

    task = "pde"
    Signal = PdeSignal

    def __init__(self, field: Field, signal: PdeSignal, compute: Compute) -> None:
        super().__init__(field, signal, compute)
        if field.channels != len(signal.unknowns):
            raise ValueError(f"{field.channels} outputs for {len(signal.unknowns)} unknowns")
        low, high = zip(*signal.ranges, strict=True)
        levels = tuple(from_steps(steps, len(low)) for steps in signal.inequalities)
        interfaces = tuple(from_steps(steps, len(low)) for steps in signal.interfaces)
        self.region = Domain(low, high, levels, interfaces=interfaces)
        if interfaces:
            own: dict[str, Any] = vars(self.field) | {"coordinates": self.field.coordinates[:-1]}
            self.field = SidedField(**own, interfaces=interfaces)

    @classmethod
    def of(
        cls,
        problem: Problem,
        field: Field,
        parameters: dict[str, dict[str, float]],
        compute: Compute,
    ) -> Self:
        domain = problem.domain
        signal = PdeSignal(
            variables=list(problem.variables),
            ranges=list(zip(domain.low, domain.high, strict=True)),
            unknowns=list(problem.unknowns),
            inequalities=[to_steps(level) for level in domain.levels],
            complex_unknowns=list(problem.complex_unknowns),
            swept=list(problem.swept),
            interfaces=[to_steps(level) for level in domain.interfaces],
            parameters={
                name: FittedConstant(
                    value=c["value"], std=c["std"] if math.isfinite(c["std"]) else None
                )
                for name, c in parameters.items()
            },
        )
        return cls(field, signal, compute)

    def _coordinates(self, shape: tuple[int, ...]) -> tuple[Coordinate, ...]:
        side = (_SIDE,) if self.signal.interfaces else ()
        return *super()._coordinates(shape[: len(shape) - len(side)]), *side

    def _space(self) -> list[int]:
        """As in a spec, a Laplacian leaves out time and constants. An ODE has nothing else."""
        axes = [k for k, name in enumerate(self.coordinates) if name not in self.signal.swept]
        return [k for k in axes if self.coordinates[k] != TIME] or axes

    def scene(self) -> Scene:
        sides = (
            [to_steps(side_expression(self.region.interfaces))] if self.signal.interfaces else []
        )
        own = {"names": self.signal.unknowns, "region": self.signal.inequalities, "computed": sides}
        return replace(super().scene(), **own)

    def _blank_outside(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self.region.levels:
            inside = self.region.holds(torch.from_numpy(np.ascontiguousarray(points.T)))
            values[~inside.numpy()] = np.nan
        return values

    def at(self, points: Any) -> np.ndarray:
        values = super().at(points)
        return self._blank_outside(values, np.asarray(points, np.float64).reshape(len(values), -1))

    def at_shares(self, x: Tensor) -> Tensor:
        """[unknowns, points], for x [axes, points] in shares of the layout's axes."""
        positions = x.T * x.new_tensor(self.field.layout.shape)
        return self.field.units(render.at(self.field, positions, self.compute).double()).T

    def on_grid(self, grid: list[np.ndarray]) -> np.ndarray:
        if self.region.interfaces:
            return self.at(mesh_points(grid)).reshape(*map(len, grid), -1)
        values = super().on_grid(grid)
        if self.region.levels:
            self._blank_outside(values.reshape(-1, values.shape[-1]), mesh_points(grid))
        return values

    def arrays(self, grid: list[np.ndarray]) -> dict[str, np.ndarray]:
        """The variables and the unknowns, by name."""
        unknowns = self._named(np.moveaxis(self.on_grid(grid), -1, 0))
        return dict(zip(self.coordinates, grid, strict=True)) | unknowns

    def _named(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        arrays = dict(zip(self.signal.unknowns, outputs, strict=True))
        for name in self.signal.complex_unknowns:
            real, imaginary = (arrays.pop(name + suffix) for suffix in PART_SUFFIXES)
            arrays[name] = real + 1j * imaginary
        return arrays
