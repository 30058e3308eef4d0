"""Looking at saved models and files without fitting anything."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli import metrics
from inr_cli.errors import InputError
from inr_cli.formats.arrays import NPY_MAGIC, read_npy, require_finite
from inr_cli.formats.audio import read_audio
from inr_cli.formats.files import first_bytes
from inr_cli.formats.images import read_image
from inr_cli.formats.models import MODEL_NAME, read_model
from inr_cli.formats.picture import value_range
from inr_cli.runs.report import strict
from inr_cli.runs.run import load
from inr_cli.tasks.model import FieldModel
from inr_cli.tasks.registry import find_task


def describe_model(path: Path) -> dict[str, Any]:
    path = path / MODEL_NAME if path.is_dir() else path
    stored, model = read_model(path), load(path, "cpu")
    description = {
        "task": stored.task,
        "model": stored.meta.get("model"),
        "bytes": path.stat().st_size,
    }
    if isinstance(model, FieldModel):
        description["signal"] = {
            "shape": list(model.field.layout.shape),
            "channels": model.field.channels,
            "coordinates": model.coordinates,
            **model.signal.model_dump(mode="json", exclude={"icc"}),
        }
    return strict(description)


def score_files(reference: Path, estimate: Path, data_range: float | None) -> dict[str, Any]:
    if data_range is not None and not 0 < data_range < math.inf:
        raise InputError(f"--data-range must be above 0, not {data_range}.")
    paths = (reference, estimate)
    if any(path.suffix.lower() in find_task("audio").suffixes for path in paths):
        (a, rate), (b, other_rate) = map(_read_sound, paths)
        if rate and other_rate and rate != other_rate:
            raise InputError(f"The rates differ: {rate} and {other_rate} Hz. Render at the same.")
        _require_same_shape(a, b, paths)
        return strict(metrics.audio_scores(a, b))
    pictures = [read_image(path) for path in paths]
    a, b = (picture.floats() for picture in pictures)
    _require_same_shape(a, b, paths)
    return strict(
        metrics.image_scores(a, b, data_range or value_range(a, pictures[0].pixels.dtype)[1])
    )


def _read_sound(path: Path) -> tuple[np.ndarray, int | None]:
    if first_bytes(path).startswith(NPY_MAGIC):
        samples = np.atleast_1d(read_npy(path))
        require_finite(samples, path)
        return samples[:, None] if samples.ndim == 1 else samples, None
    recording = read_audio(path)
    return recording.samples, recording.rate


def _require_same_shape(a: np.ndarray, b: np.ndarray, paths: tuple[Path, Path]) -> None:
    if a.shape != b.shape:
        raise InputError(
            f"{paths[0]} has shape {a.shape} and {paths[1]} has {b.shape}. "
            "Both need the same size and channels."
        )
