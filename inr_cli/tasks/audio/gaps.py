"""A recording with missing samples: which they are, their filling, and what is scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from inr_cli import metrics
from inr_cli.errors import InputError
from inr_cli.formats import masks
from inr_cli.formats.audio import Recording
from inr_cli.loop import Trainer
from inr_cli.tasks.audio.task import AudioSettings
from inr_cli.tasks.holdout import Holdout
from inr_cli.tasks.signals import check_truth


def _read_like(path: Path, recording: Recording, settings: AudioSettings) -> np.ndarray:
    """A `.npy` array or a sound file as long as the input's, cut as that is."""
    from inr_cli.tasks.scoring import read_sound

    samples, rate = read_sound(path)
    if rate not in (None, recording.rate):
        raise InputError(f"{path} is at {rate} Hz, and the input at {recording.rate}. Resample it.")
    first = round(settings.start * recording.rate)
    return samples[first : first + len(recording.samples) if settings.duration else None]


@dataclass
class Gaps:
    samples: np.ndarray  # (frames, channels), 0 where missing
    missing: np.ndarray
    truth: np.ndarray | None

    @classmethod
    def of(cls, recording: Recording, path: Path, settings: AudioSettings) -> Self | None:
        """None if there are none, and no truth either. The recording is blanked in them."""
        if recording.missing is None and not (settings.mask or settings.truth):
            return None
        shape = recording.samples.shape
        missing = np.zeros(shape, bool) if recording.missing is None else recording.missing
        if settings.mask:
            marked = masks.marked_in_sound(
                _read_like(settings.mask, recording, settings), settings.mask
            )
            missing = missing | masks.spread(marked, shape, settings.mask)
        masks.require_known(missing, path)
        truth = _read_like(settings.truth, recording, settings) if settings.truth else None
        if truth is not None:
            check_truth(truth.shape, shape)
        recording.samples, recording.missing = recording.samples * ~missing, missing
        return cls(recording.samples, missing, truth)

    def _unseen(self, holdout: Holdout | None) -> np.ndarray:
        return holdout.unseen if holdout else self.missing

    def filled(self, holdout: Holdout | None, trainer: Trainer) -> np.ndarray:
        from inr_cli.restoring.sound import filled

        unseen = self._unseen(holdout)
        return filled(self.samples, unseen, trainer) if unseen.any() else self.samples

    def linear(self, holdout: Holdout | None) -> np.ndarray:
        from inr_cli.restoring.sound import linear

        return linear(self.samples, self._unseen(holdout))

    def failure(self, filled: np.ndarray) -> str | None:
        if self.truth is None or not self.truth.any():
            return None
        if metrics.mse(self.truth, filled) < metrics.power(self.truth):
            return None
        return "The repair is no nearer to --truth than silence is. Check the mask and the truth."

    def remarks(self) -> list[str]:
        count = int(self.missing.any(1).sum())
        text = f"{count:,} frame(s) were missing, and are predicted from those around them."
        return [text] if count else []

    def facts(self, model_psnr: float) -> dict[str, Any]:
        """The report's `restoration`."""
        count = int(self.missing.sum())
        facts = {"missing": count, "noise": None, "upscale": 1, "model_psnr": model_psnr}
        return facts | {"method": "autoregression" if count else None, "scored": "result"}
