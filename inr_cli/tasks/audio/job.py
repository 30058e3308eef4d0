"""Fit a recording. Every channel keeps its own networks; nothing is mixed down."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from inr_cli import metrics
from inr_cli.fields.scaling import Extent
from inr_cli.fields.units import PLAIN, Units
from inr_cli.fitting.fit import FitOptions
from inr_cli.fitting.goal import EXACT_SHARE
from inr_cli.formats.audio import read_audio, write_audio
from inr_cli.kernels.compute import Compute
from inr_cli.loop import LossDisplay, Trainer
from inr_cli.tasks.audio.figure import draw, excerpts
from inr_cli.tasks.audio.gaps import Gaps
from inr_cli.tasks.audio.model import AudioModel, AudioSignal
from inr_cli.tasks.audio.task import AudioSettings
from inr_cli.tasks.base import Result
from inr_cli.tasks.signals import SampledJob
from inr_cli.terms.samples import GridSamples

_PEAK = 2.0  # PSNR is over the range from -1 to 1


def read_values(path: Path, settings: AudioSettings) -> np.ndarray:
    return read_audio(path, settings.start, settings.duration).samples


def _worst_channel(reference: np.ndarray, estimate: np.ndarray) -> float:
    """The SNR, of those that are not silent."""
    pairs = [(a, b) for a, b in zip(reference.T, estimate.T, strict=True) if a.any()]
    each = (metrics.decibels(metrics.power(a), metrics.mse(a, b)) for a, b in pairs)
    return min(each, default=math.nan)


class AudioJob(SampledJob[AudioSettings, AudioModel]):
    Model = AudioModel

    def __init__(self, path: Path, settings: AudioSettings, compute: Compute) -> None:
        self.recording = read_audio(path, settings.start, settings.duration, gaps=True)
        samples = self.recording.samples
        self.power, self.gaps = metrics.power(samples), Gaps.of(self.recording, path, settings)
        super().__init__(samples, self.recording.missing, settings, compute)
        self.units, self.unit = self._units()
        self._plan(samples.shape[:1], samples.shape[1], False)

    def _units(self) -> tuple[Units, float]:
        """With the scale of the loudest channel. One may be far fainter than another, or than its
        own offset. That is no concern where every integer comes back."""
        if self.exact and self.recording.bits in (8, 16):
            return PLAIN, 1.0
        extent = Extent(self.recording.samples, self.unseen)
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

    def _goal(self, loudness: float) -> float:
        """A mean squared error."""
        targets = ((_PEAK**2, self.settings.target_psnr), (loudness, self.settings.target_snr))
        mse = max((power * 10 ** (-db / 10) for power, db in targets if db), default=0.0)
        return min(mse, EXACT_SHARE * loudness) if self.exact else mse

    def fit(self, trainer: Trainer) -> None:
        if self.gaps and self.settings.direct:
            return self._fill_directly(trainer)
        self.seen, weights = self._target(trainer)
        loudness = self.power if self.seen is self.recording.samples else metrics.power(self.seen)
        planes = self.plan.planes(self.units.to_outputs(self.seen), self.compute.device)
        self._fit(GridSamples(planes, weights), self._options_at(loudness, trainer), self._signal())

    def _fill_directly(self, trainer: Trainer) -> None:
        self.seen = samples = self.recording.samples
        options = self._options_at(metrics.power(samples), trainer)
        estimate = self._fit_directly(self.units.to_outputs(samples), options, self._signal())
        self.seen = np.where(np.asarray(self.unseen), estimate, samples)
        self.model.signal = self._signal()

    def _options_at(self, loudness: float, trainer: Trainer) -> FitOptions:
        bits, unit = self.recording.bits, self.unit
        quantum = 2.0 ** (1 - bits) / unit if bits else None
        display = LossDisplay("snr", "SNR", loudness / unit**2)
        return self._options(trainer, self._goal(loudness) / unit**2, quantum, display)

    def _signal(self) -> AudioSignal:
        bits = self.recording.bits
        if bits and not -1 <= self.seen.min() <= self.seen.max() <= 1 - 2.0 ** (1 - bits):
            self.compute.notice("The filled peaks pass full scale, so the result is in floats.")
            bits = None
        return AudioSignal(rate=self.recording.rate, bits=bits)

    def _baselines(self) -> dict[str, Any]:
        baselines: dict[str, Any] = {}
        if (reference := self._reference()) is not None:
            baselines["silence"] = {"snr": 0.0} | metrics.error_scores(
                metrics.power(reference), _PEAK
            )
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
        warnings, failure = self._verdict(error, power, "silence")
        extra: dict[str, Any] = {"sample_rate": recording.rate, **self.fitted.extra}
        if self.gaps:
            warnings += self.gaps.remarks()
            failure = failure or self.gaps.failure(self.seen)
            extra["restoration"] = self.gaps.facts(metrics.decibels(_PEAK**2, error))
        if self.gaps and self.settings.direct:
            extra["restoration"] |= self._direct_facts
        return Result(
            stored=model.stored(),
            model=model.summary(name=self.settings.model.name),
            shape=list(estimate.shape),
            metrics=scores | self._between(copied, _PEAK),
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
