"""What `inrfit pde --check` shows: the domain, and which condition holds where."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from inr_cli.equations import checks
from inr_cli.equations.peaks import narrow_peaks
from inr_cli.equations.places import Place, mesh_points
from inr_cli.equations.problem import Constraint, Problem
from inr_cli.equations.scaling import estimate
from inr_cli.equations.spec import read_spec
from inr_cli.figures import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POINTS, _PIXELS = 1500, 400
_MOST_LISTED = 24  # in the legend
_LONGEST_LABEL = 70
_DOMAIN_COLOUR = "#e6e6e6"


class Mark(NamedTuple):
    label: str
    x: np.ndarray  # (axes, points)
    is_sparse: bool  # separate points, not a curve or a face
    is_data: bool


class Sketch:
    def __init__(self, path: Path) -> None:
        self.problem = problem = read_spec(path)
        self.warnings = [*problem.notes, *checks.posing_warnings(problem)]
        self.warnings += checks.exact_warnings(problem, estimate(problem))
        self.warnings += [f"{jump.text}." for jump in problem.discontinuities]
        self.warnings += [f"{peak.text(problem)}." for peak in narrow_peaks(problem)]
        self.marks = _marks(problem)

    def facts(self) -> list[tuple[str, str]]:
        problem, domain = self.problem, self.problem.domain
        ranges = zip(problem.variables, domain.low, domain.high, strict=True)
        totals = (part.equations[0].label for part in problem.of_kind("total"))
        return [
            ("variables", ", ".join(f"{low:g} ≤ {name} ≤ {high:g}" for name, low, high in ranges)),
            ("unknowns", ", ".join(problem.unknowns)),
            *(("to fit", f"{name}, from {guess:g}") for name, guess in problem.parameters.items()),
            *(("equation", equation.label) for equation in problem.equations),
            *(("equation", label) for label in dict.fromkeys(totals)),
            *(("output", name) for name in problem.outputs),
            *(("data" if mark.is_data else "condition", mark.label) for mark in self.marks),
        ]

    def draw(self, figure: "Figure") -> None:
        """With more than three variables, the first three are drawn."""
        domain = self.problem.domain
        shown = sorted(range(domain.axes), key=lambda axis: axis == domain.time)[:3]
        figure.set_size_inches(12, 6.5 if domain.axes > 1 else 3)
        panel = figure.add_subplot(projection="3d" if len(shown) == 3 else None)
        self._draw_domain(panel, shown)
        for k, mark in enumerate(self.marks):
            rows = mark.x[shown] if domain.axes > 1 else [mark.x[0], np.full_like(mark.x[0], k + 1)]
            style: dict[str, Any] = {"marker": "o", "markersize": 9 if mark.is_sparse else 3}
            if mark.is_data:
                style = {"marker": "x", "markersize": 3, "zorder": 1.5}
            elif len(shown) == 3 and not mark.is_sparse:
                style["markersize"] = 1.5
            elif not mark.is_sparse:  # where two overlap, the earlier one shows around the later
                style["markersize"] = 7 - 5 * k / len(self.marks)
            panel.plot(*rows, linestyle="", color=f"C{k % 10}", clip_on=False, **style)
        labels = [_clipped(mark.label) for mark in self.marks[:_MOST_LISTED]]
        if labels:
            lines = panel.lines[: len(labels)]
            legend = figure.legend(lines, labels, loc="outside right center", frameon=False)
            for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
                text.set_parse_math(False)
                handle.set(markersize=7)  # type: ignore[union-attr]

    def _draw_domain(self, panel: "Axes", shown: list[int]) -> None:
        domain = self.problem.domain
        for axis, letter in zip(shown, "xyz", strict=False):
            limits = domain.low[axis], domain.high[axis]
            panel.set(**{f"{letter}label": self.problem.variables[axis], f"{letter}lim": limits})
        if len(shown) == 3:
            if domain.levels:
                inside = Place().sample(domain, _POINTS, 0).x[shown].numpy()
                panel.scatter(*inside, color=plots.GREY, marker=".", alpha=0.1)
            return
        grid = [np.linspace(*ends, _PIXELS) for ends in zip(domain.low, domain.high, strict=True)]
        inside = domain.holds(torch.from_numpy(mesh_points(grid).T.copy())).numpy()
        if len(shown) == 1:
            top = len(self.marks) + 1
            panel.fill_between(grid[0], 0, top, where=inside, color=_DOMAIN_COLOUR)
            panel.set(ylim=(top, 0), yticks=[])
            return
        picture = inside.reshape(_PIXELS, _PIXELS).transpose(shown[::-1]).astype(float)
        panel.contourf(grid[shown[0]], grid[shown[1]], picture, [0.5, 1.5], colors=_DOMAIN_COLOUR)
        if domain.time is None and 1 / 5 < domain.half[0] / domain.half[1] < 5:
            panel.set_aspect("equal")


def _marks(problem: Problem) -> list[Mark]:
    """One for each line of the spec, which may stand for several faces."""
    by_label: dict[str, list[Constraint]] = {}
    for number, part in enumerate(problem.of_kind("interface"), 1):
        by_label[f"jump {number} in the equations: the solution and its flux are continuous"] = [
            part
        ]
    for part in problem.conditions:
        place = part.equations[0].label.partition(": ")[0]
        equations = (equation.label.partition(": ")[2] for equation in part.equations)
        by_label.setdefault(f"{place}: {', '.join(equations)}", []).append(part)
    for part, points in zip(problem.of_kind("data"), problem.observations.values(), strict=True):
        by_label[f"{points.x.shape[1]:,} values of {part.equations[0].label}"] = [part]
    return [_mark(problem, label, parts) for label, parts in by_label.items()]


def _mark(problem: Problem, label: str, parts: list[Constraint]) -> Mark:
    x = []
    for part in parts:
        points = part.place.sample(problem.domain, _POINTS, 0)
        sides = part.sides(points, problem.domain) if part.periodic is not None else [points]
        x += [side.x for side in sides]
    is_sparse = all(part.place.dimension(problem.domain) == 0 for part in parts)
    return Mark(label, torch.cat(x, 1).numpy(), is_sparse, parts[0].kind == "data")


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
