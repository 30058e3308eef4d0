"""The summary figure of a reconstruction, with the classical baselines beside it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.solvers.loop import Stage
from inr_cli.tasks import plots
from inr_cli.tasks.ct.scan import Measurements
from inr_cli.tasks.image.figure import crops

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {"fbp": "Filtered back-projection", "tv": "Pixel total variation"}


def window(image: np.ndarray) -> tuple[float, float]:
    low, high = (float(value) for value in np.quantile(image, [0.001, 0.999]))
    high = high if high > low else float(image.max())
    return min(low, 0.0), high if high > min(low, 0.0) else 1.0


def _caption(scores: dict[str, float]) -> str:
    if "psnr" in scores:
        return f"{plots.level(scores['psnr'])}, SSIM {scores['ssim']:.3f}"
    if "held_out_error" in scores:
        return f"error on unused views {scores['held_out_error']:.2%}"
    return f"sinogram error {scores['sinogram_error']:.2%}"


def draw(
    scan: Measurements,
    images: dict[str, np.ndarray],
    scores: dict[str, dict[str, float]],
    figure: "Figure",
    stages: list[Stage],
) -> None:
    truth, ours = scan.truth, next(iter(images.values()))
    figure.set_size_inches(13 if truth is None else 16, 7)
    panels = figure.subplots(2, 4 if truth is None else 5)
    shape = f"{len(scan.sinogram)} views × {scan.geometry.bins} bins"
    plots.show(panels[0, 0], scan.sinogram, f"Sinogram (line integrals)\n{shape}", aspect="auto")
    panels[0, 0].set_box_aspect(1)
    plots.convergence(panels[1, 0], stages)
    panels[1, 0].set_box_aspect(1)
    low, high = window(ours if truth is None else truth)
    titles = [f"{_TITLES.get(name, name)}\n{_caption(scores[name])}" for name in images]
    columns = list(zip(titles, images.values(), strict=True))
    columns = [*columns[1:], columns[0], *([] if truth is None else [("Truth", truth)])]
    crop = plots.busiest(np.hypot(*np.gradient(ours)))
    for k, (title, image) in enumerate(columns, 1):
        plots.show(panels[0, k], image, title, bar=k == len(columns), vmin=low, vmax=high)
        plots.show(
            panels[1, k], image[crop], "Detail", vmin=low, vmax=high, interpolation="nearest"
        )


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, Any]
) -> list[plots.Drawing]:
    renders = {title: model.render() for title, model in models.items()}
    return crops({"pixel TV": np.load(folder / "tv.npy"), **renders})
