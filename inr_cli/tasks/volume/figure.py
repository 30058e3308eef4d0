"""The summary figure of a volume's fit: orthogonal slices through its middle."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from inr_cli.figures import plots
from inr_cli.figures.pictures import crops
from inr_cli.formats.grid import Geometry, Volume
from inr_cli.loop import Stage
from inr_cli.tasks.volume.model import VolumeModel
from inr_cli.tasks.volume.reading import Source, read_source, read_truth

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHAPES = (0.3, 1.3)  # of a panel: its least and most height, over its width
_GAP_COLOUR = "#4393c3"


class OrthoSlice(NamedTuple):
    down: int
    across: int
    indices: list[np.ndarray]  # for every axis

    def of(self, block: np.ndarray) -> np.ndarray:
        """(H, W, C), from the values at its indices."""
        block = np.moveaxis(block, (self.down, self.across), (0, 1))
        return block.reshape(*block.shape[:2], -1)

    def input(self, source: Source) -> np.ndarray:
        """With NaN where it is missing."""
        block = source.volume.values[np.ix_(*self.indices)].astype(np.float64)
        if source.missing is not None:
            block[source.missing[np.ix_(*self.indices)]] = np.nan
        return self.of(block)


def _planes(shape: tuple[int, ...], geometry: Geometry) -> list[OrthoSlice]:
    """Of four axes, time or the first is held at its middle."""
    axes = [*geometry.spatial, *(k for k in range(len(shape)) if k not in geometry.spatial)]
    x, y, *z = axes[:3]
    pairs = [(y, x), *((down, across) for down in z for across in (x, y))]
    long = [pair for pair in pairs if min(shape[k] for k in pair) > 1] or pairs[:1]
    return [
        OrthoSlice(
            *pair, [np.arange(n) if k in pair else np.array([n // 2]) for k, n in enumerate(shape)]
        )
        for pair in long
    ]


def _height(plane: OrthoSlice, shape: tuple[int, ...], geometry: Geometry) -> float:
    """True to the spacing, within limits."""
    pair = (plane.down, plane.across)
    timed = any(geometry.axes[k] == "t" for k in pair)
    down, across = (shape[k] * (1 if timed else geometry.spacing[k]) for k in pair)
    return float(np.clip(down / across, *_SHAPES))


def _ascends(geometry: Geometry, axis: int) -> bool:
    name = geometry.axes[axis]
    return (
        name == "y"
        and name in geometry.origin
        and np.diff(geometry.places(name, np.arange(2)))[0] > 0
    )


def draw(
    source: Source,
    truth: np.ndarray | None,
    model: VolumeModel,
    title: str,
    figure: "Figure",
    stages: list[Stage],
) -> None:
    shape, geometry, signal = model.field.layout.shape, model.signal.geometry, model.signal
    if len(shape) == 1:
        _curves(source, model, title, figure, stages)
        return
    planes = _planes(shape, geometry)
    heights = [_height(plane, shape, geometry) for plane in planes]
    figure.set_size_inches(13.5, 1.3 + max(2.7 * sum(heights) + 0.35 * len(planes), 2.6))
    halves = figure.add_gridspec(1, 2, width_ratios=[3.2, 1])
    left, right = (figure.add_subfigure(halves[k]) for k in range(2))
    panels = left.subplots(len(planes), 3, squeeze=False, height_ratios=heights)
    pairs = [(p.input(source), p.of(model.on_indices(p.indices))) for p in planes]
    wanted = [p.input(source) if truth is None else p.of(truth[np.ix_(*p.indices)]) for p in planes]
    errors = [np.abs(a - b).mean(2) for a, (_, b) in zip(wanted, pairs, strict=True)]
    every = np.concatenate([error.ravel() for error in errors])
    top = float(np.quantile(np.nan_to_num(every), 0.999)) or 1e-12 * signal.span
    values = np.concatenate([b[..., 0].ravel() for _, b in pairs])
    window = dict(zip(("vmin", "vmax"), np.quantile(values, [0.001, 0.999]), strict=True))
    window["cmap"] = "gray_r" if geometry.inverted else "gray"
    lengths = "×".join(map(str, shape))
    lengths += ", channel 0" if model.field.channels > 1 and not geometry.colour else ""
    titles = [f"Input, {lengths}", f"Reconstruction, {title}", "Absolute error"]
    for row, plane, height, pair, error in zip(panels, planes, heights, pairs, errors, strict=True):
        style = {"aspect": "auto", "origin": "lower" if geometry.format == "nifti" else "upper"}
        if geometry.format == "dicom" and plane.down == 0:  # the head is up
            style["origin"] = "lower"
        if geometry.format == "netcdf" and _ascends(geometry, plane.down):  # north is up
            style["origin"] = "lower"
        for axes, picture in zip(row, pair, strict=False):
            rgb = ((picture[..., :3] - signal.low) / signal.span).clip(0, 1)
            bar = axes is row[1] and not geometry.colour
            shown = rgb if geometry.colour else picture[..., 0]
            plots.show(axes, shown, "", bar, **style, **({} if geometry.colour else window))
        plots.show(row[2], error, "", True, cmap="magma", vmin=0, vmax=top, **style)
        held = [k for k in range(len(shape)) if k not in plane[:2]]
        where = ", ".join(f"{geometry.axes[k]} = {shape[k] // 2}" for k in held)
        row[0].set_ylabel(f"{where}\n\n{geometry.axes[plane.down]}".strip())
        for axes in row:
            axes.set(box_aspect=height, facecolor=_GAP_COLOUR, xlabel=geometry.axes[plane.across])
    for axes, text in zip(panels[0], titles, strict=True):
        axes.set_title(text, y=1)
    curve = right.subplots()
    plots.convergence(curve, stages)
    curve.set_box_aspect(1)


def _line(source: Source) -> np.ndarray:
    line = source.volume.values[:, 0].astype(np.float64)
    return line if source.missing is None else np.where(source.missing[:, 0], np.nan, line)


def _curves(
    source: Source, model: VolumeModel, title: str, figure: "Figure", stages: list[Stage]
) -> None:
    figure.set_size_inches(13, 4)
    both, error, curve = figure.subplots(1, 3, width_ratios=[2, 2, 1.4])
    truth = _line(source)
    index = np.arange(0, len(truth), 1 + len(truth) // 20_000)
    estimate = model.on_indices([index])[:, 0]
    both.plot(index, truth[index], color=plots.GREY, lw=2, label="input")
    both.plot(index, estimate, color=plots.BLUE, lw=0.8, label="reconstruction")
    both.set(title=f"Reconstruction, {title}", xlabel="index")
    both.legend(frameon=False, loc="upper right")
    error.plot(index, estimate - truth[index], color=plots.ORANGE, lw=0.8)
    error.set(title="Error", xlabel="index")
    plots.convergence(curve, stages)


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, Any]
) -> list[plots.Drawing]:
    source = read_source(path, settings)
    shape, geometry = source.volume.values.shape[:-1], source.volume.geometry
    values, truth = read_truth(settings, source.volume), None
    if values is not None:
        truth = Source(Volume(values.reshape(source.volume.array.shape), geometry), None)
    if len(shape) == 1:
        lines = {"input": _line(source)} | {name: m.render() for name, m in models.items()}
        lines = ({"truth": _line(truth)} if truth else {}) | lines
        return [
            lambda axes, name=name, line=line: (axes.plot(line, lw=0.8), axes.set_title(name))  # type: ignore[misc]
            for name, line in lines.items()
        ]
    plane = _planes(shape, geometry)[0]
    pictures = {name: plane.of(model.on_indices(plane.indices)) for name, model in models.items()}
    given = plane.input(source)
    pictures = {
        "input": np.nan_to_num(given, nan=np.nanmin(next(iter(pictures.values()))))
    } | pictures
    if truth is not None:
        pictures = {"truth": plane.input(truth)} | pictures
    return crops({name: x if geometry.colour else x[..., 0] for name, x in pictures.items()})
