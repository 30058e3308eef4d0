"""Fit a picture."""

import base64
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from inr_cli import metrics
from inr_cli.fields.scaling import Extent
from inr_cli.fields.units import PLAIN
from inr_cli.formats.images import fits_png, needs_tiff, read_image, write_picture
from inr_cli.formats.picture import Picture, from_floats, full_scale, value_range
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.image.figure import draw
from inr_cli.tasks.image.model import ImageModel, ImageSignal
from inr_cli.tasks.image.reading import read_picture
from inr_cli.tasks.image.task import ImageSettings
from inr_cli.tasks.signals import SampledJob
from inr_cli.terms.samples import GridSamples

Scores = dict[str, Any]


def prepare(path: Path, settings: ImageSettings, compute: Compute) -> "ImageJob":
    picture = read_picture(path, settings)
    if picture.missing is None and not (settings.denoise or settings.upscale > 1 or settings.truth):
        return ImageJob(picture, settings, compute)
    from inr_cli.tasks.image.direct import DirectJob
    from inr_cli.tasks.image.restoration import RestorationJob

    return (DirectJob if settings.direct else RestorationJob)(picture, settings, compute)


class ImageJob(SampledJob[ImageSettings, ImageModel]):
    Model = ImageModel

    def __init__(self, picture: Picture, settings: ImageSettings, compute: Compute) -> None:
        super().__init__(picture.floats(), picture.missing, settings, compute)
        self.picture, pixels, icc = picture, picture.pixels, picture.icc
        self.extent = Extent(picture.floats(), self.unseen)
        low, span = value_range(np.array([self.extent.low, self.extent.high]), pixels.dtype)
        profile = base64.b64encode(icc).decode() if icc else None
        shape = tuple(settings.upscale * side for side in pixels.shape[:2])
        geometry = picture.geometry.resized(pixels.shape[:2], shape)
        self.signal = ImageSignal(
            dtype=pixels.dtype.name, low=low, span=span, icc=profile, geometry=geometry
        )
        self.quantum = 1 / full_scale(pixels.dtype) if pixels.dtype.kind in "iu" else None
        self.units, self.peak = PLAIN, span
        if pixels.dtype != np.uint8:
            self.units = self.extent.units(span, self.quantum, self.exact)
        self._plan(shape, pixels.shape[2], pixels.shape[2] in (3, 4))

    def _target(self, trainer: Trainer) -> tuple[np.ndarray, Tensor | None]:
        """The values that the field is fitted to, and their weights."""
        if self.holdout:
            return self.holdout.seen, self.holdout.weights(self.compute.device)
        return self.picture.floats(), None

    def fit(self, trainer: Trainer) -> None:
        quantum = self.quantum and self.quantum / self.signal.span
        options = self._options(trainer, self._target_mse, quantum)
        values, weights = self._target(trainer)
        planes = self.plan.planes(self.units.to_outputs(values), self.compute.device)
        del values
        self._fit(GridSamples(planes, weights), options, self.signal)

    def _scores(self, estimate: np.ndarray) -> dict[str, Any]:
        truth = self.picture.floats()
        scores: dict[str, Any] = metrics.image_scores(truth, estimate, self.peak)
        if truth.shape[2] > 1 and set(self.units.scale) != {self.peak}:
            errors = [metrics.mse(truth[..., k], estimate[..., k]) for k in range(truth.shape[2])]
            scores |= self.extent.channel_scores(np.array(errors), self.units)
        return scores | (self.holdout.scores(estimate, self.peak) if self.holdout else {})

    def _error(self, estimate: np.ndarray) -> float:
        return metrics.mse(self.picture.floats(), estimate)

    def result(self) -> Result:
        truth, estimate = self.picture.floats(), np.atleast_3d(self.model.render())
        scores = self._scores(estimate)
        baselines: Scores = {"flat_colour": metrics.error_scores(_flat_error(truth), self.peak)}
        if self.holdout:
            baselines["interpolation"] = self.holdout.scores(self.holdout.seen, self.peak)
        result = self._result(estimate, truth, scores, baselines)
        if math.isnan(scores["ssim"]):
            result.warnings.append("SSIM is undefined: its window needs at least 11×11 pixels.")
        return result

    def _misfits(self, target: np.ndarray, estimate: np.ndarray) -> tuple[float, float]:
        """The mean squared errors of the model and of a flat colour, on what it was fitted to."""
        return metrics.mse(target, estimate), _flat_error(target)

    def _result(
        self, estimate: np.ndarray, target: np.ndarray, scores: Scores, baselines: dict[str, Scores]
    ) -> Result:
        low, span, shape = self.signal.low, self.signal.span, self.picture.pixels.shape
        error, flat = self._misfits(target, estimate)
        warnings, failure = self._verdict(error / span**2, flat / span**2, "a flat colour")
        if (low, span) != (0, 1) and scores.get("data_range") and not self.settings.truth:
            unit = full_scale(self.picture.pixels.dtype)
            ends = f"{low * unit:.6g} to {(low + span) * unit:.6g}"
            warnings.insert(0, f"PSNR and SSIM use the picture's own range, {ends}.")
        return Result(
            stored=self.model.stored(),
            model=self.model.summary(name=self.settings.model.name),
            shape=list(shape if shape[2] > 1 else shape[:2]),
            metrics=scores | self._between(target, self.peak),
            baselines=baselines,
            write=partial(self._write, estimate),
            draw=partial(draw, target, estimate, self.model, scores),
            warnings=[*self.picture.notes, *warnings],
            failure=failure,
            extra=self.fitted.extra,
        )

    def _pixels(self, estimate: np.ndarray) -> np.ndarray:
        return from_floats(estimate, self.picture.pixels.dtype)

    def _write(self, estimate: np.ndarray, folder: Path) -> dict[str, Any]:
        pixels = self.picture.pixels
        result = replace(self.picture, pixels=self._pixels(estimate), geometry=self.signal.geometry)
        if not (self.settings.mask or self.settings.denoise or self.settings.upscale > 1):
            result.exif = None  # only a repair takes the place of its input
        suffixes = [".png"] * fits_png(pixels)
        suffixes += [".tif"] * (not suffixes or needs_tiff(result.geometry))
        for suffix in suffixes:  # the last keeps the most
            notes = write_picture(path := folder / f"reconstruction{suffix}", result)
        for note in notes:
            self.compute.notice(note)
        back = read_image(path, gaps=True)
        psnr = metrics.decibels(self.peak**2, self._error(back.floats()))
        return {"file": path.name, "psnr": psnr, "exact": np.array_equal(back.pixels, pixels)}


def _flat_error(values: np.ndarray) -> float:
    return metrics.mse(values, np.broadcast_to(values.mean((0, 1), np.float64), values.shape))
