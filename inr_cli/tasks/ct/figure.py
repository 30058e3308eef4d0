"""The summary figure of a reconstruction, with the classical baselines beside it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.figures import plots
from inr_cli.figures.pictures import busiest, crops, window
from inr_cli.kernels.compute import select
from inr_cli.loop import Stage
from inr_cli.tasks.ct.measurements import CalibratedScan
from inr_cli.tomography.geometry import ScanGeometry

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TITLES = {
    "fbp": "Filtered back-projection",
    "tv": "Pixel total variation",
    "pixels": "The same prior on pixels",
}


def _caption(scores: dict[str, float]) -> str:
    if "psnr" in scores:
        return f"{plots.decibels(scores['psnr'])}, SSIM {scores['ssim']:.3f}"
    if "held_out_error" in scores:
        return f"error on held-out views {scores['held_out_error']:.2%}"
    return f"sinogram error {scores['sinogram_error']:.2%}"


def draw(
    scan: CalibratedScan,
    images: dict[str, np.ndarray],
    scores: dict[str, dict[str, float]],
    figure: "Figure",
    stages: list[Stage],
) -> None:
    """A slice has a detail below it; a volume has two more planes through its busiest point."""
    ours = next(iter(images.values()))
    truth = None if scan.truth is None else scan.truth.reshape(ours.shape)
    names = _TITLES | ({"fbp": "Feldkamp (FDK)"} if scan.geometry.cone else {})
    titles = [f"{names.get(name, name)}\n{_caption(scores[name])}" for name in images]
    columns = list(zip(titles, images.values(), strict=True))
    columns = [*columns[1:], columns[0], *([] if truth is None else [("Truth", truth)])]
    row, cuts = (0, _details(ours)) if ours.ndim == 2 else _planes(ours, scan.first_slice)
    heights = [3.5] * len(cuts) + [2.2] * bool(scan.geometry.shifts.any() or scan.geometry.lean)
    figure.set_size_inches(1 + 3 * (1 + len(columns)), sum(heights))
    grid = figure.add_gridspec(len(heights), 1 + len(columns), height_ratios=heights)
    panels = np.array(
        [[figure.add_subplot(grid[j, k]) for k in range(grid.ncols)] for j in range(len(cuts))]
    )
    if len(heights) > len(cuts):
        _shifts(figure.add_subplot(grid[-1, :]), scan.geometry)
    shape = f"{len(scan.sinogram)} views × {scan.geometry.bins} bins"
    title = f"Sinogram (line integrals)\n{shape}"
    plots.show(panels[0, 0], scan.sinogram[:, scan.slices[row]], title, aspect="auto")
    plots.convergence(panels[-1, 0], stages)
    if len(cuts) > 2:
        plots.show(panels[1, 0], scan.sinogram[0], "First view")
    for axes in (panels[0, 0], panels[-1, 0]):
        axes.set_box_aspect(1)
    low, high = window(ours if truth is None else truth)
    for k, (title, image) in enumerate(columns, 1):
        for j, (name, cut) in enumerate(cuts.items()):
            text = name if j else f"{title}\n{name}".strip()
            style = {"interpolation": "nearest"} if name == "Detail" else {}
            bar = j == 0 and k == len(columns)
            plots.show(panels[j, k], image[cut], text, bar, vmin=low, vmax=high, **style)


def _shifts(axes: "Axes", geometry: ScanGeometry) -> None:
    order = np.argsort(geometry.angles)
    degrees, (along, across) = np.degrees(geometry.angles[order]), geometry.view_shifts[order].T
    axes.plot(degrees, along, ".-", color=plots.BLUE, label="along the rows")
    if across.any():
        axes.plot(degrees, across, ".-", color=plots.ORANGE, label="across them")
        axes.legend(frameon=False, ncols=2)
    lean = f"; the centre moves {geometry.lean:.3g} bins a row" if geometry.lean else ""
    axes.set_title(f"Each view's fitted shift{lean}", y=1)
    axes.set(xlabel="degrees", ylabel="bins")
    axes.grid(alpha=0.3)
    plots.despine(axes)


def _details(image: np.ndarray) -> dict[str, Any]:
    return {"": ..., "Detail": busiest(np.hypot(*np.gradient(image)))}


def _planes(volume: np.ndarray, first_row: int) -> tuple[int, dict[str, Any]]:
    """The slice with the most contrast, and the three planes through it that hold the most."""
    z = int(np.argmax([image.std() for image in volume]))
    y, x = (int(np.square(volume[z]).sum(axis).argmax()) for axis in (1, 0))
    planes = {f"slice {first_row + z}": z, f"y = {y}": np.s_[:, y], f"x = {x}": np.s_[:, :, x]}
    return z, planes


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, Any]
) -> list[plots.Drawing]:
    images = {"pixel TV": np.load(folder / "tv.npy")}
    images |= {title: model.render() for title, model in models.items()}
    if settings.simulate or settings.truth:
        from inr_cli.tasks.ct.job import read

        images = {"truth": read(path, settings, select("cpu")).truth} | images
    return crops({title: x[len(x) // 2] if x.ndim == 3 else x for title, x in images.items()})
