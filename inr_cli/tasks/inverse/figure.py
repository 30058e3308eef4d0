"""The summary figure of an inverse problem."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.figures import plots
from inr_cli.figures.pictures import busiest, crops, displayable
from inr_cli.formats.arrays import read_npy
from inr_cli.loop import Stage
from inr_cli.tasks.inverse.model import InverseModel
from inr_cli.tasks.inverse.reading import read_truth

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def like(truth: np.ndarray, result: np.ndarray) -> np.ndarray:
    """A complex result as a real truth has it: its magnitude, at the least-squares scale."""
    if np.iscomplexobj(truth) or not np.iscomplexobj(result):
        return result
    size = np.abs(result).astype(np.float64)
    return size * (np.vdot(size, truth) / (np.vdot(size, size) or 1))


def grey_range(values: np.ndarray) -> tuple[float, float]:
    """Black, and the span up to white, without outliers."""
    low, high = map(float, np.nan_to_num(np.quantile(values, [0.001, 0.999])))
    return low, (high - low) or abs(low) or 1.0


def section(model: InverseModel, array: np.ndarray) -> np.ndarray:
    """[*at most two axes, 1 or 3 channels] of real values, through the middle of any others."""
    values = np.abs(array) if np.iscomplexobj(array) else array
    values = values if model.signal.channel_axis else values[..., None]
    while values.ndim > 3:
        values = values[len(values) // 2]
    return values if values.shape[-1] == 3 else values.mean(-1, keepdims=True)


def _sections(
    model: InverseModel, results: dict[str, np.ndarray], truth: np.ndarray | None
) -> dict[str, np.ndarray]:
    if truth is not None:
        results = {"truth": truth} | {title: like(truth, x) for title, x in results.items()}
    return {title: section(model, array) for title, array in results.items()}


def _line(values: np.ndarray, title: str, axes: "Axes") -> None:
    axes.plot(values, linewidth=0.8)
    axes.set_title(title)


def draw(
    model: InverseModel,
    results: dict[str, tuple[np.ndarray, dict[str, Any]]],
    truth: np.ndarray | None,
    figure: "Figure",
    stages: list[Stage],
) -> None:
    """The truth, the solution on pixels and ours. Below: where the last two differ most."""
    titled = {
        name + (f"\n{plots.decibels(scores['psnr'])}" if "psnr" in scores else ""): array
        for name, (array, scores) in results.items()
    }
    views = _sections(model, titled, truth)
    first, (pixels, ours) = next(iter(views.values())), list(views.values())[-2:]
    rows = first.ndim - 1
    figure.set_size_inches(13, 1.2 + 3.1 * rows)
    grid = figure.add_gridspec(rows, len(views) + 1)
    low, span = grey_range(first)
    for k, (title, values) in enumerate(views.items()):
        axes = figure.add_subplot(grid[0, k])
        if rows == 1:
            _line(values, title, axes)
        else:
            detail = values[busiest(np.abs(ours - pixels).sum(2))]
            show = partial(plots.show, vmin=0, vmax=1, interpolation="nearest")
            plots.show(axes, displayable(values, low, span), title, vmin=0, vmax=1)
            show(figure.add_subplot(grid[1, k]), displayable(detail, low, span), "")
        axes.title.set_parse_math(False)
    plots.convergence(figure.add_subplot(grid[:, -1]), stages)


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, InverseModel]
) -> list[plots.Drawing]:
    results = {"pixels": read_npy(folder / "pixels.npy", complex_too=True)}
    truth = settings.truth and read_truth(settings.truth, results["pixels"].shape)
    results |= {title: model.render() for title, model in models.items()}
    views = _sections(next(iter(models.values())), results, truth)
    if next(iter(views.values())).ndim == 3:
        return crops(views)
    return [partial(_line, values, title) for title, values in views.items()]
