"""`inrfit metrics`: one file against another."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli import metrics
from inr_cli.errors import InputError
from inr_cli.formats.arrays import read_npy, require_finite, require_magnitude
from inr_cli.formats.audio import FAINTEST, LOUDEST, read_audio
from inr_cli.formats.images import read_image
from inr_cli.formats.kinds import SOUNDS, identify
from inr_cli.formats.picture import value_range


def score_files(reference: Path, estimate: Path, data_range: str | None) -> dict[str, Any]:
    paths = (reference, estimate)
    if any(identify(path) in (*SOUNDS, "video") for path in paths):
        (a, rate), (b, other_rate) = map(read_sound, paths)
        if rate and other_rate and rate != other_rate:
            raise InputError(f"The rates differ: {rate} and {other_rate} Hz. Render at the same.")
        _require_same_shape(a, b, paths)
        return metrics.audio_scores(a, b)
    pictures = [read_image(path) for path in paths]
    a, b = (picture.floats() for picture in pictures)
    _require_same_shape(a, b, paths)
    return metrics.image_scores(a, b, _peak(data_range, a, pictures[0].pixels.dtype))


def _peak(text: str | None, reference: np.ndarray, dtype: np.dtype) -> float:
    if text is None:
        return value_range(reference, dtype)[1]
    try:
        peak = float(np.ptp(reference) if text == "span" else text)
    except ValueError:
        peak = math.nan
    if not 0 < peak < math.inf:
        raise InputError(
            f"--data-range must be above 0, or 'span' for a varied picture, not {text}."
        )
    return peak


def read_sound(path: Path) -> tuple[np.ndarray, int | None]:
    if identify(path) == "npy":
        samples = np.atleast_1d(read_npy(path))
        require_finite(samples, path)
        require_magnitude(samples, path, FAINTEST, LOUDEST)
        return samples[:, None] if samples.ndim == 1 else samples, None
    recording = read_audio(path)
    return recording.samples, recording.rate


def _require_same_shape(a: np.ndarray, b: np.ndarray, paths: tuple[Path, Path]) -> None:
    if a.shape != b.shape:
        raise InputError(
            f"{paths[0]} has shape {a.shape} and {paths[1]} has {b.shape}. "
            "Both need the same size and channels."
        )
