"""Reconstruct a slice or a volume from its projections."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.units import Units
from inr_cli.figures.pictures import window
from inr_cli.formats import limits, tiff
from inr_cli.formats.arrays import read_npy, write_npy
from inr_cli.formats.images import write_image
from inr_cli.formats.models import StoredModel
from inr_cli.formats.picture import from_floats
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.ct import baseline, figure, slabs
from inr_cli.tasks.ct.calibration import calibrated
from inr_cli.tasks.ct.measurements import CalibratedScan
from inr_cli.tasks.ct.model import CtModel, CtSignal, CtVolume
from inr_cli.tasks.ct.reconstruction import SlabFit
from inr_cli.tasks.ct.scan import measure
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tasks.ct.simulate import read_truth, simulate

_BASELINES = ("fbp", "tv", "pixels")
# Relative errors on the sinogram: a warning and a failure, unless noise explains a third of the
# error; and a failure whatever the noise.
_POOR, _WRONG, _HOPELESS = 0.1, 0.35, 0.7


def read(path: Path, settings: CtSettings, compute: Compute) -> CalibratedScan:
    if settings.simulate:
        return simulate(path, settings, compute)
    if not settings.truth:
        return measure(path, settings, settings.size)
    warnings: list[str] = []
    truth = read_truth(settings.truth, settings, warnings)
    scan = measure(path, settings, truth.shape[1])
    scan.set_truth(truth, settings.truth)
    scan.findings.warnings += warnings
    return scan


class CtJob:
    def __init__(self, path: Path, settings: CtSettings, compute: Compute) -> None:
        self.scan, self.settings, self.compute = read(path, settings, compute), settings, compute
        slices, size = len(self.scan.slices), self.scan.geometry.size
        remedy = "Take a part with --slice A:B, or lower --size."
        limits.check("The volume", slices * size**2, limits.RENDERED_VALUES, "voxels", remedy)
        self.plan = slabs.plan_field(slices, self.scan.geometry, settings)
        self.slabs = slabs.cut(self.plan, self.scan.geometry, self.scan.slices)
        slabs.require_memory(self.slabs, self.scan)

    def fit(self, trainer: Trainer) -> None:
        findings = self.scan.findings
        for line in (*findings.lines, *(f"Warning: {text}" for text in findings.warnings)):
            trainer.say(line)
        self.scaled = calibrated(self.scan, self.settings, self.compute, trainer)
        chosen = trainer.keep("weight", partial(baseline.choose_weights, self.scaled, trainer))
        self.tv_weight, weight = chosen["weights"].tolist()
        self.weight, self.parts = self.settings.prior.strength * weight, []
        for k, slab in enumerate(self.slabs):
            label = f", slab {k + 1} of {len(self.slabs)}" if len(self.slabs) > 1 else ""
            if label:
                first = self.scan.first_row + slab.slices.start
                trainer.say(f"slices {first}:{first + len(slab.slices)}{label}")
            weights = self.tv_weight, self.weight
            work = SlabFit(self.scaled, slab, *weights, 1 / len(self.slabs), label, trainer)
            self.parts.append(trainer.keep(f"slab{k}", work.run))

    def _model(self) -> CtModel:
        geometry = self.scan.geometry
        signal = CtSignal(
            dtype="float32",
            span=self.scaled.unit,
            axis=geometry.axis,
            radius=geometry.radius / geometry.pixel,
            pixel_size=geometry.pixel * self.scan.bin_length,
            non_negative=self.settings.prior.non_negative,
        )
        theta = torch.cat([part["theta"] for part in self.parts]).to(self.compute.device)
        units = Units(scale=(signal.span,))
        field = Field(self.plan.layout, [Bank(self.plan.networks[0], theta)], units=units)
        return (CtVolume if self.settings.volume else CtModel)(field, signal, self.compute)

    def stored(self) -> StoredModel:
        return self._model().stored()

    def _scores(self, method: str, image: np.ndarray) -> dict[str, float]:
        truth = self.scan.truth
        scores = {} if truth is None else _truth_scores(truth, image.reshape(truth.shape))
        for key in ("sinogram_error", "held_out_error"):
            if f"zero.{key}" in self.parts[0]:
                error, size = (
                    sum(float(part[f"{name}.{key}"]) for part in self.parts)
                    for name in (method, "zero")
                )
                scores[key] = math.sqrt(error / size) if size else math.nan
        return scores

    def _verdict(self, error: float, tv_error: float) -> tuple[list[str], str | None]:
        """Warnings, and why the run is a failure. Where pixel TV explains the measurements, the
        geometry is right and the network is at fault."""
        noise = self.scaled.noise / math.sqrt(metrics.power(self.scan.sinogram))
        poor, wrong = max(_POOR, 3 * noise), min(_HOPELESS, max(_WRONG, 3 * noise))
        text = f"The slice misses the measurements by {error:.0%}"
        if tv_error < error / 2:
            text += f", and tv.npy by {tv_error:.0%}. Allow more --steps or --time."
            poor, wrong = _POOR, _WRONG
        else:
            text += ". Check --angles, --center, --layout and --values."
            wrong = poor if self.scan.far_moved else wrong  # such shifts hide wrong angles
            if not self.scan.geometry.parallel:
                text += " The distances and --pixel-size must be in one unit."
            if error > _HOPELESS:
                text += " A slice that holds only air and noise does this too."
        if not error < wrong:
            return [], text
        return [text] if error > poor else [], None

    def result(self) -> Result:
        model, scan, scaled = self._model(), self.scan, self.scaled
        name = self.settings.model.name
        images = {name: model.render()}
        scores = {name: self._scores("field", images[name])}
        for key in _BASELINES:
            images[key] = torch.cat([part.pop(key) for part in self.parts]).numpy()
            images[key] *= scaled.unit
            scores[key] = self._scores(key, images[key])
        warnings, failure = self._verdict(*(scores[k]["sinogram_error"] for k in (name, "tv")))
        details = {
            "noise": scaled.noise,
            "stripes": scaled.stripes,
            "tv_weight": self.weight,
            "baseline_tv_weight": self.tv_weight,
            "views_used": len(scaled.used.index),
            "views_held_out": len(scaled.held_out.index),
        }
        best_step = max(int(part["best_step"]) for part in self.parts)
        return Result(
            stored=model.stored(),
            model=model.summary(),
            shape=list(scan.shape),
            metrics=scores[name] | {"center": scan.geometry.center},
            baselines={key: scores[key] for key in _BASELINES},
            write=partial(self._write, images),
            draw=partial(figure.draw, scan, images, scores),
            warnings=scan.findings.warnings + warnings,
            failure=failure,
            extra={"scan": scan.findings.values | details, "best_step": best_step},
        )

    def _write(self, images: dict[str, np.ndarray], folder: Path) -> dict[str, Any]:
        image, truth = images[self.settings.model.name], self.scan.truth
        write_npy(folder / "reconstruction.npy", image)
        write_tiff = tiff.write_stack if self.settings.volume else write_image
        write_tiff(folder / "reconstruction.tif", image)
        low, high = window(image)
        middle = image[len(image) // 2] if self.settings.volume else image
        grey = from_floats((middle - low) / (high - low), np.dtype(np.uint8))
        write_image(folder / "reconstruction.png", grey)
        for name in _BASELINES:
            write_npy(folder / f"{name}.npy", images[name])
        if self.settings.simulate:
            sinogram = self.scan.sinogram[:, 0] if self.scaled.flat else self.scan.sinogram
            write_npy(folder / "sinogram.npy", sinogram.astype(np.float32))
        written = {"file": "reconstruction.npy", "png_window": [low, high]}
        if truth is None:
            return written
        error = metrics.mse(truth, read_npy(folder / "reconstruction.npy").reshape(truth.shape))
        return written | {"psnr": metrics.decibels(_truth_range(truth) ** 2, error)}


def _truth_scores(truth: np.ndarray, image: np.ndarray) -> dict[str, float]:
    """Of (slices, H, W). A volume's SSIM is the mean of its slices'."""
    return metrics.image_scores(truth.T, image.T, _truth_range(truth))


def _truth_range(truth: np.ndarray) -> float:
    """1 for a picture in 0..1, and otherwise its own range, as for attenuation per millimetre."""
    span = float(np.ptp(truth))
    return 1.0 if span == 0 or (truth.min() >= -1e-6 and 0.5 <= truth.max() <= 1 + 1e-6) else span
