"""The summary figure of a picture's fit."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.fields import filters
from inr_cli.fields.units import Units
from inr_cli.figures import plots
from inr_cli.figures.pictures import busiest, crops, displayable, scene_range, shrink, shrink_factor
from inr_cli.formats.images import read_image
from inr_cli.loop import Stage
from inr_cli.tasks.image.model import ImageModel, ImageSignal
from inr_cli.tasks.image.reading import read_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from inr_cli.restoring.grids import Degraded

_MISSING = (0.75, 0.25, 0.6)  # the colour of a missing pixel
_SIDE, _PITCH, _BOTTOM = 2.7, 2.85, 0.86  # inches: a panel's width, their spacing, the margin below
_ZOOM, _ZOOMED = 8, 24  # the factor, and the most pixels across


def draw(
    truth: np.ndarray,
    estimate: np.ndarray,
    model: ImageModel,
    scores: dict[str, float],
    figure: "Figure",
    stages: list[Stage],
) -> None:
    """In a batch of small pictures, drawing is most of the time. So the panels are placed by hand,
    in inches, and only the curve has axes: a set of them costs more than a picture."""
    height, width = truth.shape[:2]
    tall = _SIDE * min(max(height / width, 0.6), 1.4)
    signal, units, upper = model.signal, model.field.units, _BOTTOM + _SIDE + 0.45
    figure.set_layout_engine(None)
    figure.set_size_inches(13, upper + tall + 0.78)
    rows, columns = busiest(_detail(truth), _ZOOMED)
    side = rows.stop - rows.start
    zoom = np.atleast_3d(model.render(_ZOOM, crop=(columns.start, rows.start, side, side)))
    error = sum(np.abs(truth[..., c] - estimate[..., c]) for c in range(truth.shape[2]))
    error = shrink(np.asarray(error), shrink_factor(truth)) / truth.shape[2]
    top = float(np.quantile(error, 0.999)) or 1e-12
    quality = plots.decibels(scores["psnr"])
    quality += "" if math.isnan(scores["ssim"]) else f", SSIM {scores['ssim']:.4f}"
    low, span, given = signal.low, signal.span, f"Input, {width}×{height}"
    if any(units.bend):  # on a linear scale, only the brightest part would show
        truth, estimate, zoom = map(units.to_outputs, (truth, estimate, zoom))
        (low, span), given = scene_range(truth), f"{given}, on an arcsinh scale"
    panels = [
        (given, displayable(truth, low, span), "gray"),
        (f"Reconstruction\n{quality}", displayable(estimate, low, span), "gray"),
        ("Absolute error", error / top, "magma"),
    ]
    _row(
        figure,
        panels,
        np.array([width, height]) * min(_SIDE / width, tall / height),
        upper + tall / 2,
    )
    zooms = {
        f"Its busiest part, at {columns.start}, {rows.start}": truth[rows, columns]
        .repeat(_ZOOM, 0)
        .repeat(_ZOOM, 1),
        f"The model at {_ZOOM}×": zoom,
        f"Lanczos at {_ZOOM}×": _lanczos(truth, rows, columns),
    }
    panels = [(title, displayable(values, low, span), "gray") for title, values in zooms.items()]
    _row(figure, panels, np.array([_SIDE, _SIDE]), _BOTTOM + _SIDE / 2)
    _error_bar(figure, top, 8.58, upper, tall)
    box = [10.15, _BOTTOM, _SIDE, upper + tall - _BOTTOM]
    curve = figure.add_axes(tuple(box / np.tile(figure.get_size_inches(), 2)))
    plots.convergence(curve, stages)
    curve.locator_params(nbins=5)


def _detail(picture: np.ndarray) -> np.ndarray:
    """(H, W): the size of the steps to the next pixels."""
    grey = picture.mean(2, np.float64)
    return np.abs(np.diff(grey, axis=0, append=grey[-1:])) + np.abs(
        np.diff(grey, append=grey[:, -1:])
    )


def _lanczos(picture: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    for axis, part in enumerate((rows, columns)):
        positions = (np.arange(_ZOOM * part.start, _ZOOM * part.stop) + 0.5) / _ZOOM
        centres, matrix = filters.resampling(positions, 1, picture.shape[axis], filters.LOBES)
        picture = filters.along(matrix, picture.take(centres.astype(int), axis), axis)
    return picture


def _row(
    figure: "Figure", panels: list[tuple[str, np.ndarray, str]], size: np.ndarray, middle: float
) -> None:
    """Pictures with their titles and colour maps, of a size and about a height in inches."""
    for k, (title, picture, colours) in enumerate(panels):
        centre = np.array([0.1 + k * _PITCH + _SIDE / 2, middle])
        _place(figure, picture, colours, np.array([centre - size / 2, centre + size / 2]))
        x, y = centre[0], middle + size[1] / 2 + 0.08
        figure.text(
            x, y, title, ha="center", va="bottom", size=10, transform=figure.dpi_scale_trans
        )


def _place(figure: "Figure", picture: np.ndarray, colours: str, corners: np.ndarray) -> None:
    """A picture in 0..1 with a frame, between two corners in inches."""
    from matplotlib.image import BboxImage
    from matplotlib.patches import Rectangle
    from matplotlib.transforms import Bbox, TransformedBbox

    inches = figure.dpi_scale_trans
    box = TransformedBbox(Bbox(corners), inches)
    figure.add_artist(BboxImage(box, data=picture, cmap=colours, clim=(0, 1)))
    figure.add_artist(
        Rectangle(corners[0], *corners[1] - corners[0], fill=False, lw=0.5, transform=inches)
    )


def _error_bar(figure: "Figure", top: float, left: float, bottom: float, tall: float) -> None:
    """The colours of errors from 0 to `top`."""
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    inches, right = figure.dpi_scale_trans, left + 0.12
    corners = np.array([[left, bottom], [right, bottom + tall]])
    _place(figure, np.linspace(1, 0, 256)[:, None], "magma", corners)
    for value in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, top):
        if 0 <= value <= top:
            y = bottom + tall * value / top
            figure.add_artist(
                Line2D([right, right + 0.05], [y, y], c="k", lw=0.8, transform=inches)
            )
            figure.text(right + 0.1, y, f"{value:g}", va="center_baseline", transform=inches)


def draw_restored(
    data: "Degraded",
    results: dict[str, tuple[np.ndarray, dict[str, Any]]],
    truth: np.ndarray | None,
    signal: ImageSignal,
    units: Units,
    figure: "Figure",
    stages: list[Stage],
) -> None:
    """The input, the classical result, ours and the truth. Below: where the results differ most."""
    (other, _), (ours, _) = results.values()
    factor = len(ours) // len(data.values)
    given, missing = (a.repeat(factor, 0).repeat(factor, 1) for a in (data.values, data.missing))
    pictures = {f"Input, {data.values.shape[1]}×{len(data.values)}": given}
    for name, (values, scores) in results.items():
        quality = f"\n{plots.decibels(scores['psnr'])}" if truth is not None else ""
        pictures[name.replace("nl_", "non-local ").replace("_", " ") + quality] = values
    low, span = signal.low, signal.span
    if truth is not None:
        pictures["Truth"] = truth
    if any(units.bend):  # on a linear scale, only the brightest part would show
        pictures = {title: units.to_outputs(values) for title, values in pictures.items()}
        given, (low, span) = next(iter(pictures.values())), scene_range(units.to_outputs(ours))
    elif (low, span) != (0, 1):  # noise would take up the range
        low, span = float(ours.min()), float(np.ptp(ours)) or 1
    crop, wide = busiest(np.abs(ours - other).sum(2)), 12.6 / len(pictures)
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


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, Any]
) -> list[plots.Drawing]:
    renders = {title: model.render() for title, model in models.items()}
    given, factor = read_picture(path, settings).floats(), settings.upscale
    truth = {"truth": read_image(settings.truth).floats()} if settings.truth else {}
    return crops({**truth, "input": given.repeat(factor, 0).repeat(factor, 1), **renders})
