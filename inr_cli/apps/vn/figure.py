"""The summary figure of a Vector Network: its atoms, their use, and the energy."""

import math
from typing import TYPE_CHECKING

import numpy as np

from inr_cli.apps.grids import grid
from inr_cli.apps.vn.fitted import FittedNetwork
from inr_cli.apps.vn.model import Array
from inr_cli.apps.vn.units import header_axis
from inr_cli.figures import plots
from inr_cli.loop import Stage

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

CURVES, PICTURES = (3, 5), (4, 16)  # rows and columns of atoms that are shown
MOST_NAMES, NAME_LENGTH = 20, 16  # of columns, under bars


def draw(
    figure: "Figure", stages: list[Stage], fitted: FittedNetwork, usage: Array, settling: Array
) -> None:
    """`usage` is the share of rows that use each atom; `settling` the energy after each sweep."""
    figure.set_size_inches(11, 7.2)
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=(1.8, 1))[:, 0]
    order = np.argsort(-usage, kind="stable")
    atoms = fitted.atoms()[order, : fitted.description.inputs]
    shape = fitted.description.row_shape
    if shape and min(shape[:2]) > 4 and shape[2:] in ((), (1,), (3,)):
        _draw_pictures(above.subplots(), atoms, shape)
    else:
        _draw_curves(above, atoms, order + 1, fitted)

    training, inference, use = below.subplots(1, 3)
    plots.convergence(training, stages)
    training.set(title="Energy while learning", yscale="linear")
    inference.plot(np.arange(1, len(settling) + 1), settling, color=plots.BLUE)
    inference.set(title="Energy of held-out rows as codes settle", xlabel="sweep")
    use.stairs(100 * np.sort(usage)[::-1], fill=True, color=plots.BLUE)
    use.set(title="Use of the atoms", xlabel="atom, by use", ylabel="% of rows")
    for axes in (inference, use):
        axes.grid(alpha=0.3)
        plots.despine(axes)


def _draw_pictures(axes: "Axes", atoms: Array, shape: tuple[int, ...]) -> None:
    rows, columns = PICTURES
    shown = atoms[: rows * columns]
    shown = shown / np.abs(shown).max(axis=1, keepdims=True).clip(1e-30)
    sheet = grid((1 + shown.reshape(len(shown), *shape[:2], -1)) / 2, columns)
    title = f"The {len(shown)} most used of {len(atoms)} atoms"
    plots.show(axes, sheet.squeeze(), title, cmap="RdBu_r", vmin=0, vmax=1)


def _draw_curves(
    figure: "SubFigure", atoms: Array, numbers: np.ndarray, fitted: FittedNetwork
) -> None:
    """Against the header's axis if it is one; as bars if the columns are a few named things."""
    names, inputs = fitted.description.columns, fitted.description.inputs
    background, scale = fitted.model.units[:, :inputs]
    axis = header_axis(names)
    positions, label = axis or (np.arange(1, inputs + 1), "column")
    as_bars = axis is None and names is not None and inputs <= MOST_NAMES
    standardized = np.ptp(scale) > 0
    curves = {"background": background} if background.any() and not standardized else {}
    shown = atoms[: math.prod(CURVES) - len(curves)] / scale
    curves |= {f"atom {number}": atom for number, atom in zip(numbers, shown, strict=False)}

    columns = min(CURVES[1], len(curves))
    panels = figure.subplots(math.ceil(len(curves) / columns), columns, squeeze=False).ravel()
    for index, (axes, (title, curve)) in enumerate(zip(panels, curves.items(), strict=False)):
        colour = plots.GREY if title == "background" else plots.BLUE
        if as_bars:
            axes.bar(positions, curve, color=colour)
        else:
            axes.plot(positions, curve, color=colour, linewidth=1)
        if title != "background":
            axes.axhline(0, color=plots.GREY, linewidth=0.4)
        axes.set_title(title, fontsize=8, pad=2)
        axes.set_yticks([])
        axes.tick_params(labelsize=7)
        axes.spines[["top", "right", "left"]].set_visible(False)
        if index + columns < len(curves):  # another panel lies below
            axes.tick_params(labelbottom=False)
        elif as_bars and names:
            short = [name[:NAME_LENGTH] for name in names]
            axes.set_xticks(positions, short, rotation=90, parse_math=False)
        else:
            axes.set_xlabel(label, fontsize=8, parse_math=False)
    for axes in panels[len(curves) :]:
        axes.remove()
    suffix = ", in standard deviations of each column" if standardized else ""
    figure.suptitle(f"The {len(shown)} most used of {len(atoms)} atoms{suffix}")
