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
    from matplotlib.figure import Figure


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
    height, width = truth.shape[:2]
    shape = min(max(height / width, 0.6), 1.4)
    figure.set_size_inches(13, 2.9 * shape + 1.0)
    panels = figure.subplots(1, 4)
    quality = plots.level(scores["psnr"])
    quality += "" if math.isnan(scores["ssim"]) else f", SSIM {scores['ssim']:.4f}"
    titles = (f"Input, {width}×{height}", f"Reconstruction\n{quality}")
    for panel, values, title in zip(panels, (truth, estimate), titles, strict=False):
        plots.show(panel, displayable(values, signal.low, signal.span), title, vmin=0, vmax=1)
    error = sum(np.abs(truth[..., c] - estimate[..., c]) for c in range(truth.shape[2]))
    error = plots.shrink(np.asarray(error), plots.shrink_factor(truth)) / truth.shape[2]
    top = float(np.quantile(error, 0.999)) or 1e-12
    plots.show(panels[2], error, "Absolute error", bar=True, cmap="magma", vmin=0, vmax=top)
    plots.convergence(panels[3], stages)
    panels[3].set_box_aspect(shape)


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
    return crops({"input": read_picture(path, settings).floats(), **renders})
