"""`inrfit ct --preview`: back-projections of one slice over a sweep of rotation centres."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from inr_cli.figures import plots
from inr_cli.figures.pictures import busiest, window
from inr_cli.kernels.compute import Compute
from inr_cli.tasks.ct.job import read
from inr_cli.tasks.ct.measurements import CalibratedScan
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography.fbp import back_projection
from inr_cli.tomography.geometry import Band

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHIFTS = (-8, -3, -1, 0, 1, 3, 8)  # of the centre, in bins; more on a wide detector
_WIDE = 1024  # bins
_MOST_VIEWS = 360


@dataclass
class Preview:
    scan: CalibratedScan
    images: dict[float, np.ndarray]  # by centre

    def draw(self, figure: "Figure") -> None:
        """Each slice, and below it the same detail."""
        chosen = self.images[self.scan.geometry.center]
        (low, high), crop = window(chosen), busiest(np.hypot(*np.gradient(chosen)))
        figure.set_size_inches(2.8 * len(self.images), 6.2)
        columns = figure.subplots(2, len(self.images), squeeze=False).T
        for (center, image), (whole, detail) in zip(self.images.items(), columns, strict=True):
            title = f"--center {center:.2f}" + ("\n(as it stands)" if image is chosen else "")
            plots.show(whole, image, title, vmin=low, vmax=high)
            plots.show(detail, image[crop], "Detail", vmin=low, vmax=high)


def preview(path: Path, settings: CtSettings, compute: Compute) -> Preview:
    scan = read(path, settings, compute)
    views = slice(None, None, max(settings.every, math.ceil(len(scan.sinogram) / _MOST_VIEWS)))
    geometry, z = scan.geometry.views(views), scan.slices[len(scan.slices) // 2]
    band = Band(range(z, z + 1), geometry.rows_through(range(z, z + 1), scan.sinogram.shape[1]))
    middle = scan.sinogram[views, band.rows.start : band.rows.stop]
    sinogram = compute.upload(torch.from_numpy(middle / (np.abs(middle).max() or 1)).float())
    centers = [geometry.center + k * math.ceil(geometry.bins / _WIDE) for k in _SHIFTS]
    images = {
        center: back_projection(sinogram, replace(geometry, center=center), compute, band)[0]
        for center in centers
        if 0 <= center <= geometry.bins - 1
    }
    return Preview(scan, {center: image.cpu().numpy() for center, image in images.items()})
