"""Fit a recording. Every channel keeps its own networks; nothing is mixed down."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli import metrics
from inr_cli.fitting import warm
from inr_cli.fitting.fit import Solver, fit
from inr_cli.fitting.plan import plan
from inr_cli.formats.audio import read_audio, write_audio
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.solvers.loop import LossDisplay, Trainer
from inr_cli.tasks.audio.figure import draw, excerpts
from inr_cli.tasks.audio.model import AudioModel, AudioSignal
from inr_cli.tasks.audio.task import AudioSettings
from inr_cli.tasks.base import Result
from inr_cli.tasks.holdout import Holdout
from inr_cli.tasks.signals import goal_for, verdict
from inr_cli.terms.samples import GridSamples

_PEAK_POWER = 4.0  # PSNR is over the range from -1 to 1
# A target of this PSNR asks for the sound itself. However faint that is, it also gets this SNR.
_EXACT_PSNR, _EXACT_SNR = 120, 60


def read_values(path: Path, settings: AudioSettings) -> np.ndarray:
    return read_audio(path, settings.start, settings.duration).samples


class AudioJob:
    def __init__(self, path: Path, settings: AudioSettings, compute: Compute) -> None:
        self.recording = read_audio(path, settings.start, settings.duration)
        self.settings, self.compute = settings, compute
        frames, channels = self.recording.samples.shape
        self.plan = plan((frames,), channels, False, settings)
        self.earlier = None
        if settings.init:
            earlier = AudioModel.earlier(settings.init, compute).field
            warm.check_match(earlier, self.plan)
            self.earlier = warm.in_units(earlier, 0, 1)
        samples, share = self.recording.samples, settings.holdout
        self.power = metrics.power(samples)
        self.holdout = Holdout(samples, share, settings.seed) if share else None

    def fit(self, trainer: Trainer) -> None:
        settings, bits = self.settings, self.recording.bits
        seen = self.holdout.seen if self.holdout else self.recording.samples
        loudness = metrics.power(seen) if self.holdout else self.power
        targets = ((_PEAK_POWER, settings.target_psnr), (loudness, settings.target_snr))
        mse = max((power * 10 ** (-level / 10) for power, level in targets if level), default=0.0)
        if (settings.target_psnr or 0) >= _EXACT_PSNR:
            mse = min(mse, loudness * 10 ** (-_EXACT_SNR / 10))
        goal = goal_for(mse, 2.0 ** (1 - bits) if bits else None, self.plan.layout)
        display = LossDisplay("snr", "SNR", self.power)
        solver = Solver(settings, self.compute, trainer, goal, display, settings.passes)
        solver.earlier = self.earlier
        planes = self.plan.planes(seen, self.compute.device)
        weights = self.holdout.weights(planes.device) if self.holdout else None
        self.fitted = fit(self.plan, [GridSamples(planes, weights)], solver)
        signal = AudioSignal(rate=self.recording.rate, bits=bits)
        self.model = AudioModel(self.fitted.field, signal, self.compute)

    def stored(self) -> StoredModel:
        return self.model.stored()

    def result(self) -> Result:
        recording, model = self.recording, self.model
        estimate = model.render()
        scores: dict[str, Any] = metrics.audio_scores(recording.samples, estimate)
        baselines: dict[str, Any] = {}
        if self.holdout:
            scores |= self.holdout.scores(estimate, scores["data_range"])
            baselines["interpolation"] = self.holdout.scores(
                self.holdout.seen, scores["data_range"]
            )
        warnings, failure = verdict(self.fitted, scores["mse"], self.power, "silence")
        silence = {"snr": 0.0, "psnr": metrics.decibels(_PEAK_POWER, self.power), "mse": self.power}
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
            extra={"sample_rate": recording.rate, **self.fitted.extra},
        )

    def _write(self, estimate: np.ndarray, folder: Path) -> dict[str, Any]:
        path, truth = folder / "reconstruction.wav", self.recording.samples
        clipped = write_audio(path, estimate, self.recording.rate, self.recording.bits)
        if clipped:
            self.compute.notice(f"{clipped:,} sample(s) were clipped to full scale in {path.name}.")
        error = metrics.mse(truth, read_audio(path).samples)
        return {
            "file": path.name,
            "snr": metrics.decibels(self.power, error),
            "psnr": metrics.decibels(_PEAK_POWER, error),
            "exact": error == 0,
            "clipped": clipped,
        }
