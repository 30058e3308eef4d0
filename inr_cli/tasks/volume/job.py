"""Fit a volume or a video. A large one without gaps is only ever held in its own type."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.fields.scaling import Extent
from inr_cli.fields.units import Units
from inr_cli.figures import plots
from inr_cli.formats import video
from inr_cli.formats.arrays import read_npy, write_npy_in_parts
from inr_cli.formats.grid import slabs
from inr_cli.formats.volumes import read_back
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.restoring.bounds import bounds
from inr_cli.restoring.grids import Degraded
from inr_cli.tasks.base import Result
from inr_cli.tasks.holdout import fingerprint, interpolated, nearest
from inr_cli.tasks.signals import SampledJob
from inr_cli.tasks.volume import labels, tiling
from inr_cli.tasks.volume.figure import draw
from inr_cli.tasks.volume.model import VolumeModel, VolumeSignal
from inr_cli.tasks.volume.reading import read_source, read_truth
from inr_cli.tasks.volume.scores import SlabErrors, cosine_error, variance
from inr_cli.tasks.volume.task import OWN_SUFFIX, VolumeSettings
from inr_cli.terms.samples import GridSamples
from inr_cli.terms.streamed import StreamedSamples

_STREAMED = 1 << 22  # values; tiles of a larger input are cut from it as they are needed
_USUAL_STEPS = 40  # without a limit or a target; a tight budget never stops improving


def _completed(settings: VolumeSettings, labelled: bool) -> VolumeSettings:
    """Where the settings leave the target of the fit open."""
    if labelled:  # nothing lies between two labels
        solver = settings.solver.model_copy(update={"between": 0.0})
        settings = settings.model_copy(update={"solver": solver})
    if settings.solver.name != "lm" or settings.target_psnr:
        return settings
    if labelled and not (settings.params or settings.model.width or settings.single):
        return settings.model_copy(update=labels.EXACT)
    limited = settings.steps or settings.time
    return settings if limited else settings.model_copy(update={"steps": _USUAL_STEPS})


class VolumeJob(SampledJob[VolumeSettings, VolumeModel]):
    Model = VolumeModel

    def __init__(self, path: Path, settings: VolumeSettings, compute: Compute) -> None:
        self.source = read_source(path, settings)
        volume, missing = self.source.volume, self.source.missing
        self.labelled = (
            labels.are_labels(self.source) if settings.labels is None else settings.labels
        )
        self.values, self.truth = volume.values, read_truth(settings, volume)
        super().__init__(self.values, missing, _completed(settings, self.labelled), compute)
        # With --steps, labels get the same networks, but nobody asked that all of them come back.
        self.must_keep_labels = self.exact and bool(settings.target_psnr or not settings.steps)
        self.extent = Extent(self.values, self.unseen)
        low, high = self.extent.low, self.extent.high
        self.signal = VolumeSignal(
            dtype=self.values.dtype.name,
            low=low,
            span=(high - low) or abs(low) or 1,
            channel_axis=volume.has_channels,
            geometry=volume.geometry,
        )
        self.quantum = 1.0 if self.values.dtype.kind in "iu" or self.labelled else None
        self.units = Units(offset=(low,), scale=(self.signal.span,))
        if not (volume.geometry.colour and self.values.dtype == np.uint8):
            self.units = self.extent.units(self.signal.span, self.quantum, self.exact)
        self.interpolated = None if self.unseen is None else self._interpolated(self.unseen)
        self._make_plan()

    def _fingerprint(self) -> str | None:
        """A volume's files have that of every channel."""
        return fingerprint(self.holdout.hidden_values) if self.holdout else None

    def _interpolated(self, unseen: np.ndarray) -> np.ndarray:
        """As the banks' outputs. It is the baseline, and stands in for values that are held out."""
        with np.errstate(over="ignore"):  # a masked value may be anything
            values = self.units.to_outputs(self.values)
        fill = nearest if self.labelled else interpolated
        for channel in range(values.shape[-1]):
            values[..., channel] = fill(values[..., channel], unseen[..., channel])
        return values

    def _make_plan(self) -> None:
        settings, signal, (*shape, channels) = self.settings, self.signal, self.values.shape
        seen = self.values if self.interpolated is None else self.interpolated
        layout = tiling.cut(seen, settings)
        if layout and self.earlier and self.earlier.layout.shape == layout.shape:
            layout = self.earlier.layout  # tiles would follow the new data
        self._plan(tuple(shape), channels, signal.geometry.colour, layout)

    def _samples(self, trainer: Trainer) -> GridSamples:
        device = self.compute.device
        if self.interpolated is not None and self.unseen is not None:
            if self.holdout and self.source.missing is None:
                weights = self.holdout.weights(device)
                return GridSamples(self.plan.planes(self.interpolated, device), weights)
            self.restored = self.interpolated
            if not self.labelled:
                degraded = Degraded(self.interpolated, self.unseen.copy(), self.plan.opponent)
                self.restored = degraded.restored(trainer, self.compute)
            return GridSamples(self.plan.planes(self.restored, device))
        if self.values.size > _STREAMED and self.plan.ladder and not self.settings.single:

            def convert(block: np.ndarray) -> np.ndarray:
                planes = self.plan.planes(self.units.to_outputs(block), torch.device("cpu"))
                return planes.movedim(0, -1).numpy()

            return StreamedSamples(self.values, convert, self.compute)
        return GridSamples(self.plan.planes(self.units.to_outputs(self.values), device))

    def fit(self, trainer: Trainer) -> None:
        quantum = self.quantum and self.quantum / self.signal.span
        options = self._options(trainer, self._target_mse, quantum)
        if not self.settings.direct or self.interpolated is None:
            return self._fit(self._samples(trainer), options, self.signal)
        values = self._fit_directly(self.interpolated, options, self.signal)
        self.restored = self.units.to_outputs(values)

    def _errors(self) -> dict[str, SlabErrors]:
        """Against the input's known values, and whatever else there is to score."""
        missing = self.source.missing
        errors = {"known": SlabErrors(self.values, None if missing is None else ~missing)}
        if self.holdout:
            errors["held_out"] = SlabErrors(self.values, self.holdout.hidden_values)
        if self.truth is not None:
            errors["truth"] = SlabErrors(self.truth)
            errors |= {} if missing is None else {"missing": SlabErrors(self.truth, missing)}
        return errors

    def _scores(self, errors: dict[str, SlabErrors]) -> dict[str, Any]:
        scores = {name: each.scores(self.signal.span) for name, each in errors.items()}
        known = scores.pop("known")
        return scores.pop("truth", known) | scores

    def _baselines(self) -> dict[str, Any]:
        low, span = self.signal.low, self.signal.span
        if self.interpolated is None:
            error = cosine_error(self.values, self.model.field.parameters, low, span)
            cosines = {"psnr": metrics.decibels(1, error), "mse": error * span**2}
            return {"lowest_cosines": cosines} if self.truth is None else {}
        errors = self._errors()
        for part in slabs(self.values.shape):
            for each in errors.values():
                each.add(part, self.units.to_values(self.interpolated[part].astype(np.float64)))
        scores = self._scores(errors)
        if self.truth is None:  # it copies the known values, so those say nothing
            scores = {key: value for key, value in scores.items() if key == "held_out"}
        return {"interpolation": scores} if scores else {}

    def result(self) -> Result:
        model, signal, errors = self.model, self.signal, self._errors()
        for part, estimate in model.in_slabs():
            for each in errors.values():
                each.add(part, estimate)
        scores, power = self._scores(errors) | {"data_range": signal.span}, signal.span**2
        known = errors["known"]
        if len(known.by_channel) > 1 and not signal.geometry.colour:
            scores |= self.extent.channel_scores(errors.get("truth", known).by_channel, self.units)
        whole = self.values
        if self.source.missing is not None:
            whole = self.units.to_values(self.restored.astype(np.float64))
        scores |= self._between(whole, signal.span)
        flat = variance(self.source)
        warnings, failure = self._verdict(known.mse / power, flat / power, "a constant")
        if self.labelled and not self.holdout:
            remark, wrong = labels.verdict(known.largest, self.must_keep_labels)
            warnings, failure = [*warnings, *remark], failure or wrong
        extra: dict[str, Any] = {"geometry": signal.geometry.summary()}
        if self.source.missing is not None:
            count = int(self.source.missing.sum())
            extra["restoration"] = {
                "missing": count,
                "method": "the nearest label" if self.labelled else "total variation",
                "model_psnr": known.scores(signal.span)["psnr"],
                "scored": "known" if self.truth is None else "model",
            }
            if self.settings.direct:
                extra["restoration"] |= self._direct_facts | (
                    {} if self.truth is None else {"scored": "result"}
                )
            warnings.append(f"{count:,} value(s) were missing, and are filled from those around.")
        return Result(
            stored=model.stored(),
            model=model.summary(name=self.settings.model.name),
            shape=list(self.source.volume.array.shape),
            metrics=scores,
            baselines=self._baselines(),
            write=self._write,
            draw=partial(draw, self.source, self.truth, model, plots.decibels(scores["psnr"])),
            warnings=[*self.source.volume.notes, *warnings],
            failure=failure,
            extra=extra | self.fitted.extra,
        )

    def _reconstruction(self) -> Iterator[np.ndarray]:
        """In slabs. A repair changes nothing but the gaps, however lossy the model is."""
        for part, values in self.model.in_slabs():
            if (missing := self.source.missing) is not None:
                fill = self.units.to_values(self.restored[part].astype(np.float64))
                fill = fill.clip(*bounds(np.stack([self.extent.lows, self.extent.highs], 1)))
                values = np.where(missing[part], fill, self.values[part]).astype(values.dtype)
            yield np.rint(values) if self.labelled else values

    def _write(self, folder: Path) -> dict[str, Any]:
        path, geometry = folder / "reconstruction.npy", self.signal.geometry
        write_npy_in_parts(path, self.source.volume.array.shape, self._reconstruction())
        back = read_npy(path, mapped=True)
        is_video, repaired = geometry.format == "video", self.source.missing is not None
        if suffix := video.own_suffix(geometry) if is_video else OWN_SUFFIX.get(geometry.format):
            self.model.write(own := folder / f"reconstruction{suffix}", back, geometry)
            if not (is_video and repaired):  # a codec changes the known values too
                path, back = own, read_back(own, geometry, self.values.shape)
        back = back.reshape(self.values.shape)
        errors = self._errors()["known" if self.truth is None else "truth"]
        for part in slabs(self.values.shape):
            errors.add(part, back[part])
        psnr = errors.scores(self.signal.span)["psnr"]
        return {"file": path.name, "psnr": psnr, "exact": errors.mse == 0 and not repaired}
