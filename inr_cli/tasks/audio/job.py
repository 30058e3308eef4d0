"""Fit a recording. Every channel keeps its own networks; nothing is mixed down."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from inr_cli import metrics
from inr_cli.fitting import warm
from inr_cli.fitting.fit import Solver, fit
from inr_cli.fitting.plan import plan
from inr_cli.formats.audio import read_audio, write_audio
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.loop import LossDisplay, Trainer
from inr_cli.tasks.audio.figure import draw, excerpts
from inr_cli.tasks.audio.gaps import Gaps
from inr_cli.tasks.audio.model import AudioModel, AudioSignal
from inr_cli.tasks.audio.task import AudioSettings
from inr_cli.tasks.base import Result
from inr_cli.tasks.holdout import Holdout
from inr_cli.tasks.signals import goal_for, verdict
from inr_cli.terms.samples import GridSamples

_PEAK, _PEAK_POWER = 2.0, 4.0  # PSNR is over the range from -1 to 1
# A target of this PSNR asks for the sound itself. However faint that is, it also gets this SNR.
_EXACT_PSNR, _EXACT_SNR = 120, 60


def read_values(path: Path, settings: AudioSettings) -> np.ndarray:
    return read_audio(path, settings.start, settings.duration).samples


class AudioJob:
    def __init__(self, path: Path, settings: AudioSettings, compute: Compute) -> None:
        self.recording = read_audio(path, settings.start, settings.duration, gaps=True)
        self.settings, self.compute = settings, compute
        frames, channels = self.recording.samples.shape
        self.plan = plan((frames,), channels, False, settings)
        self.earlier = None
        if settings.init:
            earlier = AudioModel.earlier(settings.init, compute).field
            warm.check_match(earlier, self.plan)
            self.earlier = warm.in_units(earlier, 0, 1)
        samples, share = self.recording.samples, settings.holdout
        self.gaps = Gaps.of(self.recording, path, settings)
        self.holdout = (
            Holdout(samples, share, settings.seed, self.recording.missing) if share else None
        )
        self.power = metrics.power(samples)

    def _target(self, trainer: Trainer) -> tuple[np.ndarray, Tensor | None]:
        """The samples that the field is fitted to, and their weights."""
        if self.gaps:
            return self.gaps.filled(self.holdout, trainer), None
        if self.holdout:
            return self.holdout.seen, self.holdout.weights(self.compute.device)
        return self.recording.samples, None

    def _reference(self, estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.gaps.scored(estimate) if self.gaps else (self.recording.samples, estimate)

    def _scores(self, estimate: np.ndarray) -> dict[str, Any]:
        scores: dict[str, Any] = metrics.audio_scores(*self._reference(estimate))
        return scores | (self.holdout.scores(estimate, _PEAK) if self.holdout else {})

    def fit(self, trainer: Trainer) -> None:
        settings, bits = self.settings, self.recording.bits
        seen, weights = self._target(trainer)
        loudness = self.power if seen is self.recording.samples else metrics.power(seen)
        targets = ((_PEAK_POWER, settings.target_psnr), (loudness, settings.target_snr))
        mse = max((power * 10 ** (-level / 10) for power, level in targets if level), default=0.0)
        if (settings.target_psnr or 0) >= _EXACT_PSNR:
            mse = min(mse, loudness * 10 ** (-_EXACT_SNR / 10))
        goal = goal_for(mse, 2.0 ** (1 - bits) if bits else None, self.plan.layout)
        display = LossDisplay("snr", "SNR", loudness)
        solver = Solver(settings, self.compute, trainer, goal, display, settings.passes)
        solver.earlier = self.earlier
        planes = self.plan.planes(seen, self.compute.device)
        self.fitted = fit(self.plan, [GridSamples(planes, weights)], solver)
        signal = AudioSignal(rate=self.recording.rate, bits=bits)
        self.model = AudioModel(self.fitted.field, signal, self.compute)

    def stored(self) -> StoredModel:
        return self.model.stored()

    def result(self) -> Result:
        recording, model = self.recording, self.model
        estimate = model.render()
        scores, power = self._scores(estimate), metrics.power(self._reference(estimate)[0])
        baselines: dict[str, Any] = {}
        warnings, failure = verdict(self.fitted, scores["mse"], power, "silence")
        silence = {"snr": 0.0, "psnr": metrics.decibels(_PEAK_POWER, power), "mse": power}
        extra: dict[str, Any] = {"sample_rate": recording.rate, **self.fitted.extra}
        if self.gaps:
            baselines["interpolation"] = self._scores(self.gaps.linear(self.holdout))
            warnings += self.gaps.remarks()
            extra["restoration"] = {
                "missing": int(self.gaps.missing.sum()),
                "noise": None,
                "upscale": 1,
            }
        elif self.holdout:
            baselines["interpolation"] = self.holdout.scores(self.holdout.seen, _PEAK)
        return Result(
            stored=model.stored(),
            model=model.summary(name=self.settings.model.name),
            shape=list(estimate.shape),
            metrics=scores,
            baselines={"silence": silence} | baselines,
            write=partial(self._write, estimate),
            draw=partial(draw, recording, estimate, scores),
            warnings=[*recording.notes, *warnings, *["The input is silent."] * (self.power == 0)],
            failure=failure,
            sounds=partial(excerpts, recording, estimate),
            extra=extra,
        )

    def _write(self, estimate: np.ndarray, folder: Path) -> dict[str, Any]:
        path = folder / "reconstruction.wav"
        clipped = write_audio(path, estimate, self.recording.rate, self.recording.bits)
        if clipped:
            self.compute.notice(f"{clipped:,} sample(s) were clipped to full scale in {path.name}.")
        reference, written = self._reference(read_audio(path).samples)
        error = metrics.mse(reference, written)
        return {
            "file": path.name,
            "snr": metrics.decibels(metrics.power(reference), error),
            "psnr": metrics.decibels(_PEAK_POWER, error),
            "exact": error == 0 and not self.gaps,
            "clipped": clipped,
        }
