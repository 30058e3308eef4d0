"""The summary figure of a set's fit."""

from typing import TYPE_CHECKING

import numpy as np

from inr_cli.figures import plots
from inr_cli.figures.pictures import displayable
from inr_cli.loop import Stage
from inr_cli.tasks.dataset.model import DatasetModel
from inr_cli.tasks.dataset.reading import Pictures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 7


def draw(
    pictures: Pictures, model: DatasetModel, psnr: np.ndarray, figure: "Figure", _: list[Stage]
) -> None:
    """Pictures from the worst fit to the best, above their networks, and all the scores."""
    ranks = np.linspace(0, len(psnr) - 1, min(_SHOWN, len(psnr))).round().astype(int)
    figure.set_size_inches(13, 4.2)
    grid = figure.add_gridspec(2, len(ranks) + 1, width_ratios=[1] * len(ranks) + [2.2])
    for column, row in enumerate(psnr.argsort()[ranks]):
        item = model.items[row]
        panels = {
            f"Item {item}": pictures.read([item])[0],
            plots.decibels(psnr[row]): np.atleast_3d(model.item(item).render()),
        }
        for line, (title, values) in enumerate(panels.items()):
            shown = displayable(values, pictures.signal.low, pictures.signal.span)
            plots.show(figure.add_subplot(grid[line, column]), shown, title, vmin=0, vmax=1)
    axes = figure.add_subplot(grid[:, -1])
    axes.hist(psnr[np.isfinite(psnr)], bins=30, color=plots.BLUE)
    axes.set(xlabel="PSNR (dB)", ylabel="pictures")
    plots.despine(axes)
