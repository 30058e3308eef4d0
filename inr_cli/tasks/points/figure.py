"""The rows, the fitted function, its uncertainty, and its errors at held-out rows."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.figures import plots
from inr_cli.loop import Stage
from inr_cli.tasks.points.column import ColumnFit
from inr_cli.tasks.points.model import PointsModel
from inr_cli.tasks.points.reading import read_scattered

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_DOTS, _MOST_COLUMNS = 20_000, 4
_SIDE = 200  # of a drawn surface, in points


def _label(axes: "Axes", names: list[str], title: str) -> None:
    axes.set(xlabel=names[0], ylabel=names[1], title=title)
    axes.locator_params(nbins=4)
    axes.ticklabel_format(useOffset=False, scilimits=(-4, 8))


def _frame(axes: "Axes", model: PointsModel, drawn: Any, title: str) -> None:
    """A map is drawn to scale, unless its sides are too unlike to share a unit."""
    (left, right), (bottom, top), *_ = model.signal.ranges
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_aspect("equal" if 1 / 3 < (right - left) / (top - bottom) < 3 else "auto")
    _label(axes, model.coordinates, title)
    plots.colour_bar(axes, drawn)


def _rows(
    axes: "Axes", model: PointsModel, points: np.ndarray, values: np.ndarray, column: int = 0
) -> None:
    shown = np.random.default_rng(0).permutation(len(values))[:_MOST_DOTS]
    name, colours = model.signal.values[column], values[shown]
    points, size = points[shown], np.clip(8000 / len(colours), 1, 20)
    if points.shape[1] == 1:
        axes.scatter(points, colours, s=size, c="grey", linewidths=0)
        _label(axes, [*model.coordinates, name], f"{len(values):,} rows")
        return
    drawn = axes.scatter(points[:, 0], points[:, 1], s=size, c=colours, linewidths=0)
    _frame(axes, model, drawn, f"{name}, at {len(values):,} rows")


def _function(
    axes: "Axes", model: PointsModel, values: np.ndarray, title: str, column: int = 0
) -> None:
    """Over the first two inputs, with any others at their middles."""
    count = len(model.coordinates)
    grid = model.grid(size=[10 * _SIDE] if count == 1 else [_SIDE, _SIDE, *[1] * (count - 2)])
    if count > 2:
        grid[2:] = np.mean(model.signal.ranges[2:], 1, keepdims=True)
        title += ", other inputs mid-range"
    fitted = model.on_grid(grid)[..., column]
    if count == 1:
        axes.plot(grid[0], fitted)
        _label(axes, [*model.coordinates, model.signal.values[column]], title)
        return
    low, high = values.min(), values.max()
    surface = fitted.reshape(_SIDE, _SIDE).T
    drawn = axes.pcolormesh(*grid[:2], surface, vmin=low, vmax=high, rasterized=True)
    axes.contour(*grid[:2], surface, 12, colors="black", linewidths=0.3)
    _frame(axes, model, drawn, title)


def _uncertainty(axes: "Axes", model: PointsModel, fit: ColumnFit, column: int) -> None:
    """With one input, as a band about the fit; and else as a map, cut as that of the fit is."""
    grid, title = model.signal.grid(), f"{fit.estimated_error:.3g} RMS in the rows' hull"
    if len(grid) == 1:
        fitted = model.on_grid(grid)[:, column]
        axes.fill_between(grid[0], fitted - 2 * fit.std, fitted + 2 * fit.std, alpha=0.4, lw=0)
        axes.plot(grid[0], fitted, linewidth=0.5)
        _label(axes, [*model.coordinates, model.signal.values[column]], f"fit ± 2 std\n{title}")
        return
    std = fit.std[(..., *(len(x) // 2 for x in grid[2:]))].T
    top = np.quantile(std, 0.98)  # the corners would leave all else black
    drawn = axes.pcolormesh(*grid[:2], std, vmin=0, vmax=top, cmap="magma", rasterized=True)
    _frame(axes, model, drawn, f"standard deviation\n{title}")


def _errors(axes: "Axes", fit: ColumnFit, name: str) -> None:
    values, errors = fit.held_out()
    axes.axhline(0, color="grey", linewidth=0.5)
    axes.scatter(values, errors, 6, linewidths=0)
    title = f"{len(values):,} places held out{' in blocks' if fit.folds.side else ''}"
    _label(axes, [name, "fit less value"], f"{title}\nRMS error {fit.mse(fit.misses) ** 0.5:.3g}")


def draw(model: PointsModel, fits: list[ColumnFit], figure: "Figure", stages: list[Stage]) -> None:
    fits = fits[:_MOST_COLUMNS]
    figure.set_size_inches(18, 0.9 + 3.5 * len(fits))
    panels = figure.subplots(len(fits), 4, squeeze=False)
    for k, (fit, (rows, fitted, spread, errors)) in enumerate(zip(fits, panels, strict=True)):
        _rows(rows, model, fit.points, fit.values, k)
        _function(fitted, model, fit.values, "fit", k)
        _uncertainty(spread, model, fit, k)
        _errors(errors, fit, model.signal.values[k])


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, Any]
) -> list[plots.Drawing]:
    points, values = read_scattered(path, settings).readings(0)
    rows = partial(_rows, model=next(iter(models.values())), points=points, values=values)
    return [rows, *(partial(_function, model=m, values=values, title=t) for t, m in models.items())]
