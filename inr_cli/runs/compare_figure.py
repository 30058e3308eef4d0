"""A comparison's figure: the same crop from each model, above their convergence curves."""

import csv
import math
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from inr_cli.runs import scores
from inr_cli.runs.setup import Run
from inr_cli.tasks.base import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _curves(axes: list["Axes"], runs: dict[str, list[Run]]) -> None:
    from matplotlib import colormaps

    colours = [colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2))]
    for (model, each), colour in zip(runs.items(), colours, strict=False):
        for run in each:
            with (run.folder / "history.csv").open(encoding="utf-8") as file:
                rows = list(csv.DictReader(file))
            shown = list(rows[0])[-1]
            values = [float(row[shown] or "nan") for row in rows]
            style = {"label": model} if run is each[0] else {"alpha": 0.35}
            axes[0].plot([float(row["seconds"]) for row in rows], values, color=colour, **style)
            axes[1].plot([int(row["step"]) for row in rows], values, color=colour, **style)
    for panel, unit in zip(axes, ("seconds", "steps"), strict=True):
        decibels = shown.endswith("snr")
        panel.set(
            xlabel=unit,
            ylabel=scores.label(shown) + " (dB)" * decibels,
            yscale="linear" if decibels else "log",
        )
        panel.grid(alpha=0.3)
    axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def draw(
    figure: "Figure", task: Task, path: Path, settings: Any, runs: dict[str, list[Run]]
) -> None:
    assert task.comparison is not None
    models = {}
    for name, (run, *_) in runs.items():
        found = run.report["metrics"]
        key = next((key for key in task.headline if found.get(key) is not None), None)
        models[f"{name}, {scores.number(key, found[key])}" if key else name] = run.load("cpu")
    drawings = resolve_name(task.comparison.panels)(path, settings, run.folder, models)
    rows = math.ceil(len(drawings) / 6)
    columns = math.ceil(len(drawings) / rows)
    height = rows * min(3.2, 13 / columns + 0.3)
    figure.set_size_inches(13, height + 4.2)
    halves = figure.add_gridspec(2, 1, height_ratios=[height, 3.8])
    above, below = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    panels = list(above.subplots(rows, columns, squeeze=False).flat)
    for spare in panels[len(drawings) :]:
        spare.remove()
    for panel, drawing in zip(panels, drawings, strict=False):
        drawing(panel)
    _curves(list(below.subplots(1, 2)), runs)
