"""What a spec's `outputs` ask of a solution: derived fields, and numbers such as a flux."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from inr_cli.equations.complex_numbers import parts
from inr_cli.equations.integrals import is_total
from inr_cli.equations.names import PART_SUFFIXES
from inr_cli.equations.places import Points, mesh_points
from inr_cli.equations.problem import Problem
from inr_cli.equations.quadrature import quadrature
from inr_cli.equations.tree import Node, Symbol, evaluate
from inr_cli.equations.units import point_values
from inr_cli.equations.window import Solved

_AT_ONCE = 1 << 14  # points


class Outputs:
    """`boxes` are those in which the solution is smooth, if it has tiles."""

    def __init__(
        self, problem: Problem, windows: Sequence[Solved], boxes: np.ndarray | None
    ) -> None:
        self.problem, self.windows, self.boxes = problem, windows, boxes
        self.field_names = [name for name, node in problem.outputs.items() if not is_total(node)]
        self._numbers = dict(zip(problem.constants, windows[0].constants, strict=True))

    def _unknowns(self, x: Tensor, symbols: list[Symbol]) -> dict[Symbol, Tensor]:
        values = x.new_empty(len(symbols), x.shape[1])
        time = self.problem.domain.time or 0
        starts = x.new_tensor([solved.window.problem.domain.low[time] for solved in self.windows])
        window = torch.bucketize(x[time].contiguous(), starts[1:], right=True)
        for k, solved in enumerate(self.windows if symbols else ()):
            for part in filter(len, (window == k).nonzero()[:, 0].split(_AT_ONCE)):
                values[:, part] = torch.stack([*solved.values(x[:, part], symbols).values()])
        return dict(zip(symbols, values, strict=True))

    def _at(self, node: Node, points: Points) -> Tensor:
        for symbol in set(node.of_kind("integral")) - self._numbers.keys():
            place, integrand, _ = self.problem.integrals[symbol.which]
            own, weight = quadrature(place, self.problem.domain, self.boxes)
            self._numbers[symbol] = self._at(integrand, own) @ weight
        values = (
            point_values(points) | self._numbers | self._unknowns(points.x, node.of_kind("unknown"))
        )
        real, imaginary = evaluate(parts(node), values, points.x[0])
        return torch.complex(real, imaginary) if node.op == "complex" else real

    def numbers(self) -> dict[str, float]:
        """A complex one is two."""
        anywhere = Points.at(torch.tensor(self.problem.domain.low, dtype=torch.float64)[:, None])
        found = {}
        for name, node in self.problem.outputs.items():
            suffixes = PART_SUFFIXES if node.op == "complex" else ("",)
            for suffix, part in zip(suffixes, parts(node) if is_total(node) else (), strict=False):
                found[name + suffix] = float(self._at(part, anywhere))
        return found

    def on_grid(self, grid: list[np.ndarray]) -> dict[str, np.ndarray]:
        """The derived fields, with NaN outside the domain."""
        x = torch.from_numpy(mesh_points(grid).T.copy())
        inside, fields = self.problem.domain.holds(x), {}
        for name in self.field_names:
            values = self._at(self.problem.outputs[name], Points.at(x[:, inside]))
            field = values.new_full(inside.shape, torch.nan).masked_scatter(inside, values)
            fields[name] = field.view(*map(len, grid)).numpy()
        return fields
