"""Colours, a picture's panel and the convergence curve."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.loop import Stage

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Drawing = Callable[["Axes"], Any]  # fills one panel

BLUE, ORANGE, GREY = "#2166ac", "#d6604d", "#777777"


def show(axes: "Axes", image: np.ndarray, title: str, bar: bool = False, **style: Any) -> None:
    """A picture without ticks, and with a colour bar if asked."""
    drawn = axes.imshow(image, **{"cmap": "gray", "interpolation": "antialiased", **style})
    axes.set_title(title, y=1)  # a title that is left to find its place measures every tick
    axes.set(xticks=[], yticks=[])
    if bar:
        colour_bar(axes, drawn)


def colour_bar(axes: "Axes", drawn: Any) -> None:
    bar = axes.figure.colorbar(drawn, cax=axes.inset_axes((1.03, 0, 0.045, 1)), format="%g")
    bar.ax.tick_params(labelsize=8)


def despine(axes: "Axes") -> None:
    axes.spines[["top", "right"]].set_visible(False)


def convergence(axes: "Axes", stages: list[Stage]) -> None:
    """The loss against time. Stages follow each other, and should show it in the same way."""
    elapsed, display = 0.0, stages[-1].display
    for stage in stages:
        _, seconds, losses = zip(*stage.outcome.history, strict=True)
        values = np.array([stage.display.value(loss) for loss in losses])
        values[~np.isfinite(values) | ((values <= 0) & (display.power is None))] = np.nan
        marker = "." if len(values) < 40 else None
        axes.plot(elapsed + np.array(seconds), values, color=BLUE, marker=marker)
        elapsed += stage.outcome.seconds
        if display.power is None and np.isfinite(values).any():
            axes.set_yscale("log")
    unit = "" if display.power is None else " (dB)"
    axes.set_title("Convergence", y=1)
    axes.set(xlabel="seconds", ylabel=display.label + unit)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    despine(axes)


def decibels(value: float) -> str:
    """For a title."""
    if math.isnan(value):
        return "undefined"
    return "exact" if value == math.inf else f"{value:.1f} dB"
