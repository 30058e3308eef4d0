"""The panels of summary.png that show how the solve went."""

from typing import TYPE_CHECKING

import numpy as np

from inr_cli.figures import plots
from inr_cli.tasks.pde.model import FittedConstant

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

_MOST_BARS, _MOST_CONSTANTS = 10, 6
_DECADES = 30.0  # a constant that moved by a larger factor gets a logarithmic axis


def residual_bars(panel: "Axes", residuals: dict[str, float], failed: bool) -> None:
    largest = set(sorted(residuals, key=lambda label: -residuals[label])[:_MOST_BARS])
    shown = {label: value for label, value in residuals.items() if label in largest}
    values = np.nan_to_num(list(shown.values()), nan=1, posinf=1).clip(1e-16)
    bars = panel.barh(
        range(len(shown)),
        values,
        0.6,
        log=True,
        color=plots.ORANGE if failed else plots.BLUE,
    )
    panel.bar_label(bars, [f"{value:.1e}" for value in shown.values()], padding=3, fontsize=8)
    labels = [label if len(label) <= 42 else label[:40] + "…" for label in shown]
    panel.set_yticks(range(len(shown)), labels, parse_math=False)
    panel.set(title="Relative residual on fresh points", ylim=(len(shown) - 0.4, -0.6))
    panel.set_xlim(values.min() / 30, max(1, values.max() * 30))
    plots.despine(panel)


def tiles(panel: "Axes", boxes: np.ndarray) -> None:
    """Boxes [tiles, low and high, 1 or 2 axes]. Along one axis, their widths are drawn."""
    from matplotlib.collections import PolyCollection

    if boxes.shape[2] == 1:
        low, high = boxes[:, :, 0].T
        panel.hlines(high - low, low, high, color=plots.BLUE)
        panel.plot((low + high) / 2, high - low, ".", color=plots.BLUE, markersize=4)
        panel.set(yscale="log", ylabel="width")
        return
    corners = boxes[:, [[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
    outlines = PolyCollection(
        list(corners), facecolors="none", edgecolors=plots.BLUE, linewidths=0.5
    )
    panel.add_collection(outlines)


def constants(
    band: "SubFigure", fitted: dict[str, FittedConstant], trace: list[list[float]]
) -> None:
    """Each constant from its first guess on, with two standard errors around its final value."""
    from matplotlib.ticker import MaxNLocator

    panels = band.subplots(1, min(len(fitted), _MOST_CONSTANTS), squeeze=False)[0]
    for panel, (name, final), values in zip(
        panels, fitted.items(), np.array(trace).T, strict=False
    ):
        std = np.inf if final.std is None else final.std
        panel.plot(values, ".-", color=plots.BLUE)
        if values.min() > 0 and values.max() > _DECADES * values.min():
            panel.set_yscale("log")
        panel.set_ylim(panel.get_ylim())
        panel.axhline(final.value, color=plots.GREY, linewidth=0.8)
        if final.std:
            panel.axhspan(
                final.value - 2 * std, final.value + 2 * std, color=plots.BLUE, alpha=0.15
            )
        panel.set(title=f"{name} = {final.text()}", xlabel="round of steps")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        plots.despine(panel)
