"""The rows, the fitted function, and its errors at held-out rows."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.figures import plots
from inr_cli.loop import Stage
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
    name, colours = model.signal.values[column], values[:_MOST_DOTS, column]
    points, size = points[:_MOST_DOTS], np.clip(8000 / len(colours), 1, 20)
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
    low, high = values[:, column].min(), values[:, column].max()
    surface = fitted.reshape(_SIDE, _SIDE).T
    drawn = axes.pcolormesh(*grid[:2], surface, vmin=low, vmax=high, rasterized=True)
    axes.contour(*grid[:2], surface, 12, colors="black", linewidths=0.3)
    _frame(axes, model, drawn, title)


def draw(
    model: PointsModel,
    points: np.ndarray,
    values: np.ndarray,
    held_values: np.ndarray,
    held_estimate: np.ndarray,
    figure: "Figure",
    stages: list[Stage],
) -> None:
    names = model.signal.values[:_MOST_COLUMNS]
    figure.set_size_inches(14, 0.7 + 3.5 * len(names))
    for k, (rows, fitted, errors) in enumerate(figure.subplots(len(names), 3, squeeze=False)):
        _rows(rows, model, points, values, k)
        _function(fitted, model, values, "fit", k)
        error = held_estimate[:, k] - held_values[:, k]
        errors.axhline(0, color="grey", linewidth=0.5)
        errors.scatter(held_values[:, k], error, 6, linewidths=0)
        title = f"{len(error):,} held-out rows: RMS error {np.sqrt(np.mean(error**2)):.3g}"
        _label(errors, [names[k], "fit less value"], title)


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, Any]
) -> list[plots.Drawing]:
    points, values = read_scattered(path, settings).usable()
    order = np.random.default_rng(0).permutation(len(points))
    first = next(iter(models.values()))
    rows = partial(_rows, model=first, points=points[order], values=values[order])
    return [rows, *(partial(_function, model=m, values=values, title=t) for t, m in models.items())]
