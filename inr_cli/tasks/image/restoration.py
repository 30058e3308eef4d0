"""Fit the picture behind one that has gaps, noise or too few pixels."""

import math
from functools import partial
from typing import Any

import numpy as np

from inr_cli import metrics
from inr_cli.figures.pictures import shrink
from inr_cli.formats import limits
from inr_cli.formats.images import read_image
from inr_cli.formats.picture import Picture, full_scale, value_range
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.restoring.grids import Degraded
from inr_cli.tasks.base import Result
from inr_cli.tasks.image.classical import classical
from inr_cli.tasks.image.figure import draw_restored
from inr_cli.tasks.image.job import ImageJob, Scores
from inr_cli.tasks.image.task import ImageSettings
from inr_cli.tasks.signals import check_truth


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
            check_truth(self.truth.shape, (*self.plan.layout.shape, pixels.shape[2]))
        unseen = self.missing if self.unseen is None else self.unseen
        self.data = Degraded(picture.floats(), unseen.copy(), pixels.shape[2] in (3, 4))
        self.noise = None
        if settings.denoise and settings.noise:
            self.noise = np.full(pixels.shape[2], settings.noise / full_scale(pixels.dtype))
        elif settings.denoise:
            self.noise = self.data.noise()

    def _target(self, trainer: Trainer) -> tuple[np.ndarray, None]:
        self.restored = self.data.restored(trainer, self.compute, self.noise, self.settings.upscale)
        if self.picture.pixels.dtype.kind == "u":
            self.restored = self.restored.clip(0, 1)
        return self.restored, None

    def _error(self, estimate: np.ndarray) -> float:
        """Only the truth says how good a restored picture is."""
        return math.nan if self.truth is None else metrics.mse(self.truth, estimate)

    def _scores(self, estimate: np.ndarray) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        if self.truth is not None:
            scores |= metrics.image_scores(self.truth, estimate, self.peak)
        if self.holdout:
            scores |= self.holdout.scores(shrink(estimate, self.settings.upscale), self.peak)
            scores["data_range"] = self.peak
        return scores

    def _only_filled(self) -> bool:
        return self.noise is None and self.settings.upscale == 1 and bool(self.missing.any())

    def _method(self) -> str | None:
        """What restores the picture, before any network sees it."""
        if self.noise is not None:
            return "non-local Bayes"
        return "total variation" if self.missing.any() or self.settings.upscale > 1 else None

    def result(self) -> Result:
        estimate, factor = np.atleast_3d(self.model.render()), self.settings.upscale
        name, other = classical(self.data, self.noise, factor)
        other = other.clip(0, 1) if self.picture.pixels.dtype.kind == "u" else other
        repair = self.restored if self._only_filled() else estimate  # what is written
        scores, baseline = self._scores(repair), self._scores(other)
        baselines = {name: baseline} | self._baselines() if baseline else {}
        result = self._result(estimate, self.restored, scores, baselines)
        result.warnings += self._remarks()
        result.extra = result.extra | {"restoration": self._facts(estimate)}
        ours = self._method() or self.settings.model.name
        shown = {name: (other, baseline), ours: (repair, scores)}
        result.draw = partial(draw_restored, self.data, shown, self.truth, self.signal, self.units)
        return result

    def _baselines(self) -> dict[str, Scores]:
        """Besides scikit-image's."""
        return {}

    def _facts(self, estimate: np.ndarray) -> dict[str, Any]:
        """The report's `restoration`."""
        unit = full_scale(self.picture.pixels.dtype)
        noise = None if self.noise is None else unit * float(np.mean(self.noise[:3] ** 2) ** 0.5)
        held = metrics.decibels(self.signal.span**2, metrics.mse(self.restored, estimate))
        facts = {
            "missing": int(self.missing.sum()),
            "noise": noise,
            "upscale": self.settings.upscale,
        }
        return facts | {"method": self._method(), "model_psnr": held, "scored": "result"}

    def _pixels(self, estimate: np.ndarray) -> np.ndarray:
        """A repair changes nothing but the gaps, however lossy the model is."""
        if not self._only_filled():
            return super()._pixels(estimate)
        return np.where(self.missing, super()._pixels(self.restored), self.picture.pixels)

    def _remarks(self) -> list[str]:
        remarks = []
        if count := int(self.missing.any(2).sum()):
            remarks.append(
                f"{count:,} pixel(s) were missing, and are filled from those around them."
            )
        if self.truth is not None:
            typical = np.median(self.data.values[~self.data.missing])
            if not self.truth.min() <= typical <= self.truth.max():
                remarks.append("--truth seems to be in other units than the input.")
        return remarks
