"""Reconstruct a slice from its sinogram."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr_cli import metrics
from inr_cli.fitting.fit import Solver, fit
from inr_cli.fitting.init import from_estimate
from inr_cli.fitting.plan import plan
from inr_cli.fitting.settings import SampledSettings
from inr_cli.formats.arrays import read_npy, write_npy
from inr_cli.formats.images import write_image
from inr_cli.formats.models import StoredModel
from inr_cli.formats.picture import from_floats
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.loop import Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.ct import figure
from inr_cli.tasks.ct.baseline import pixel_total_variation, weight_for
from inr_cli.tasks.ct.cleaning import noise_level
from inr_cli.tasks.ct.misfit import Misfit
from inr_cli.tasks.ct.model import CtModel, CtSignal
from inr_cli.tasks.ct.projector import Projector, back_projection
from inr_cli.tasks.ct.scan import Findings, Measurements, measure
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tasks.ct.simulate import read_truth, simulate
from inr_cli.terms.base import Standardized, Term
from inr_cli.terms.priors import NonNegative, TotalVariation


def _read(path: Path, settings: CtSettings, compute: Compute) -> Measurements:
    if settings.simulate:
        return simulate(path, settings, compute)
    found = Findings()
    truth = read_truth(settings.truth, settings.size, found) if settings.truth else None
    scan = measure(path, settings, settings.size if truth is None else len(truth))
    scan.truth = truth
    scan.findings.warnings += found.warnings
    return scan


class CtJob:
    """Works in units in which the slice is about 0..1; `self.unit` converts to the user's."""

    def __init__(self, path: Path, settings: CtSettings, compute: Compute) -> None:
        self.scan, self.settings, self.compute = _read(path, settings, compute), settings, compute
        self.used = slice(None, None, settings.every)
        self.geometry = self.scan.geometry.views(self.used)
        shared = {"params", "params_per_value", "model", "solver", "single", "tile"}
        sampled = SampledSettings(**{name: getattr(settings, name) for name in shared})
        self.plan = plan((self.geometry.size,) * 2, 1, False, sampled)

    def _set_up(self) -> None:
        measured = self.scan.sinogram[self.used]
        peak = float(np.abs(measured).max()) or 1.0  # first, so that float32 is never stretched
        sinogram = torch.from_numpy(measured / peak).float().to(self.compute.device)
        fbp = back_projection(sinogram, self.geometry, self.compute)
        level = _bright_level(fbp)
        self.fbp, self.unit = fbp / level, level * peak / self.scan.bin_length
        self.projector = Projector(self.geometry, self.compute)
        self.misfit = Misfit(self.projector, sinogram / level)
        self.noise = noise_level(measured)
        self.tv_weight = weight_for(self.misfit.noise_gain * self.noise / (level * peak))

    def problem(self) -> tuple[Standardized, list[Term]]:
        """Each tile starts at its mean in the back-projection. Detail comes from the rays."""
        settings, prior = self.settings, self.settings.prior
        init = from_estimate(self.plan, self.fbp[None], settings.seed)
        init.support = self.compute.upload(torch.from_numpy(self.geometry.support()))
        rays = Misfit(self.projector, self.misfit.data, settings.ramp)
        rays.rows_per_step = settings.views_per_step
        terms: list[Term] = [rays]
        self.weight = prior.strength * (self.tv_weight if prior.weight is None else prior.weight)
        if self.weight:
            terms.append(TotalVariation(self.weight, prior.edges, prior.curvature))
        if prior.non_negative:
            terms.append(NonNegative())
        return init, terms

    def fit(self, trainer: Trainer) -> None:
        for line in self.scan.findings.lines:
            trainer.say(line)
        self._set_up()
        (init, terms), settings = self.problem(), self.settings
        if not settings.steps and not settings.time:
            settings = settings.model_copy(update={"steps": settings.default_steps})
        self.fitted = fit(self.plan, terms, Solver(settings, self.compute, trainer), init)

    def _baselines(self) -> dict[str, np.ndarray]:
        support = torch.from_numpy(self.geometry.support()).to(self.fbp.device)
        steps = 150 if self.misfit.data.numel() < 50_000 else 60  # many views converge sooner
        floor = 0.0 if self.settings.prior.non_negative else -math.inf
        tv = pixel_total_variation(self.misfit, self.fbp, support, self.tv_weight, steps, floor)
        return {name: x.cpu().numpy() * self.unit for name, x in (("fbp", self.fbp), ("tv", tv))}

    def _scores(self, projector: Projector, image: np.ndarray) -> dict[str, float]:
        scan, scores = self.scan, {}
        if scan.truth is not None:
            scores = metrics.image_scores(scan.truth, image, _truth_range(scan.truth))
        per_bin = torch.from_numpy(image * scan.bin_length).float().to(self.compute.device)
        predicted = projector.forward(per_bin).cpu().numpy()
        used = np.zeros(len(predicted), bool)
        used[self.used] = True
        for key, views in (("sinogram_error", used), ("held_out_error", ~used)):
            if views.any():
                scores[key] = metrics.relative_l2(scan.sinogram[views], predicted[views])
        return scores

    def _model(self) -> CtModel:
        geometry, scan = self.geometry, self.scan
        signal = CtSignal(
            dtype="float32",
            span=self.unit,
            axis=geometry.axis,
            radius=geometry.radius / geometry.pixel,
            pixel_size=geometry.pixel * scan.bin_length,
            non_negative=self.settings.prior.non_negative,
        )
        return CtModel(self.fitted.field, signal, self.compute)

    def stored(self) -> StoredModel:
        return self._model().stored()

    def result(self) -> Result:
        model, geometry, scan = self._model(), self.geometry, self.scan
        name, projector = self.settings.model.name, Projector(scan.geometry, self.compute)
        images = {name: model.render(), **self._baselines()}
        scores = {key: self._scores(projector, image) for key, image in images.items()}
        error, warnings = scores[name]["sinogram_error"], list(scan.findings.warnings)
        expected = self.noise / math.sqrt(metrics.power(scan.sinogram))
        if error > max(0.1, 3 * expected):
            warnings.append(
                f"The slice misses the measurements by {error:.0%}. Unless the fit was cut short, "
                "check --angles, --center and --values."
            )
        details = {
            "noise": self.noise,
            "tv_weight": self.weight,
            "views_used": len(geometry.angles),
        }
        return Result(
            stored=model.stored(),
            model=model.summary(),
            shape=list(scan.shape),
            metrics=scores[name] | {"center": geometry.center},
            baselines={key: scores[key] for key in ("fbp", "tv")},
            write=partial(self._write, images),
            draw=partial(figure.draw, scan, images, scores),
            warnings=warnings,
            failure="The slice explains none of the measurements." if not error < 0.9 else None,
            extra={"scan": scan.findings.values | details, **self.fitted.extra},
        )

    def _write(self, images: dict[str, np.ndarray], folder: Path) -> dict[str, Any]:
        image, truth = images[self.settings.model.name], self.scan.truth
        write_npy(folder / "reconstruction.npy", image)
        write_image(folder / "reconstruction.tif", image)
        low, high = figure.window(image)
        write_image(
            folder / "reconstruction.png",
            from_floats((image - low) / (high - low), np.dtype(np.uint8)),
        )
        for name in ("fbp", "tv"):
            write_npy(folder / f"{name}.npy", images[name])
        if self.settings.simulate:
            write_npy(folder / "sinogram.npy", self.scan.sinogram.astype(np.float32))
        written = {"file": "reconstruction.npy", "png_window": [low, high]}
        if truth is None:
            return written
        error = metrics.mse(truth, read_npy(folder / "reconstruction.npy"))
        return written | {"psnr": metrics.decibels(_truth_range(truth) ** 2, error)}


def _bright_level(image: Tensor) -> float:
    """A value that only the brightest hundredth of the object exceeds."""
    values = image.abs().flatten().cpu().numpy()
    return float(np.quantile(values[values >= 0.05 * values.max()], 0.99)) or 1.0


def _truth_range(truth: np.ndarray) -> float:
    """1 for a picture in 0..1, and otherwise its own range, as for attenuation per millimetre."""
    span = float(np.ptp(truth))
    return 1.0 if span == 0 or (truth.min() >= -1e-6 and 0.5 <= truth.max() <= 1 + 1e-6) else span
