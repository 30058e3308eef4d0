"""A comparison's figure: the same crop from each model, above their convergence curves."""

import csv
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.formats.audio import read_audio
from inr_cli.runs import scores
from inr_cli.runs.run import Run
from inr_cli.tasks import plots
from inr_cli.tasks.image.figure import displayable
from inr_cli.tasks.image.job import read_picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_EXCERPT = 300  # samples


def _reference(path: Path, settings: Any, run: Run) -> dict[str, np.ndarray]:
    task = run.report["task"]
    if task == "image":
        return {"input": read_picture(path, settings).floats()}
    if task == "audio":
        return {"input": read_audio(path, settings.start, settings.duration).samples}
    return {"pixel TV": np.load(run.folder / "tv.npy")} if task == "ct" else {}


def _plane(values: np.ndarray) -> np.ndarray:
    """A PDE's first unknown, through the middle of any variables beyond two."""
    while values.ndim > 2:
        values = values[..., values.shape[-1] // 2]
    return values


def _crops(axes: list["Axes"], signals: dict[str, np.ndarray], task: str) -> None:
    """The crop is where the models differ most from the first signal."""
    first = next(iter(signals.values()))
    if task == "pde":
        for panel, (title, values) in zip(axes, signals.items(), strict=True):
            panel.plot(values) if values.ndim == 1 else plots.show(
                panel, values.T, title, cmap="RdBu_r", origin="lower", aspect="auto"
            )
            panel.set_title(title)
        return
    error = np.asarray(
        sum(np.abs(v - first.reshape(v.shape)) for v in signals.values() if v is not first)
    )
    if task == "audio":
        frame, channel = np.unravel_index(error.argmax(), error.shape)
        part = slice(max(0, int(frame) - _EXCERPT // 2), int(frame) + _EXCERPT // 2)
        for panel, (title, values) in zip(axes, signals.items(), strict=True):
            panel.plot(first[part, channel], color=plots.GREY, linewidth=2, alpha=0.5)
            panel.plot(values[part, channel], color=plots.BLUE, linewidth=0.8)
            panel.set(title=title, xticks=[], yticks=[])
        return
    crop = plots.busiest(np.atleast_3d(error).sum(2))
    low, high = float(first[crop].min()), float(first[crop].max())
    for panel, (title, values) in zip(axes, signals.items(), strict=True):
        shown = displayable(np.atleast_3d(values)[crop], low, (high - low) or 1)
        plots.show(panel, shown, title, vmin=0, vmax=1, interpolation="nearest")


def _curves(axes: list["Axes"], runs: dict[str, list[Run]]) -> None:
    from matplotlib import colormaps

    colours = [colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2))]
    for (model, each), colour in zip(runs.items(), colours, strict=False):
        for run in each:
            with (run.folder / "history.csv").open(encoding="utf-8") as file:
                rows = list(csv.DictReader(file))
            gauge = list(rows[0])[-1]
            values = [float(row[gauge] or "nan") for row in rows]
            style = {"label": model} if run is each[0] else {"alpha": 0.35}
            axes[0].plot([float(row["seconds"]) for row in rows], values, color=colour, **style)
            axes[1].plot([int(row["step"]) for row in rows], values, color=colour, **style)
    for panel, unit in zip(axes, ("seconds", "steps"), strict=True):
        decibels = gauge.endswith("snr")
        panel.set(
            xlabel=unit,
            ylabel=scores.label(gauge) + " (dB)" * decibels,
            yscale="linear" if decibels else "log",
        )
        panel.grid(alpha=0.3)
    axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def draw(figure: "Figure", path: Path, settings: Any, runs: dict[str, list[Run]]) -> None:
    some = next(iter(runs.values()))[0]
    task, signals = some.report["task"], _reference(path, settings, some)
    for model, (run, *_) in runs.items():
        found = run.report["metrics"]
        key = next((k for k in ("snr", "relative_l2", "psnr") if found.get(k) is not None), None)
        title = f"{model}, {scores.number(key, found[key])}" if key else model
        values = run.load("cpu").render()
        signals[title] = _plane(values[..., 0]) if task == "pde" else values
    rows = math.ceil(len(signals) / 6)
    columns = math.ceil(len(signals) / rows)
    height = rows * min(3.2, 13 / columns + 0.3)
    figure.set_size_inches(13, height + 4.2)
    halves = figure.add_gridspec(2, 1, height_ratios=[height, 3.8])
    above, below = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    panels = list(above.subplots(rows, columns, squeeze=False).flat)
    for spare in panels[len(signals) :]:
        spare.remove()
    _crops(panels[: len(signals)], signals, task)
    _curves(list(below.subplots(1, 2)), runs)
