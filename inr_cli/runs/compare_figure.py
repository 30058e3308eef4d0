"""A comparison's figure: the same crop from each model, above their convergence curves."""

import csv
import math
from itertools import cycle
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.formats.ownership import HISTORY
from inr_cli.runs import scores
from inr_cli.runs.compare_summary import Items, runs_by_input
from inr_cli.runs.setup import Run
from inr_cli.tasks.base import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_UNITS = ("seconds", "steps")
_POINTS = 300  # of a curve
_PANELS_IN_A_ROW, _PANELS_ALONE = 6, 3  # above the curves, and without them


def _scored_otherwise(run: Run) -> bool:
    """Than on what it was trained on. A curve's PSNR would then not be that of the titles."""
    report = run.report
    truth = report["request"]["settings"].get("truth")
    return bool(truth) or "restoration" in report or "held_out" in report["metrics"]


def _history(run: Run) -> tuple[str, np.ndarray]:
    """The name of the score, and the rows: seconds, steps, score. Steps count on across stages."""
    with (run.folder / HISTORY).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    shown = list(rows[0])[-1]
    shown = "loss" if shown.endswith("snr") and _scored_otherwise(run) else shown
    columns = ("seconds", "step", shown)
    history = np.array([[float(row[key] or "nan") for row in rows] for key in columns])
    restarts = np.diff(history[1]) < 0
    history[1, 1:] += np.cumsum(history[1, :-1] * restarts)
    return shown, history


def _curves(panels: list["Axes"], runs: list[Run], colour: Any) -> Any:
    """The median and the quartiles. A run that has stopped keeps its last score."""
    names, histories = zip(*map(_history, runs), strict=True)
    decibels = names[0].endswith("snr")
    label = "training loss" if names[0] == "loss" else scores.label(names[0])
    for axis, panel in enumerate(panels):
        clocks = [history[axis] for history in histories]
        x = np.linspace(min(c[0] for c in clocks), max(c[-1] for c in clocks), _POINTS)
        values = [np.interp(x, history[axis], history[2]) for history in histories]
        low, median, high = np.nanpercentile(values, [25, 50, 75], axis=0)
        (line,) = panel.plot(x, median, color=colour)
        panel.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        panel.set(xlabel=_UNITS[axis], yscale="linear" if decibels else "log")
        panel.set_ylabel(f"{label} (dB)" if decibels else label)
    return line


def _short(name: str, items: Items) -> str:
    """A plug-in's class alone, unless another model has that name too."""
    own = name.rpartition(":")[2]
    return own if sum(other.rpartition(":")[2] == own for other in items) == 1 else name


def _below(figure: Any, items: Items, runs: dict[str, list[Run]]) -> None:
    from matplotlib import colormaps

    colours = [colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2))]
    aimed = any(item.reached_target for each in items.values() for item in each)
    panels, lines = list(figure.subplots(1, 3 if aimed else 2)), []
    end = max(run.report["seconds"]["fit"] for each in runs.values() for run in each)
    for model, colour in zip(items, cycle(colours)):
        lines.append(_curves(panels[:2], runs[model], colour))
        if aimed:
            reached = (item.run for item in items[model] if item.run and item.reached_target)
            seconds = sorted(run.report["seconds"]["fit"] for run in reached)
            shares = 100 * np.array([*range(len(seconds) + 1), len(seconds)]) / len(items[model])
            panels[2].step([0, *seconds, max([end, *seconds])], shares, where="post", color=colour)
            panels[2].set(xlabel="seconds", ylabel="runs at the target (%)", ylim=(-3, 103))
    for panel in panels:
        panel.grid(alpha=0.3)
    legend = panels[-1].legend(
        lines,
        [_short(name, items) for name in items],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _drawings(task: Task, items: Items, first: Path) -> list[Any]:
    """Each model's first seed on the input `first`."""
    assert task.comparison is not None
    models = {}
    for name, each in items.items():
        request, run = next((i.request, i.run) for i in each if i.run and i.request.input == first)
        found = scores.flatten(run.report["metrics"])
        key = next((key for key in task.headline if found.get(key) is not None), None)
        title = _short(name, items) + (f", {scores.number(key, found[key])}" if key else "")
        models[title] = run.load("cpu", request.plugin)
    return resolve_name(task.comparison.panels)(first, request.resolved(), run.folder, models)


def _above(figure: Any, drawings: list[Any], columns: int) -> None:
    rows = math.ceil(len(drawings) / columns)
    for k, drawing in enumerate(drawings):
        drawing(panel := figure.add_subplot(rows, columns, k + 1))
        panel.title.set_parse_math(False)


def draw(figure: "Figure", task: Task, items: Items) -> None:
    by_input = runs_by_input(items)
    if not by_input:
        figure.text(0.5, 0.5, "No input has a result from every model.", ha="center")
        return
    drawings = _drawings(task, items, next(iter(by_input)))
    runs = {model: [run for each in by_input.values() for run in each[model]] for model in items}
    if max(run.report["steps"] for each in runs.values() for run in each) < 2:  # no curve to show
        figure.set_size_inches(13, 0.4 + 3.4 * math.ceil(len(drawings) / _PANELS_ALONE))
        return _above(figure, drawings, _PANELS_ALONE)
    rows = math.ceil(len(drawings) / _PANELS_IN_A_ROW)
    columns = math.ceil(len(drawings) / rows)
    height = rows * min(3.2, 13 / columns + 0.3)
    figure.set_size_inches(13, height + 4.2)
    halves = figure.add_gridspec(2, 1, height_ratios=[height, 3.8])
    above, below = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    _above(above, drawings, columns)
    _below(below, items, runs)
    if (count := len(next(iter(runs.values())))) > 1:
        below.supxlabel(f"The median and the quartiles of {count:,} runs.", fontsize=8)
