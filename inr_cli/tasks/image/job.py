"""Fit a picture."""

import base64
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli import metrics
from inr_cli.formats.images import fits_png, read_image, write_image
from inr_cli.formats.picture import Picture, from_floats, full_scale, to_floats, value_range
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.loop import LossDisplay, Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.image.figure import draw
from inr_cli.tasks.image.model import ImageModel, ImageSignal
from inr_cli.tasks.image.task import ImageSettings, reduced_shape
from inr_cli.tasks.sampled.fitting import Fitting, goal_for
from inr_cli.tasks.sampled.plan import plan


def read_picture(path: Path, settings: ImageSettings) -> Picture:
    picture = read_image(path, settings.page)
    pixels = picture.pixels
    height, width, channels = reduced_shape(pixels.shape, settings.max_side)
    if (height, width) != pixels.shape[:2]:
        from PIL import Image

        planes = (
            Image.fromarray(to_floats(pixels[..., c]).astype(np.float32)) for c in range(channels)
        )
        shrunk = [
            np.asarray(plane.resize((width, height), Image.Resampling.BOX)) for plane in planes
        ]
        picture.pixels = from_floats(np.stack(shrunk, 2), pixels.dtype)
        picture.notes.append(f"Shrunk to {width}×{height}; the scores are against that picture.")
    return picture


class ImageJob:
    def __init__(self, path: Path, settings: ImageSettings, compute: Compute) -> None:
        self.picture, self.settings, self.compute = read_picture(path, settings), settings, compute
        pixels, icc = self.picture.pixels, self.picture.icc
        low, span = value_range(self.picture.floats(), pixels.dtype)
        profile = base64.b64encode(icc).decode() if icc else None
        self.signal = ImageSignal(dtype=pixels.dtype.name, low=low, span=span, icc=profile)
        self.plan = plan(pixels.shape[:2], pixels.shape[2], pixels.shape[2] in (3, 4), settings)

    def fit(self, trainer: Trainer) -> None:
        dtype, signal, target = self.picture.pixels.dtype, self.signal, self.settings.target_psnr
        quantum = 1 / full_scale(dtype) / signal.span if dtype.kind in "iu" else None
        goal = goal_for(10 ** (-target / 10) if target else 0.0, quantum, self.plan.layout)
        fitting = Fitting(
            self.plan, self.settings, goal, LossDisplay("psnr", "PSNR", 1.0), self.compute
        )
        self.fitted = fitting.run((self.picture.floats() - signal.low) / signal.span, trainer)

    def result(self) -> Result:
        model = ImageModel(self.fitted.field, self.signal, self.compute)
        truth, estimate = self.picture.floats(), np.atleast_3d(model.render())
        scores = metrics.image_scores(truth, estimate, self.signal.span)
        flat = metrics.mse(truth, np.broadcast_to(truth.mean((0, 1), np.float64), truth.shape))
        power = self.signal.span**2
        warnings, failure = self.fitted.verdict(
            scores["mse"] / power, flat / power, "a flat colour"
        )
        return Result(
            stored=model.stored(),
            model=model.summary(),
            shape=list(truth.shape if truth.shape[2] > 1 else truth.shape[:2]),
            metrics=scores,
            baselines={"flat_colour": {"psnr": metrics.decibels(power, flat), "mse": flat}},
            write=partial(self._write, truth, estimate),
            draw=partial(draw, truth, estimate, self.signal, scores),
            warnings=[*self.picture.notes, *self._remarks(scores), *warnings],
            failure=failure,
            extra=self.fitted.extra,
        )

    def _remarks(self, scores: dict[str, float]) -> list[str]:
        remarks, low, span = [], self.signal.low, self.signal.span
        if math.isnan(scores["ssim"]):
            remarks.append("SSIM is undefined: its window needs at least 11×11 pixels.")
        if (low, span) != (0, 1):
            unit = full_scale(self.picture.pixels.dtype)
            ends = f"{low * unit:.6g} to {(low + span) * unit:.6g}"
            remarks.append(f"PSNR and SSIM use the picture's own range, {ends}.")
        return remarks

    def _write(self, truth: np.ndarray, estimate: np.ndarray, folder: Path) -> dict[str, Any]:
        pixels = self.picture.pixels
        path = folder / f"reconstruction.{'png' if fits_png(pixels) else 'tif'}"
        write_image(path, from_floats(estimate, pixels.dtype), self.picture.icc)
        back = read_image(path)
        psnr = metrics.decibels(self.signal.span**2, metrics.mse(truth, back.floats()))
        return {"file": path.name, "psnr": psnr, "exact": np.array_equal(back.pixels, pixels)}
