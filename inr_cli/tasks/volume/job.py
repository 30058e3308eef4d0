"""Fit a volume or a video. A large one is only ever held in its own type."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.fitting import warm
from inr_cli.fitting.fit import Solver, fit
from inr_cli.fitting.plan import plan
from inr_cli.formats.arrays import read_npy, write_npy_in_parts
from inr_cli.formats.grid import slabs
from inr_cli.formats.models import StoredModel
from inr_cli.formats.volumes import read_volume
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.loop import LossDisplay, Trainer
from inr_cli.tasks import plots
from inr_cli.tasks.base import Result
from inr_cli.tasks.holdout import held_out, interpolated
from inr_cli.tasks.signals import goal_for, verdict
from inr_cli.tasks.volume import tiling
from inr_cli.tasks.volume.figure import draw
from inr_cli.tasks.volume.model import VolumeModel, VolumeSignal
from inr_cli.tasks.volume.reading import read_source, standardized
from inr_cli.tasks.volume.scores import Errors, cosine_error, variance
from inr_cli.tasks.volume.task import OWN_SUFFIX, VolumeSettings
from inr_cli.terms.samples import GridSamples
from inr_cli.terms.streamed import StreamedSamples

_STREAMED = 1 << 22  # values; tiles of a larger input are cut from it as they are needed
_USUAL_STEPS = 20  # without a limit or a target; five times as many gain about 1 dB


class VolumeJob:
    def __init__(self, path: Path, settings: VolumeSettings, compute: Compute) -> None:
        self.source, self.compute = read_source(path, settings), compute
        volume, self.values = self.source.volume, self.source.volume.values
        unlimited = not (settings.steps or settings.time or settings.target_psnr)
        if unlimited and settings.solver.name == "lm":
            settings = settings.model_copy(update={"steps": _USUAL_STEPS})
        self.settings, self.hidden = settings, None
        if settings.holdout:
            self.hidden = held_out(
                self.values.shape[:-1], settings.holdout, settings.seed, self.source.missing
            )
        low, high = self.source.extremes(self.hidden)
        self.signal = VolumeSignal(
            dtype=self.values.dtype.name,
            low=low,
            span=(high - low) or abs(low) or 1,
            channel_axis=volume.has_channels,
            geometry=volume.geometry,
        )
        masks = [mask for mask in (self.source.missing, self.hidden) if mask is not None]
        self.unknown = np.any(masks, 0) if masks else None
        # All that the fit may use, in 0..1, where that is not the input itself.
        self.filled = None
        if self.unknown is not None:
            self.filled = interpolated(self._standardized(self.values), self.unknown)
        layout = tiling.cut(self.values if self.filled is None else self.filled, settings)
        *shape, channels = self.values.shape
        self.plan = plan(tuple(shape), channels, volume.geometry.colour, settings, layout)
        self.earlier = None
        if settings.init:
            earlier = VolumeModel.earlier(settings.init, compute).field
            if layout and earlier.layout.shape == layout.shape:  # tiles follow the data
                self.plan = plan(
                    tuple(shape), channels, self.plan.opponent, settings, earlier.layout
                )
            warm.check_match(earlier, self.plan)
            self.earlier = warm.in_units(earlier, low, self.signal.span)

    def _standardized(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # a masked value may be anything
            return standardized(values, self.signal.low, self.signal.span)

    def _samples(self) -> GridSamples:
        device = self.compute.device
        if self.filled is not None and self.unknown is not None:
            weights = torch.from_numpy(~self.unknown).float().to(device)
            return GridSamples(self.plan.planes(self.filled, device), weights)
        if self.values.size > _STREAMED and self.plan.ladder and not self.settings.single:

            def convert(block: np.ndarray) -> np.ndarray:
                planes = self.plan.planes(self._standardized(block), torch.device("cpu"))
                return planes.movedim(0, -1).numpy()

            return StreamedSamples(self.values, convert, self.compute)
        return GridSamples(self.plan.planes(self._standardized(self.values), device))

    def fit(self, trainer: Trainer) -> None:
        settings, target = self.settings, self.settings.target_psnr
        quantum = 1 / self.signal.span if self.values.dtype.kind in "iu" else None
        goal = goal_for(10 ** (-target / 10) if target else 0.0, quantum, self.plan.layout)
        display = LossDisplay("psnr", "PSNR", 1.0)
        solver = Solver(settings, self.compute, trainer, goal, display, settings.passes)
        solver.earlier = self.earlier
        self.fitted = fit(self.plan, [self._samples()], solver)
        self.model = VolumeModel(self.fitted.field, self.signal, self.compute)

    def stored(self) -> StoredModel:
        return self.model.stored()

    def result(self) -> Result:
        model, signal, missing = self.model, self.signal, self.source.missing
        ours, held = Errors(self.source), Errors(self.source, self.hidden)
        for part, estimate in model.in_slabs():
            ours.add(part, estimate)
            if self.hidden is not None:
                held.add(part, estimate)
        scores: dict[str, Any] = ours.scores(signal.span) | {"data_range": signal.span}
        baselines: dict[str, Any] = {}
        if self.unknown is None:
            error = cosine_error(self.values, model.field.parameters, signal.low, signal.span)
            baselines["lowest_cosines"] = {
                "psnr": metrics.decibels(1, error),
                "mse": error * signal.span**2,
            }
        if self.hidden is not None and self.filled is not None:
            filled = Errors(self.source, self.hidden)
            filled.add(slice(None), signal.low + signal.span * self.filled.astype(np.float64))
            scores["held_out"] = held.scores(signal.span)
            baselines["interpolation"] = {"held_out": filled.scores(signal.span)}
        power = signal.span**2
        warnings, failure = verdict(
            self.fitted, scores["mse"] / power, variance(self.source) / power, "a constant"
        )
        notes = self.source.volume.notes
        if missing is not None:
            notes.append(
                f"{missing.sum():,} sample(s) were missing. They are filled in, and not scored."
            )
        return Result(
            stored=model.stored(),
            model=model.summary(name=self.settings.model.name),
            shape=list(self.source.volume.array.shape),
            metrics=scores,
            baselines=baselines,
            write=self._write,
            draw=partial(draw, self.source, model, plots.level(scores["psnr"])),
            warnings=[*notes, *warnings],
            failure=failure,
            extra={"geometry": signal.geometry.model_dump(mode="json"), **self.fitted.extra},
        )

    def _write(self, folder: Path) -> dict[str, Any]:
        path, geometry = folder / "reconstruction.npy", self.signal.geometry
        parts = (values for _, values in self.model.in_slabs())
        write_npy_in_parts(path, self.source.volume.array.shape, parts)
        back = read_npy(path, mapped=True)
        if suffix := OWN_SUFFIX.get(geometry.format):
            path = folder / f"reconstruction{suffix}"
            self.model.write(path, back, geometry)
            back = read_volume(path).array
            back = back.swapaxes(0, 2) if geometry.format == "dicom" else back
        errors = Errors(self.source)
        back = back.reshape(*self.values.shape[:-1], -1)[
            ..., : self.values.shape[-1]
        ]  # grey video comes back as RGB
        for part in slabs(self.values.shape):
            errors.add(part, back[part])
        scores = errors.scores(self.signal.span)
        return {"file": path.name, "psnr": scores["psnr"], "exact": scores["mse"] == 0}
