"""Fit a picture."""

import base64
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli import metrics
from inr_cli.fitting import warm
from inr_cli.fitting.fit import Solver
from inr_cli.fitting.plan import plan
from inr_cli.fitting.smooth import fit_picture
from inr_cli.formats.images import fits_png, read_image, write_image
from inr_cli.formats.models import StoredModel
from inr_cli.formats.picture import from_floats, full_scale, value_range
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.loop import LossDisplay, Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.holdout import Holdout
from inr_cli.tasks.image.figure import draw
from inr_cli.tasks.image.model import ImageModel, ImageSignal
from inr_cli.tasks.image.reading import read_picture
from inr_cli.tasks.image.task import ImageSettings
from inr_cli.tasks.signals import goal_for, verdict
from inr_cli.terms.samples import GridSamples


class ImageJob:
    def __init__(self, path: Path, settings: ImageSettings, compute: Compute) -> None:
        self.picture, self.settings, self.compute = read_picture(path, settings), settings, compute
        pixels, icc = self.picture.pixels, self.picture.icc
        share = settings.holdout
        self.holdout = Holdout(self.picture.floats(), share, settings.seed) if share else None
        low, span = value_range(self._seen(), pixels.dtype)
        profile = base64.b64encode(icc).decode() if icc else None
        self.signal = ImageSignal(dtype=pixels.dtype.name, low=low, span=span, icc=profile)
        self.plan = plan(pixels.shape[:2], pixels.shape[2], pixels.shape[2] in (3, 4), settings)
        self.earlier = None
        if settings.init:
            earlier = ImageModel.earlier(settings.init, compute).field
            warm.check_match(earlier, self.plan)
            self.earlier = warm.in_units(earlier, low, span)

    def _seen(self) -> np.ndarray:
        return self.holdout.seen if self.holdout else self.picture.floats()

    def fit(self, trainer: Trainer) -> None:
        dtype, signal, target = self.picture.pixels.dtype, self.signal, self.settings.target_psnr
        quantum = 1 / full_scale(dtype) / signal.span if dtype.kind in "iu" else None
        goal = goal_for(10 ** (-target / 10) if target else 0.0, quantum, self.plan.layout)
        display, settings = LossDisplay("psnr", "PSNR", 1.0), self.settings
        solver = Solver(settings, self.compute, trainer, goal, display, settings.passes)
        solver.earlier = self.earlier
        planes = self.plan.planes((self._seen() - signal.low) / signal.span, self.compute.device)
        weights = self.holdout.weights(planes.device) if self.holdout else None
        self.fitted = fit_picture(self.plan, GridSamples(planes, weights), solver)
        self.model = ImageModel(self.fitted.field, self.signal, self.compute)

    def stored(self) -> StoredModel:
        return self.model.stored()

    def result(self) -> Result:
        model = self.model
        truth, estimate = self.picture.floats(), np.atleast_3d(model.render())
        scores: dict[str, Any] = metrics.image_scores(truth, estimate, self.signal.span)
        baselines: dict[str, Any] = {}
        if self.holdout:
            scores |= self.holdout.scores(estimate, self.signal.span)
            baselines["interpolation"] = self.holdout.scores(self.holdout.seen, self.signal.span)
        flat = metrics.mse(truth, np.broadcast_to(truth.mean((0, 1), np.float64), truth.shape))
        power = self.signal.span**2
        warnings, failure = verdict(
            self.fitted, scores["mse"] / power, flat / power, "a flat colour"
        )
        return Result(
            stored=model.stored(),
            model=model.summary(name=self.settings.model.name),
            shape=list(truth.shape if truth.shape[2] > 1 else truth.shape[:2]),
            metrics=scores,
            baselines={"flat_colour": {"psnr": metrics.decibels(power, flat), "mse": flat}}
            | baselines,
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
