"""summary.png: a row for each unknown, and then the residual, the convergence and any constants."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.equations.outputs import Outputs
from inr_cli.equations.places import mesh_points
from inr_cli.equations.problem import Problem
from inr_cli.equations.spec import read_spec
from inr_cli.fields.boxes import Boxes
from inr_cli.figures import plots
from inr_cli.loop import Stage
from inr_cli.tasks.pde.model import PdeModel
from inr_cli.tasks.pde.panels import constants, residual_bars, tiles
from inr_cli.tasks.pde.truth import Truth, exact_at, find_truth

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_MOST_ROWS = 4
_BOTH_SIGNS = 0.2  # the smaller extreme, as a share of the larger
_MOST_DOTS = 2000  # of the data
_TITLE_WIDTH = 42  # in letters
_TIME_SHARES = (0, 0.2, 0.45, 0.7, 1)
_SLICE_POINTS = 161
_SHARES = (0.1, 0.45, 0.85)  # of a range; off the middle, where many solutions vanish


@dataclass
class Plane:
    """Values on a grid in which all but one or two variables are fixed."""

    grid: list[np.ndarray]
    values: np.ndarray  # (*lengths, unknowns)


@dataclass
class Summary:
    problem: Problem
    model: PdeModel
    truth: Truth | None
    estimate: np.ndarray | None  # at the truth's points
    residuals: dict[str, float]
    failed: bool
    trace: list[list[float]]  # the fitted constants, at the start and after each round
    outputs: Outputs

    @property
    def shown(self) -> list[int]:
        """The axes of a panel: t and x, or else the first variables of space."""
        time, axes = self.problem.domain.time, range(self.problem.domain.axes)
        space = [axis for axis in self.problem.differentiated if axis != time]
        first = space if len(space) > 1 or time is None else [time, *space]
        return [*first, *(axis for axis in axes if axis not in first)][:2]

    def draw(self, figure: "Figure", stages: list[Stage]) -> None:
        rows = min(len(self.problem.unknowns), _MOST_ROWS)
        sliced = self.problem.domain.axes > 2
        per_unknown = 2 if sliced and self.truth else 1
        measured = bool(self.problem.observations) and self.problem.domain.axes > 1
        columns = (3 if sliced else 1 + (len(self.shown) == 2) + bool(self.truth)) + measured
        derived = self.outputs.field_names[:_MOST_ROWS]
        heights = [
            rows * per_unknown,
            *[1] * bool(derived),
            1,
            *[0.8] * bool(self.problem.parameters),
        ]
        figure.set_size_inches(13, (3.3 if len(self.shown) == 2 else 2.6) * sum(heights) + 0.3)
        bands = figure.add_gridspec(len(heights), 1, height_ratios=heights)
        top, *below = (figure.add_subfigure(bands[k]) for k in range(len(heights)))
        panels = top.subplots(rows * per_unknown, columns, squeeze=False)
        planes = [self._plane(share) for share in (_SHARES if sliced else _SHARES[:1])]
        for unknown, block in enumerate(panels.reshape(rows, per_unknown, -1)):
            self._draw_unknown(unknown, list(block[:, : columns - measured].flat), planes)
            if measured:
                self._draw_data(list(block[:, -1]), unknown)
        if derived:
            self._draw_outputs(below.pop(0), derived, planes[len(planes) // 2].grid)
        (bottom, *last), layout = below, self.model.field.layout
        *first, bars, curve = bottom.subplots(1, 2 + isinstance(layout, Boxes))
        if isinstance(layout, Boxes):
            self._draw_tiles(first[0], layout, planes[len(planes) // 2])
        residual_bars(bars, self.residuals, self.failed)
        plots.convergence(curve, stages)
        for band in last:
            constants(band, self.model.signal.parameters, self.trace)

    def _draw_outputs(self, band: "SubFigure", names: list[str], grid: list[np.ndarray]) -> None:
        fields = self.outputs.on_grid(grid)
        for panel, name in zip(band.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            is_complex = np.iscomplexobj(fields[name])
            values = np.abs(fields[name]) if is_complex else fields[name]
            self._show(panel, grid, values, f"|{name}|" if is_complex else name, _style(values))

    def _draw_tiles(self, panel: "Axes", layout: Boxes, plane: Plane) -> None:
        """Those that the plane passes through, over the domain in grey."""
        domain = self.problem.domain
        boxes = domain.low + layout.boxes[:, :, : domain.axes] * domain.lengths
        for axis in set(range(domain.axes)) - set(self.shown):
            boxes = boxes[
                (boxes[:, 0, axis] <= plane.grid[axis]) & (plane.grid[axis] < boxes[:, 1, axis])
            ]
        if domain.levels and domain.axes > 1:
            inside = np.moveaxis(np.isfinite(plane.values[..., 0]), self.shown[::-1], (0, 1))
            across, up = (plane.grid[axis] for axis in self.shown)
            panel.contourf(across, up, inside.reshape(len(up), -1), [0.5, 1.5], colors="0.92")
        tiles(panel, boxes[:, :, self.shown])
        self._label(panel, f"{layout.networks:,} tile{'s' * (layout.networks > 1)}", plane.grid)

    def _plane(self, share: float) -> Plane:
        ranges, count = self.model.signal.ranges, self.problem.domain.axes
        points = {1: 1001, 2: 401}.get(count, _SLICE_POINTS)
        grid = [
            np.linspace(low, high, points)
            if axis in self.shown
            else np.array([low + share * (high - low)])
            for axis, (low, high) in enumerate(ranges)
        ]
        return Plane(grid, self.model.on_grid(grid))

    def _draw_unknown(self, unknown: int, panels: list["Axes"], planes: list[Plane]) -> None:
        name, first = self.problem.unknowns[unknown], panels[0]
        style = _style(np.stack([plane.values[..., unknown] for plane in planes]))
        for plane in planes:
            title = f"{name} (not solved)" if self.failed else name
            self._show(panels.pop(0), plane.grid, plane.values[..., unknown], title, style)
        if self.problem.domain.axes == 1 and unknown in self.problem.observations:
            data = self.problem.observations[unknown]
            first.plot(data.x[0], data.measured[0], ".", color=plots.ORANGE, label="data")
            first.legend(fontsize=8)
        if self.problem.domain.axes == 2:
            self._profiles(panels.pop(0), planes[0], unknown)
        for panel, plane in zip(panels, planes, strict=False):
            if self.truth and unknown in self.truth.unknowns:
                self._error(panel, plane, unknown, self.truth)
            else:
                panel.set_axis_off()

    def _draw_data(self, panels: list["Axes"], unknown: int) -> None:
        """With two variables, the data as a map. With more, the data against the fit."""
        data, name = self.problem.observations.get(unknown), self.problem.unknowns[unknown]
        for panel in panels[1:] if data else panels:
            panel.set_axis_off()
        if data is None:
            return
        few, panel = (
            data.take(slice(None, None, 1 + data.x.shape[1] // (_MOST_DOTS + 1))),
            panels[0],
        )
        points, values = few.x.T.numpy(), few.measured[0].numpy()
        if self.problem.domain.axes == 2:
            across, up = points[:, self.shown].T
            drawn = panel.scatter(across, up, c=values, s=9, **_style(values))
            plots.colour_bar(panel, drawn)
            self._label(panel, f"data for {name}", [])
        else:
            inside = points.clip(self.problem.domain.low, self.problem.domain.high)
            panel.axline((values[0], values[0]), slope=1, color=plots.GREY, linewidth=0.8)
            panel.plot(values, self.model.at(inside)[:, unknown], ".", color=plots.ORANGE)
            panel.set(title=f"{name} at the data's points", xlabel="data", ylabel="fit")

    def _error(self, panel: "Axes", plane: Plane, unknown: int, truth: Truth) -> None:
        title, column = (
            f"{self.problem.unknowns[unknown]} − {truth.name}",
            truth.unknowns.index(unknown),
        )
        grid = plane.grid
        if truth.name == "exact":
            found = plane.values[..., unknown]
            error = found - exact_at(self.problem, mesh_points(grid))[:, column].reshape(
                found.shape
            )
        else:
            assert self.estimate is not None
            error = self.estimate[:, unknown] - truth.values[:, column]
            if truth.grid is None:
                return self._scatter(panel, truth.points, error, title, grid)
            nearest = [
                np.arange(len(own))
                if axis in self.shown
                else np.abs(own - grid[axis]).argmin(keepdims=True)
                for axis, own in enumerate(truth.grid)
            ]
            error = error.reshape(*map(len, truth.grid))[np.ix_(*nearest)]
            grid = [own[index] for own, index in zip(truth.grid, nearest, strict=True)]
        self._show(panel, grid, error, title, _diverging(_finite_range(np.abs(error))[1]))

    def _show(
        self,
        panel: "Axes",
        grid: list[np.ndarray],
        values: np.ndarray,
        title: str,
        style: dict[str, Any],
    ) -> None:
        across, *up = self.shown
        if up:
            picture = np.moveaxis(values, (*up, across), (0, 1)).reshape(-1, len(grid[across]))
            drawn = panel.pcolormesh(grid[across], grid[up[0]], picture, shading="nearest", **style)
            plots.colour_bar(panel, drawn)
        else:
            panel.plot(grid[across], values, color=plots.BLUE)
            panel.grid(alpha=0.3)
        self._label(panel, title, grid)

    def _scatter(
        self,
        panel: "Axes",
        points: np.ndarray,
        error: np.ndarray,
        title: str,
        grid: list[np.ndarray],
    ) -> None:
        """A reference that is a list of points. A slice shows those near it."""
        near = np.isfinite(error)
        for axis in set(range(len(grid))) - set(self.shown):
            near &= np.abs(points[:, axis] - grid[axis]) <= 0.2 * self.problem.domain.half[axis]
        chosen = np.flatnonzero(near)[:: 1 + int(near.sum()) // 50_000]
        style = _diverging(_finite_range(np.abs(error))[1])
        across, up = points[chosen][:, self.shown].T
        drawn = panel.scatter(across, up, c=error[chosen], s=6, **style)
        plots.colour_bar(panel, drawn)
        self._label(panel, title, grid)

    def _label(self, panel: "Axes", title: str, grid: list[np.ndarray]) -> None:
        names, domain = self.problem.variables, self.problem.domain
        fixed = [
            f"{names[k]}\xa0=\xa0{x[0]:.3g}" for k, x in enumerate(grid) if k not in self.shown
        ]
        panel.set_title(fill(f"{title} at {', '.join(fixed)}" if fixed else title, _TITLE_WIDTH))
        for axis, letter in zip(self.shown, "xy", strict=False):
            panel.set(
                **{
                    f"{letter}label": names[axis],
                    f"{letter}lim": (domain.low[axis], domain.high[axis]),
                }
            )
        lengths = [domain.half[axis] for axis in self.shown if axis != domain.time]
        if len(lengths) == 2 and 1 / 3 < lengths[0] / lengths[1] < 3:
            panel.set_aspect("equal")

    def _profiles(self, panel: "Axes", plane: Plane, unknown: int) -> None:
        """Curves along one variable, at several values of t or of the second variable."""
        time, names = self.problem.domain.time, self.problem.variables
        fixed = self.shown[1] if time is None or len(self.problem.differentiated) < 2 else time
        shares = _TIME_SHARES if fixed == time else _SHARES
        for share in shares:
            index = round(share * (len(plane.grid[fixed]) - 1))
            label = f"{names[fixed]} = {plane.grid[fixed][index]:.3g}"
            panel.plot(
                plane.grid[1 - fixed], plane.values[..., unknown].take(index, fixed), label=label
            )
        panel.set(
            title=f"{self.problem.unknowns[unknown]} along {names[1 - fixed]}",
            xlabel=names[1 - fixed],
        )
        panel.legend(fontsize=7, framealpha=0.6)
        panel.grid(alpha=0.3)


def _finite_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _style(values: np.ndarray) -> dict[str, Any]:
    """Values of both signs get colours that are white at 0."""
    low, high = _finite_range(values)
    signed = low < -_BOTH_SIGNS * high and high > -_BOTH_SIGNS * low
    return _diverging(max(-low, high)) if signed else {"vmin": low, "vmax": high}


def _diverging(largest: float) -> dict[str, Any]:
    return {"cmap": "RdBu_r", "vmin": -(largest or 1), "vmax": largest or 1}


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, PdeModel]
) -> list[plots.Drawing]:
    """Each model's first unknown, through the middle of any variables beyond two."""

    def show(title: str, values: np.ndarray, axes: "Axes") -> None:
        while values.ndim > 2:
            values = values[..., values.shape[-1] // 2]
        if values.ndim == 1:
            axes.plot(values)
            axes.set_title(title)
        else:
            plots.show(axes, values.T, title, cmap="RdBu_r", origin="lower", aspect="auto")

    problem, grid = read_spec(path), next(iter(models.values())).grid()
    shown = {title: model.on_grid(grid)[..., 0] for title, model in models.items()}
    truth = find_truth(problem, Path(settings.reference) if settings.reference else None)
    if truth and 0 in truth.unknowns:
        first, column = next(iter(shown.values())), truth.unknowns.index(0)
        if truth.name == "exact":
            exact = exact_at(problem, mesh_points(grid))[:, column].reshape(first.shape)
            shown = {"exact": np.where(np.isnan(first), np.nan, exact)} | shown
        elif truth.grid:
            shown = {"reference": truth.values[:, column].reshape(*map(len, truth.grid))} | shown
    return [partial(show, *named) for named in shown.items()]
