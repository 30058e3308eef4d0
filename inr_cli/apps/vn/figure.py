"""The summary figure of a Vector Network: its atoms, their use, and the energy."""

from typing import TYPE_CHECKING

import numpy as np

from inr_cli.apps.grids import grid
from inr_cli.apps.vn.fitted import FittedNetwork
from inr_cli.apps.vn.model import Array
from inr_cli.solvers.loop import Stage
from inr_cli.tasks import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CURVES, PICTURES = (4, 8), (4, 16)  # rows and columns of atoms that are shown


def draw(
    figure: "Figure", stages: list[Stage], fitted: FittedNetwork, usage: Array, settling: Array
) -> None:
    """`usage` is the share of rows that use each atom; `settling` the energy after each sweep."""
    figure.set_size_inches(11, 6.4)
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=(1.3, 1))[:, 0]
    atoms = fitted.atoms()[np.argsort(-usage, kind="stable"), : fitted.description.inputs]
    _draw_atoms(above.subplots(), atoms, fitted.description.row_shape)

    training, inference, use = below.subplots(1, 3)
    plots.convergence(training, stages)
    training.set(title="Energy while learning", yscale="linear")
    inference.plot(np.arange(1, len(settling) + 1), settling, color=plots.BLUE)
    inference.set(title="Energy of held-out rows as codes settle", xlabel="sweep")
    use.stairs(100 * np.sort(usage)[::-1], fill=True, color=plots.BLUE)
    use.set(title="Use of the atoms", xlabel="atom, by use", ylabel="% of rows")
    for axes in (inference, use):
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)


def _draw_atoms(axes: "Axes", atoms: Array, shape: tuple[int, ...] | None) -> None:
    is_picture = shape is not None and min(shape[:2]) > 4 and shape[2:] in ((), (1,), (3,))
    rows, columns = PICTURES if is_picture else CURVES
    shown = atoms[: rows * columns]
    shown = shown / np.abs(shown).max(axis=1, keepdims=True).clip(1e-30)
    title = f"The {len(shown)} most used of {len(atoms)} atoms"
    if shape and is_picture:
        sheet = grid((1 + shown.reshape(len(shown), *shape[:2], -1)) / 2, columns)
        plots.show(axes, sheet.squeeze(), title, cmap="RdBu_r", vmin=0, vmax=1)
        return
    across = np.linspace(0, 0.9, shown.shape[1])
    for index, atom in enumerate(shown):
        row, column = divmod(index, columns)
        axes.plot([column, column + 0.9], [-row, -row], color=plots.GREY, linewidth=0.4)
        axes.plot(column + across, 0.43 * atom - row, color=plots.BLUE, linewidth=1)
    axes.set_title(title)
    axes.margins(0.01)
    axes.axis("off")
