"""Fit a recording. Every channel keeps its own networks; nothing is mixed down."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from inr_cli import metrics
from inr_cli.fields.scaling import Extent
from inr_cli.fields.units import PLAIN, Units
from inr_cli.fitting import warm
from inr_cli.fitting.fit import FitOptions, fit
from inr_cli.fitting.plan import plan
from inr_cli.formats.audio import read_audio, write_audio
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.loop import LossDisplay, Trainer
from inr_cli.solvers.scheduler import Goal
from inr_cli.tasks.audio.figure import draw, excerpts
from inr_cli.tasks.audio.gaps import Gaps
from inr_cli.tasks.audio.model import AudioModel, AudioSignal
from inr_cli.tasks.audio.task import AudioSettings
from inr_cli.tasks.base import Result
from inr_cli.tasks.holdout import Holdout, fingerprint, unseen_values
from inr_cli.tasks.signals import EXACT_SHARE, asks_for_all, goal_for, verdict
from inr_cli.terms.samples import GridSamples

_PEAK = 2.0  # PSNR is over the range from -1 to 1


def read_values(path: Path, settings: AudioSettings) -> np.ndarray:
    return read_audio(path, settings.start, settings.duration).samples


def _worst_channel(reference: np.ndarray, estimate: np.ndarray) -> float:
    """The SNR, of those that are not silent."""
    pairs = [(a, b) for a, b in zip(reference.T, estimate.T, strict=True) if a.any()]
    each = (metrics.decibels(metrics.power(a), metrics.mse(a, b)) for a, b in pairs)
    return min(each, default=math.nan)


class AudioJob:
    def __init__(self, path: Path, settings: AudioSettings, compute: Compute) -> None:
        self.recording = read_audio(path, settings.start, settings.duration, gaps=True)
        self.settings, self.compute = settings, compute
        frames, channels = self.recording.samples.shape
        self.plan = plan((frames,), channels, False, settings)
        samples, share = self.recording.samples, settings.holdout
        self.gaps = Gaps.of(self.recording, path, settings)
        self.holdout = (
            Holdout(samples, share, settings.seed, self.recording.missing) if share else None
        )
        self.held_out = fingerprint(self.holdout.hidden if self.holdout else None)
        self.power, self.earlier = metrics.power(samples), None
        self.exact = asks_for_all(settings.target_psnr)
        self.units, self.unit = self._units()
        if settings.init:
            earlier = AudioModel.earlier(settings.init, compute, self.held_out).field
            warm.check_match(earlier, self.plan)
            self.earlier = warm.in_units(earlier, self.units)

    def _units(self) -> tuple[Units, float]:
        """With the scale of the loudest channel. One may be far fainter than another, or than its
        own offset. That is no concern where every integer comes back."""
        if self.exact and self.recording.bits in (8, 16):
            return PLAIN, 1.0
        unseen = unseen_values(self.recording.missing, self.holdout)
        extent = Extent(self.recording.samples, unseen)
        span = (extent.high - extent.low) or 1.0
        return extent.linear_units(span), span

    def _target(self, trainer: Trainer) -> tuple[np.ndarray, Tensor | None]:
        """The samples that the field is fitted to, and their weights."""
        if self.gaps:
            return self.gaps.filled(self.holdout, trainer), None
        if self.holdout:
            return self.holdout.seen, self.holdout.weights(self.compute.device)
        return self.recording.samples, None

    def _reference(self) -> np.ndarray | None:
        """What a result is scored against. Only the truth says how good a repair is."""
        return self.gaps.truth if self.gaps else self.recording.samples

    def _scores(self, estimate: np.ndarray) -> dict[str, Any]:
        reference, scores = self._reference(), dict[str, Any]()
        if reference is not None:
            scores |= metrics.audio_scores(reference, estimate)
        if reference is not None and reference.shape[1] > 1:
            scores["worst_channel_snr"] = _worst_channel(reference, estimate)
        return scores | (self.holdout.scores(estimate, _PEAK) if self.holdout else {})

    def _goal(self, loudness: float) -> Goal:
        settings, bits = self.settings, self.recording.bits
        targets = ((_PEAK**2, settings.target_psnr), (loudness, settings.target_snr))
        mse = max((power * 10 ** (-db / 10) for power, db in targets if db), default=0.0)
        if self.exact:
            mse = min(mse, EXACT_SHARE * loudness)
        quantum = 2.0 ** (1 - bits) / self.unit if bits else None
        return goal_for(mse / self.unit**2, quantum, self.plan.layout, self.exact)

    def fit(self, trainer: Trainer) -> None:
        settings, bits = self.settings, self.recording.bits
        self.seen, weights = self._target(trainer)
        loudness = self.power if self.seen is self.recording.samples else metrics.power(self.seen)
        goal, display = self._goal(loudness), LossDisplay("snr", "SNR", loudness / self.unit**2)
        options = FitOptions(settings, self.compute, trainer, goal, display, settings.passes)
        options.earlier = self.earlier
        planes = self.plan.planes(self.units.to_outputs(self.seen), self.compute.device)
        self.fitted = fit(self.plan, [GridSamples(planes, weights)], options)
        if bits and not -1 <= self.seen.min() <= self.seen.max() <= 1 - 2.0 ** (1 - bits):
            self.compute.notice("The filled peaks pass full scale, so the result is in floats.")
            bits = None
        signal = AudioSignal(rate=self.recording.rate, bits=bits)
        self.model = AudioModel(replace(self.fitted.field, units=self.units), signal, self.compute)
        self.model.held_out = self.held_out

    def stored(self) -> StoredModel:
        return self.model.stored()

    def _baselines(self) -> dict[str, Any]:
        baselines: dict[str, Any] = {}
        if (reference := self._reference()) is not None:
            power = metrics.power(reference)
            psnr = metrics.decibels(_PEAK**2, power)
            baselines["silence"] = {"snr": 0.0, "psnr": psnr, "mse": power}
        if self.gaps and (scores := self._scores(self.gaps.linear(self.holdout))):
            baselines["interpolation"] = scores
        elif self.holdout:
            baselines["interpolation"] = self.holdout.scores(self.seen, _PEAK)
        return baselines

    def result(self) -> Result:
        recording, model, estimate = self.recording, self.model, self.model.render()
        copied = self.seen if self.gaps else recording.samples
        result = self.seen if self.gaps and self.gaps.missing.any() else estimate
        scores = self._scores(result)
        error, power = metrics.mse(copied, estimate), metrics.power(copied)
        warnings, failure = verdict(self.fitted, error, power, "silence")
        extra: dict[str, Any] = {"sample_rate": recording.rate, **self.fitted.extra}
        if self.gaps:
            warnings += self.gaps.remarks()
            failure = failure or self.gaps.failure(self.seen)
            extra["restoration"] = self.gaps.facts(metrics.decibels(_PEAK**2, error))
        return Result(
            stored=model.stored(),
            model=model.summary(name=self.settings.model.name),
            shape=list(estimate.shape),
            metrics=scores,
            baselines=self._baselines(),
            write=partial(self._write, estimate),
            draw=partial(draw, recording, result, scores),
            warnings=[*recording.notes, *warnings, *["The input is silent."] * (self.power == 0)],
            failure=failure,
            sounds=partial(excerpts, recording, result),
            extra=extra,
        )

    def _write(self, estimate: np.ndarray, folder: Path) -> dict[str, Any]:
        if self.gaps and self.gaps.missing.any():  # a repair changes nothing else, however lossy
            estimate = np.where(self.gaps.missing, self.seen, self.recording.samples)
        path = folder / "reconstruction.wav"
        clipped = write_audio(path, estimate, self.recording.rate, self.model.signal.bits)
        if clipped:
            self.compute.notice(f"{clipped:,} sample(s) were clipped to full scale in {path.name}.")
        written, back = {"file": path.name, "clipped": clipped}, read_audio(path).samples
        if (reference := self._reference()) is None:
            return written | {"snr": None}
        error = metrics.mse(reference, back)
        return written | {
            "snr": metrics.decibels(metrics.power(reference), error),
            "psnr": metrics.decibels(_PEAK**2, error),
            "exact": error == 0 and not self.gaps,
        }
