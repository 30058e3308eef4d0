"""The summary figure of a picture's fit."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.solvers.loop import Stage
from inr_cli.tasks import plots
from inr_cli.tasks.image.model import ImageSignal
from inr_cli.tasks.image.reading import read_picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from inr_cli.restoring.grids import Degraded

_MISSING = (0.75, 0.25, 0.6)  # the colour of a missing pixel
_SIDE, _PITCH = 2.7, 2.85  # inches: a panel's width, and from one to the next


def displayable(values: np.ndarray, low: float, span: float) -> np.ndarray:
    """Grey, RGB or RGBA in 0..1, at a size that suits a figure. Many bands show their mean."""
    shown = ((plots.shrink(values, plots.shrink_factor(values)) - low) / span).clip(0, 1)
    if shown.shape[2] == 2:
        return shown[..., [0, 0, 0, 1]]
    return shown if shown.shape[2] in (3, 4) else shown.mean(2)


def draw(
    truth: np.ndarray,
    estimate: np.ndarray,
    signal: ImageSignal,
    scores: dict[str, float],
    figure: "Figure",
    stages: list[Stage],
) -> None:
    """In a batch of small pictures, drawing is most of the time. So the panels are placed by hand,
    as a layout engine would draw twice, and the three pictures share one set of axes."""
    height, width = truth.shape[:2]
    tall = _SIDE * min(max(height / width, 0.6), 1.4)
    size = np.array([13, tall + 1.5])  # inches
    figure.set_layout_engine(None)
    figure.set_size_inches(*size)

    def at(left: float, across: float) -> "Axes":
        return figure.add_axes(tuple(np.array([left, 0.72, across, tall]) / np.tile(size, 2)))

    row, bar, curve = at(0.1, 3 * _PITCH), at(8.58, 0.12), at(10.15, _SIDE)
    error = sum(np.abs(truth[..., c] - estimate[..., c]) for c in range(truth.shape[2]))
    error = plots.shrink(np.asarray(error), plots.shrink_factor(truth)) / truth.shape[2]
    quality = plots.level(scores["psnr"])
    quality += "" if math.isnan(scores["ssim"]) else f", SSIM {scores['ssim']:.4f}"
    panels = [
        (f"Input, {width}×{height}", displayable(truth, signal.low, signal.span), "gray", 1.0),
        (f"Reconstruction\n{quality}", displayable(estimate, signal.low, signal.span), "gray", 1.0),
        ("Absolute error", error, "magma", float(np.quantile(error, 0.999)) or 1e-12),
    ]
    half = np.array([width, height]) * min(_SIDE / width, tall / height) / 2
    for k, (title, picture, colours, top) in enumerate(panels):
        middle = np.array([k * _PITCH + _SIDE / 2, tall / 2])
        (left, bottom), (right, upper) = middle - half, middle + half
        drawn = row.imshow(picture, colours, vmin=0, vmax=top, extent=(left, right, bottom, upper))
        row.fill(
            [left, right, right, left],
            [bottom, bottom, upper, upper],
            fill=False,
            lw=0.5,
            clip_on=False,
        )
        row.text(middle[0], upper + 0.08, title, ha="center", va="bottom", fontsize=10)
    row.set(xlim=(0, 3 * _PITCH), ylim=(0, tall))
    row.set_axis_off()
    figure.colorbar(drawn, cax=bar, format="%.2g")
    bar.locator_params(nbins=4)
    plots.convergence(curve, stages)
    curve.locator_params(nbins=5)


def draw_restored(
    data: "Degraded",
    results: dict[str, tuple[np.ndarray, dict[str, Any]]],
    truth: np.ndarray | None,
    signal: ImageSignal,
    figure: "Figure",
    stages: list[Stage],
) -> None:
    """The input, the classical result, ours and the truth. Below: where the results differ most."""
    (other, _), (ours, _) = results.values()
    factor = len(ours) // len(data.values)
    given, missing = (a.repeat(factor, 0).repeat(factor, 1) for a in (data.values, data.missing))
    pictures = {f"Input, {data.values.shape[1]}×{len(data.values)}": given}
    for name, (values, scores) in results.items():
        quality = f"\n{plots.level(scores['psnr'])}" if truth is not None else ""
        pictures[name.replace("nl_", "non-local ").replace("_", " ") + quality] = values
    low, span = signal.low, signal.span
    if truth is not None:
        pictures["Truth"] = truth
    if (low, span) != (0, 1):  # noise would take up the range
        low, span = float(ours.min()), float(np.ptp(ours)) or 1
    crop, wide = plots.busiest(np.abs(ours - other).sum(2)), 12.6 / len(pictures)
    tall = wide * min(max(ours.shape[0] / ours.shape[1], 0.4), 1.4)
    figure.set_size_inches(13, tall + wide + 1.3)
    panels = figure.subplots(2, len(pictures), height_ratios=[tall, wide])
    for (whole, detail), (title, values) in zip(panels.T, pictures.items(), strict=True):
        for axes, part, text in ((whole, np.s_[:, :], title), (detail, crop, "")):
            shown = displayable(values[part], low, span)
            style: dict[str, Any] = {"interpolation": "nearest"} if axes is detail else {}
            plots.show(axes, shown, text, vmin=0, vmax=1, **style)
            if values is given and missing.any():
                share = displayable(missing[part].max(2, keepdims=True), 0, 1)
                axes.imshow(np.dstack([*np.multiply.outer(_MISSING, share**0), share]), **style)


def crops(pictures: dict[str, np.ndarray]) -> list[plots.Drawing]:
    """The same crop of each picture, where the others differ most from the first."""
    first, *others = map(np.atleast_3d, pictures.values())
    crop = plots.busiest(np.sum([np.abs(other - first).sum(2) for other in others], axis=0))
    low, span = float(first[crop].min()), float(np.ptp(first[crop])) or 1
    show = partial(plots.show, vmin=0, vmax=1, interpolation="nearest")
    return [
        partial(show, image=displayable(np.atleast_3d(values)[crop], low, span), title=title)
        for title, values in pictures.items()
    ]


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, Any]
) -> list[plots.Drawing]:
    renders = {title: model.render() for title, model in models.items()}
    given, factor = read_picture(path, settings).floats(), settings.upscale
    return crops({"input": given.repeat(factor, 0).repeat(factor, 1), **renders})
