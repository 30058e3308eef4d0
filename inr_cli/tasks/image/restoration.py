"""Fit the picture behind one that has gaps, noise or too few pixels."""

import math
from functools import partial
from typing import Any

import numpy as np

from inr_cli import metrics
from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.images import read_image
from inr_cli.formats.picture import Picture, full_scale, value_range
from inr_cli.kernels.compute import Compute
from inr_cli.restoring.grids import Degraded
from inr_cli.solvers.loop import Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.image.classical import classical
from inr_cli.tasks.image.figure import draw_restored
from inr_cli.tasks.image.job import ImageJob
from inr_cli.tasks.image.task import ImageSettings
from inr_cli.tasks.plots import shrink


class RestorationJob(ImageJob):
    def __init__(self, picture: Picture, settings: ImageSettings, compute: Compute) -> None:
        pixels, factor = picture.pixels, settings.upscale
        area = factor**2 * pixels.shape[0] * pixels.shape[1]
        limits.check("The result", area, limits.PIXELS, "pixels", "Lower --upscale.")
        self.missing = np.zeros(pixels.shape, bool) if picture.missing is None else picture.missing
        super().__init__(picture, settings, compute)
        self.truth = None
        if settings.truth:
            truth = read_image(settings.truth)
            self.truth = truth.floats()
            self.peak = value_range(self.truth, truth.pixels.dtype)[1]
            if self.truth.shape != (wanted := (*self.plan.layout.shape, pixels.shape[2])):
                raise InputError(
                    f"--truth has shape {self.truth.shape}. It must agree with {wanted}."
                )
        self.data = Degraded(picture.floats(), self._unseen(), pixels.shape[2] in (3, 4))
        self.noise = None
        if settings.denoise and settings.noise:
            self.noise = np.full(pixels.shape[2], settings.noise / full_scale(pixels.dtype))
        elif settings.denoise:
            self.noise = self.data.noise()

    def _unseen(self) -> np.ndarray:
        return (
            self.missing | self.holdout.hidden[..., None] if self.holdout else self.missing.copy()
        )

    def _seen(self) -> np.ndarray:
        return self.picture.floats()[~self._unseen()]

    def _target(self, trainer: Trainer) -> tuple[np.ndarray, None]:
        self.restored = self.data.restored(trainer, self.compute, self.noise, self.settings.upscale)
        if self.picture.pixels.dtype.kind == "u":
            self.restored = self.restored.clip(0, 1)
        return self.restored, None

    def _error(self, estimate: np.ndarray) -> float:
        """Against the truth, or else against the input's known values."""
        if self.truth is not None:
            return metrics.mse(self.truth, estimate)
        measured = shrink(estimate, self.settings.upscale)
        return metrics.mse(self.picture.floats()[~self.missing], measured[~self.missing])

    def _scores(self, estimate: np.ndarray) -> dict[str, Any]:
        error, peak = self._error(estimate), self.peak
        ssim = math.nan if self.truth is None else metrics.ssim(self.truth, estimate, peak)
        psnr = metrics.decibels(peak**2, error)
        scores = {"psnr": psnr, "ssim": ssim, "mse": error, "data_range": peak}
        if self.holdout:
            return scores | self.holdout.scores(shrink(estimate, self.settings.upscale), peak)
        return scores

    def result(self) -> Result:
        estimate, factor = np.atleast_3d(self.model.render()), self.settings.upscale
        name, other = classical(self.data, self.noise, factor)
        other = other.clip(0, 1) if self.picture.pixels.dtype.kind == "u" else other
        scores, baseline = self._scores(estimate), self._scores(other)
        result = self._result(estimate, self.restored, scores, {name: baseline})
        result.warnings += self._remarks()
        unit = full_scale(self.picture.pixels.dtype)
        noise = None if self.noise is None else unit * float(np.mean(self.noise[:3] ** 2) ** 0.5)
        facts = {"missing": int(self.missing.sum()), "noise": noise, "upscale": factor}
        result.extra = result.extra | {"restoration": facts}
        shown = {name: (other, baseline), self.settings.model.name: (estimate, scores)}
        result.draw = partial(draw_restored, self.data, shown, self.truth, self.signal)
        return result

    def _remarks(self) -> list[str]:
        remarks = []
        if count := int(self.missing.any(2).sum()):
            remarks.append(
                f"{count:,} pixel(s) were missing, and are filled from those around them."
            )
        if self.truth is None:
            remarks.append(
                "The scores show only how near the result stays to the input's known values. "
                "For its quality, give --truth or --holdout."
            )
        elif not self.truth.min() <= np.median(self._seen()) <= self.truth.max():
            remarks.append("--truth seems to be in other units than the input.")
        return remarks
